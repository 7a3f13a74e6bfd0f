// Other jobs, false handles and noise.
#include <random>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

using Strangers = Boxes;

TEST_F(Strangers, TwoJobsOnTheSameBoxesNeitherLinkNorRelay) {
  settings_ = {{"ARX_TIMEOUT_S", options.link == Link::kRoce ? "8" : "3"}};
  Cable("ring", 4);
  const Settings red = {{"ARX_JOB", "red"}}, blue = {{"ARX_JOB", "blue"}};
  Rank &red0 = Start(0, red), &red1 = Start(1, red), &red2 = Start(2, red);
  Rank &blue0 = Start(0, blue), &blue3 = Start(3, blue), &blue2 = Start(2, blue);
  for (const Rank *rank : {&red0, &red1, &red2, &blue0, &blue3, &blue2}) rank->AwaitMap(4);
  Flow reds(red0, red2), blues(blue0, blue2), across = InNewCommunicator(red0, blue3);
  reds.Start(Mixed(100));
  blues.Start(Mixed(50));
  long red_bytes = reds.Finish().bytes, blue_bytes = blues.Finish().bytes;
  EXPECT_EQ(red1.Count().fabric.relayed_bytes, red_bytes);
  EXPECT_EQ(blue3.Count().fabric.relayed_bytes, blue_bytes);
  EXPECT_NE(across.sender.AwaitFailure(), NCCL_SUCCESS);
  EXPECT_TRUE(Mentions(red0.Lines("warning"), {"ARX_JOB"}));
  EXPECT_EQ(red0.Lanes().size(), 2U);
}

TEST_F(Strangers, AnotherTransportsHandleIsRefusedAtOnce) {
  StartChain(2);
  std::mt19937 dice(options.seed);
  for (bool noise : {false, true}) {
    Flow flow(at(0), at(1), /*connect=*/false);
    for (char &byte : flow.handle) byte = static_cast<char>(noise ? dice() : 0);
    flow.Connect();
    EXPECT_EQ(flow.sender.State().result, NCCL_INVALID_USAGE);
  }
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"NCCL_NET_PLUGIN"}));
}

// Whatever the handle's layout, its version and its token are among the bytes that this changes.
TEST_F(Strangers, AHandleOfAnotherVersionOrWithAnotherTokenIsRefused) {
  settings_ = {{"ARX_TIMEOUT_S", options.link == Link::kRoce ? "8" : "2"}};
  Cable("ring", 4);
  for (int box : {0, 1}) Start(box, {}, 11);
  AwaitRoutes();
  std::vector<Flow> flows;
  for (size_t i = 0; i < ARX_HANDLE_BYTES; i++) {
    flows.emplace_back(InNewCommunicator(at(0), at(1), /*connect=*/false)).handle[i] ^= 0x40;
    flows.back().Connect();
  }
  int refused = 0;
  for (Flow &flow : flows) {
    EndState state = {};
    Await("a connection or an error",
          [&] { return (state = flow.sender.State()).connected || state.result; });
    if (state.result)
      refused++;
    else
      flow.Run({});  // it must have reached its own listener
  }
  EXPECT_GE(refused, 24) << "a version, a process and a token take at least this many bytes";
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"version"}));
}

TEST_F(Strangers, AHandleServesOneConnection) {
  settings_ = {{"ARX_TIMEOUT_S", options.link == Link::kRoce ? "8" : "2"}};
  StartChain(3);
  Flow flow(at(0), at(1)), replay(at(2), at(1), /*connect=*/false);
  flow.Start(Mixed(kEndless)).AwaitProgress();
  replay.handle = flow.handle;
  replay.Connect();
  EXPECT_NE(replay.sender.AwaitFailure(), NCCL_SUCCESS);
  flow.Finish();
}

TEST_F(Strangers, NoiseAndIdleConnectionsDisturbNothingAndAreDropped) {
  settings_ = {{"ARX_PORT", "27950"}, {"ARX_LOG", ""}};
  Cable("ring", 4);
  Flow flow(Start(1), Start(2));
  flow.Start({kEndless, 0, 64 * kKiB}).AwaitProgress();
  at(1).AwaitLanes(2);
  Census before = at(1).Count();
  std::string ports = " " + settings_["ARX_PORT"] + at(1).Ask(Verb::kPorts);
  Rank &stranger = Spawn(0);
  const std::string box1_on_cable = options.link == Link::kRoce ? "198.18.0.2" : "10.0.0.2",
                    box1_on_lan = "10.200.0.2";
  EXPECT_GT(Unpack<long>(stranger.Ask(Verb::kPester, options.seed, box1_on_cable + ports)), 0);
  EXPECT_EQ(Unpack<long>(stranger.Ask(Verb::kPester, options.seed, box1_on_lan + ports)), 0);
  Flow(Start(0), at(2)).Run(Mixed(20));  // a genuine neighbour still gets in
  at(0).Kill();
  ExpectNoGrowth(at(1), before);
  flow.Finish();
  EXPECT_LT(at(1).Lines("").size(), 20U);
}

}  // namespace
}  // namespace rig
