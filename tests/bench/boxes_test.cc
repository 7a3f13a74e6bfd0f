// The program on emulated boxes, with the real fabric under the mocks.
#include <regex>

#include "tests/bench/program.h"

namespace {

class Boxes : public Program {
 protected:
  void SetUp() override { skip_without_boxes(); }
};

TEST_F(Boxes, PredictsTheBytesOfARingThatIsNotTheCabling) {
  ASSERT_EQ(Shell("ranks ring 4 env MOCK_RING='0 2 1 3' $BENCH --ring "
                  "--wire-gbps 1 --op all-reduce=8000 -d float -n 1 "
                  "--repeats 1 --out o --csv r.csv --placement in-place && python3 -m json.tool --compact "
                  "o/manifest.json m.json"),
            0)
      << output;
  EXPECT_SAYS(output, "0 -(relayed, 2 hops)-> 2 -> 1 -(relayed, 2 hops)-> 3 -> 0");
  EXPECT_SAYS(output, "nccl on 4 ranks is left out: some boxes share no cable");
  EXPECT_SAYS(read("o/report.html"), "NCCL's ring on 4 ranks");
  const std::string manifest = read("m.json");
  EXPECT_SAYS(manifest, "\"hops\":[[0,1,2,1],[1,0,1,2],[2,1,0,1],[1,2,1,0]]");

  // How a relayed flow splits between the two ways round follows the load, but the sum does not.
  const std::regex lane(R"("predicted_bytes":(\d+),"counted_bytes":(\d+))");
  double predicted = 0, counted = 0;
  for (std::sregex_iterator at(manifest.begin(), manifest.end(), lane), end; at != end; ++at)
    predicted += std::stod((*at)[1]), counted += std::stod((*at)[2]);
  EXPECT_EQ(predicted, 6 * (12 << 20)) << "six cables crossed";
  EXPECT_GE(counted, predicted);
  EXPECT_LT(counted, 1.5 * predicted);

  // The mock sends each of the six steps' 2000 bytes over six cables.
  EXPECT_EQ(Figure({{"backend", "plugin"}}, "sent_by_a_box"), 6 * 2000 * 6 / 4);

  // An exact all-reduce on this ring sends 1.75 bytes for each of the buffer's, and NCCL's 1.5.
  const auto sent = [&](const char *backend) {
    return Figure({{"backend", backend}}, "share_of_limit") * Figure({{"backend", backend}}, "median_us");
  };
  EXPECT_NEAR(sent("arx") / sent("plugin"), 1.75 / 1.5, 0.02);
}

TEST_F(Boxes, ASweepCoversEveryWorldBackEndAndStudy) {
  ASSERT_EQ(Shell("ranks switch 3 env MOCK_RING='0 1 2' $BENCH --sweep --no-wire "
                  "--backends plugin,arx --sizes 4K --hidden 8 -n 1 --repeats 1 --placement in-place"),
            0)
      << output;
  for (const char *ranks : {"2", "3"}) {
    EXPECT_SAYS(output, std::string("Bits of an all-reduce on ") + ranks);
    EXPECT_SAYS(output, std::string("NCCL's ring on ") + ranks);
    for (const char *channels : {"1", "2", "4", "8", "12"})
      EXPECT_EQ(Rows({{"ranks", ranks}, {"channels", channels}}, "arx-bench-results/results.csv").size(), 4U)
          << channels;
  }
}

// The ranks hang with their flows open, so they go on needing the box between them. The rig ends them.
TEST_F(Boxes, ARelayCarriesRanksThatShareNoCableAndStaysUntilASecondSignal) {
  on_boxes("chain 3", R"sh(
    export TMPDIR=$PWD
    if ((RANK == 1)); then
      ARX_LINGER_S=3600 "$BUILD/bin/arx" relay 2>relay &
      await test -e hanging && kill $! && await grep -q staying relay && kill $!
      wait $!
      echo "status $?" >>relay && touch over
    else
      MOCK_RING='0 1' MOCK_FAULT=hang RANK=$((RANK / 2)) WORLD_SIZE=2 $BENCH --no-wire --backends nccl --sizes 1M --timeout 1000000 &
      await test -e over && kill -0 $!
    fi)sh");
  EXPECT_TRUE(std::regex_search(read("relay"), std::regex("stopping after [1-9]"))) << read("relay");
  EXPECT_SAYS(read("relay"), "status 143");
}

constexpr char kYardstick[] =
    "python3 $ROOT/tests/speed/yardstick --build $BUILD --program $BENCH --no-mps -e MOCK_NO_DATA=1 --out y ";

// The mocks' times are exact, and the same with every build and every kind of data.
TEST_F(Boxes, YardstickSetsFiguresBesideTheirTargets) {
  ASSERT_EQ(Shell(kYardstick + std::string("all --only switch --direct --against $BENCH | tr -s ' '")), 0)
      << output;
  for (const char *lines :
       {"the other build's 8K 56K 64K 256K 1000K 1M 8M 9M 64M\nswitch 1.000! 1.000! 1.000! 1.000 1.000",
        "fp32, switch 0.314 0.272 0.278 0.391 0.463 0.464 0.495 0.496 0.499\n target 0.6 0.6 0.93 0.93 0.92",
        "us: all-to-all, switch, nccl, best 22.7", "which is T/ll R/ll/2 R/S",
        "norm / all-reduce 8K 16K 32K 64K\nswitch 1.166! 1.142! 1.110! 1.076\n",
        "us: switch, arx, noise, not coded 12.0", "us: switch, plugin, ring/simple/2 66.1"})
    EXPECT_SAYS(output, lines);
  EXPECT_OMITS(output, "FAILED");
  EXPECT_OMITS(output, "bottleneck");
}

TEST_F(Boxes, YardstickSaysWhenItsFiguresCannotBeTrusted) {
  const std::string sums = kYardstick + std::string("sums --only ring --sizes 64M --direct ");
  EXPECT_EQ(Shell(sums + "--gbps 25"), 0) << output;
  EXPECT_SAYS(output, "NCCL reaches 48% of the limit");
  EXPECT_EQ(Shell(sums + "-e ARX_NCCL_LIBRARY=/none"), 1);
  EXPECT_SAYS(output, "FAILED: switch-nccl");
  EXPECT_SAYS(output, "us: ring, arx");
}

}  // namespace
