// A copy of arx in a scratch folder, with the mock kernels, and a way to run shell commands against it.
#ifndef ARX_TESTS_CLI_INSTALLATION_H
#define ARX_TESTS_CLI_INSTALLATION_H

#include "tests/rig/shell.h"

class Installation : public ShellTest {
 protected:
  void SetUp() override { install("arx"); }

  // In scripts, `arx` is then the copy, and $host a program to run under it. The library path has the mock
  // driver and the "system's" NCCL.
  void install(const std::string &folder) {
    bin = scratch / folder / "bin";
    lib = (bin / ARX_BIN_TO_LIB).lexically_normal();
    fs::create_directories(bin);
    fs::create_directories(lib);
    fs::copy(ARX_PROGRAM, bin);
    for (const char *file : {"libarx-fabric.so", "libarx-hook.so", "libarx-nccl.so", "libnccl-net-arx.so",
                             "libnccl-tuner-arx.so"})
      fs::copy(fs::path(ARX_LIBRARIES) / file, lib);
    fs::copy(MOCKS "/arx/libarx.so.0", lib);
    prelude = "bin=\"" + bin.string() + "\" lib=\"" + lib.string() + R"sh(" host=$mocks/mock_host
      export LD_LIBRARY_PATH=$mocks/cuda:$mocks/system
      arx() { "$bin/arx" "$@"; })sh";
  }

  // The output of a script that must succeed in silence.
  std::string output(const std::string &script) {
    const Outcome outcome = shell(script);
    EXPECT_EQ(outcome.status, 0) << script;
    EXPECT_EQ(outcome.err, "") << script;
    return outcome.out;
  }

  void expect_failure(const std::string &script, int status, const char *message) {
    const Outcome outcome = shell(script);
    EXPECT_EQ(outcome.status, status) << script;
    EXPECT_SAYS(outcome.err, message) << script;
  }

  std::string library(const char *file) const { return lib / file; }

  fs::path bin, lib;
};

#endif
