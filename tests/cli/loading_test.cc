// How the interposer gets between a program and its NCCL. The framework's is 23291, the system's 23292.
#include "tests/cli/installation.h"

namespace {

using Loading = Installation;

std::string on_arx(int version) {
  return "version " + std::to_string(version) + "\narx all_reduce 1 fp32 sum\nnccl AllReduce 1 2 0\n";
}

const std::string framework = " $host import $mocks/framework/libframework.so ";

TEST_F(Loading, PreloadedItTakesTheFrameworksNccl) {
  EXPECT_EQ(output("arx run" + framework + "call"), on_arx(23291));
  EXPECT_EQ(output("arx run --plugins-only" + framework + "call"),
            "version 23291\nnccl AllReduce 1 7 0\nnccl AllReduce 1 2 0\n");
}

TEST_F(Loading, OpenedByPathItTakesTheFrameworksNcclOrElseTheSystems) {
  EXPECT_EQ(output("arx run" + framework + "bind VLLM_NCCL_SO_PATH bind SGLANG_NCCL_SO_PATH call"),
            on_arx(23291) + on_arx(23291) + on_arx(23291));
  EXPECT_EQ(output("X=$lib/libarx-nccl.so" + framework + "bind X"), on_arx(23291));
  EXPECT_EQ(output("X=$lib/libarx-nccl.so $host bind X"), on_arx(23292));
}

TEST_F(Loading, FromAWheelItTakesTheNcclThatPipInstalled) {
  EXPECT_EQ(output("mkdir -p \"$lib/../../nvidia/nccl/lib\"; cp $mocks/nccl/libnccl.so.2 \"$_\"; arx run "
                   "$host bind VLLM_NCCL_SO_PATH"),
            on_arx(23291));
}

TEST_F(Loading, AnNcclBuiltIntoAFrameworkIsFoundIfItsNamesAreExported) {
  EXPECT_EQ(output("arx run $host import $mocks/framework/libmonolith.so call"), on_arx(23293));
}

TEST_F(Loading, TheUsersOwnNcclStaysBehindIt) {
  const Outcome outcome =
      shell("VLLM_NCCL_SO_PATH=$mocks/nccl/libnccl.so.2 arx run $host bind VLLM_NCCL_SO_PATH");
  EXPECT_EQ(outcome.out, on_arx(23291));
  EXPECT_SAYS(outcome.err, "VLLM_NCCL_SO_PATH now names the interposer");
  EXPECT_EQ(output("LD_PRELOAD=libnccl.so.2 arx run" + framework + "call"), on_arx(23292));
}

TEST_F(Loading, ItWorksFromAFolderWithSpacesAndCommas) {
  install("my models, new");
  EXPECT_EQ(output("arx run" + framework +
                   "call bind VLLM_NCCL_SO_PATH show NCCL_NET_PLUGIN import libnccl-net-arx.so"),
            on_arx(23291) + on_arx(23291) + "libnccl-net-arx.so\n");
}

TEST_F(Loading, AProgramThatUsesNoNcclLoadsNothingMoreAndHearsNothing) {
  const std::string loaded = output("ARX_LOG=info arx run $host libraries");
  EXPECT_SAYS(loaded, "libarx-nccl.so");
  for (const char *name : {"libnccl", "libcuda", "libarx.so.0", "libarx-fabric"}) EXPECT_OMITS(loaded, name);
}

TEST_F(Loading, ItIsHarmlessInAShell) {
  if (!std::string(SANITIZE).empty())
    GTEST_SKIP() << "a sanitized library cannot be preloaded into an ordinary program";
  EXPECT_EQ(output("arx run sh -c 'echo a | cat; (exit 3); echo $?'"), "a\n3\n");
}

TEST_F(Loading, AMissingOrWrongNcclIsAnErrorThatNamesTheFix) {
  for (const char *path : {"/nowhere/libnccl.so.2", "libm.so.6", "$lib/libarx-nccl.so"}) {
    const Outcome outcome =
        shell(std::string("ARX_NCCL_LIBRARY=") + path + " arx run $host bind VLLM_NCCL_SO_PATH");
    EXPECT_EQ(outcome.out, "error 2\n");
    EXPECT_SAYS(outcome.err, "set ARX_NCCL_LIBRARY");
  }
}

TEST_F(Loading, WithoutTheKernelsSumsGetAWarningOrAnError) {
  fs::remove(lib / "libarx.so.0");
  const Outcome lax = shell("arx run" + framework + "call"),
                strict = shell("arx run --strict" + framework + "call");
  EXPECT_SAYS(lax.out, "nccl AllReduce 1 7 0");
  EXPECT_OMITS(strict.out, "AllReduce 1 7 0");
  for (const Outcome &outcome : {lax, strict}) EXPECT_SAYS(outcome.err, "kernels cannot be loaded");
}

// NCCL then starts the built net plugin, on loopback.
const std::string with_plugin = "MOCK_LOADS_NET_PLUGIN=1 NCCL_IB_DISABLE=1 NCCL_SOCKET_IFNAME=lo ";

TEST_F(Loading, AnNcclThatIsReachedAnotherWayGetsAWarningOrAnError) {
  const std::pair<std::string, std::string> ways[] = {
      {" $host import $mocks/framework/libstatic.so call", "NCCL is linked statically into " MOCKS},
      {" $host bind UNSET", "the program opens " MOCKS "/system/libnccl.so.2 by itself"}};
  const auto run = [&](const char *option, const std::string &program) {
    return shell(with_plugin + "arx run " + option + program);
  };
  for (const auto &[program, words] : ways) {
    const Outcome lax = run("", program), strict = run("--strict", program);
    EXPECT_SAYS(lax.out, "nccl AllReduce 1 7 0");
    EXPECT_OMITS(strict.out, "AllReduce");
    for (const Outcome &outcome : {lax, strict}) EXPECT_SAYS(outcome.err, "warning: " + words);
    EXPECT_OMITS(run("--plugins-only", program).err, "do not follow the sum rule");
  }
  const Outcome usual = run("--strict", framework + "call bind VLLM_NCCL_SO_PATH");
  EXPECT_EQ(usual.out, on_arx(23291) + on_arx(23291));
  EXPECT_OMITS(usual.err, "do not follow the sum rule");
}

TEST_F(Loading, ThePluginAloneRulesOutLl128UnlessTheUserAsksForIt) {
  const auto after_init = [&](const std::string &setting) {
    const std::string out = shell(with_plugin + "NCCL_NET_PLUGIN=$lib/libnccl-net-arx.so " + setting +
                                  " $host bind UNSET show NCCL_LL128_C2C")
                                .out;
    return out.substr(out.rfind('\n', out.size() - 2) + 1);
  };
  for (const char *unset : {"", "NCCL_LL128_C2C=", "NCCL_LL128_C2C=no"}) EXPECT_EQ(after_init(unset), "0\n");
  EXPECT_EQ(after_init("NCCL_LL128_C2C=1"), "1\n");
}

TEST_F(Loading, ANewerNcclGetsANoticeAndOneWithNewSumsAWarningOrAnError) {
  const auto run = [&](const std::string &folder, const std::string &option) {
    return shell("ARX_NCCL_LIBRARY=$mocks/" + folder + "/libnccl.so.2 arx run " + option +
                 " $host bind VLLM_NCCL_SO_PATH");
  };
  const Outcome newer = run("newer", "--strict"), lax = run("summing", ""),
                strict = run("summing", "--strict");
  EXPECT_SAYS(newer.err, "NCCL 2.99.0 is newer than 2.32");
  EXPECT_OMITS(newer.err, "warning");
  for (const Outcome &outcome : {newer, lax}) EXPECT_EQ(outcome.out, on_arx(29900));
  for (const Outcome &outcome : {lax, strict})
    EXPECT_SAYS(outcome.err, "this NCCL's ncclSparseAllReduce would not");
  EXPECT_EQ(strict.out, "version 29900\n");
}

TEST_F(Loading, TheLogCountsCallsAtExit) {
  EXPECT_SAYS(shell("NCCL_DEBUG=INFO arx run" + framework + "call call").err,
              "calls: 2 all-reduce, 0 reduce-scatter, 0 all-gather, 0 reduce, 0 broadcast and 0 all-to-all "
              "by arx; 2 by NCCL, 0 of them "
              "float sums");
}

TEST_F(Loading, ItHasEveryNameThatVllmAndSglangLookUpAndExportsNothingElse) {
  EXPECT_EQ(
      output("$host has $lib/libarx-nccl.so \"$(echo "
             "nccl{GetErrorString,GetVersion,GetUniqueId,AllReduce,Reduce,"
             "AllGather,ReduceScatter,Send,Recv,Broadcast,GroupStart,GroupEnd,MemAlloc,MemFree,Nonsense} "
             "ncclComm{InitRank,InitRankConfig,Destroy,Abort,WindowRegister,WindowDeregister,Suspend,Resume})"
             "\""),
      "ncclNonsense\n");
  EXPECT_EQ(output("nm -D --defined-only -j $lib/libarx-nccl.so | grep -vE ^p?nccl"),
            "arx_interposer_check_caller\narx_interposer_prefetch\n");
}

TEST_F(Loading, ItCoversTheRealNccl) {
  if (!fs::exists(REAL_NCCL)) GTEST_SKIP() << "NCCL is not installed";
  const std::string check = "'" SOURCE_ROOT "/tests/interposer/names-check' $lib/libarx-nccl.so ";
  EXPECT_SAYS(output(check + "'" REAL_NCCL "'"), "has all");
  EXPECT_SAYS(shell(check + "$mocks/newer/libnccl.so.2").out, "\nncclCommSneeze\n");
  const std::string version = output("$host version '" REAL_NCCL "'");
  EXPECT_GE(std::stoi(version), 20000);
  EXPECT_EQ(output("$host import '" REAL_NCCL "' version $lib/libarx-nccl.so"), version);
}

}  // namespace
