// A copy of arx in a scratch folder, with the mock kernels, and a way to run shell commands against it.
#ifndef ARX_TESTS_CLI_INSTALLATION_H
#define ARX_TESTS_CLI_INSTALLATION_H

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
#define EXPECT_OMITS(text, part) EXPECT_PRED_FORMAT2(testing::IsNotSubstring, part, text)

namespace fs = std::filesystem;

struct Outcome {
  int status;
  std::string out, err;
};

inline std::string contents(const fs::path &file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

class Installation : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "arx-cli-XXXXXX";
    ASSERT_TRUE(mkdtemp(name.data()));
    scratch = fs::canonical(name);
    install("arx");
  }

  void TearDown() override { fs::remove_all(scratch); }

  void install(const std::string &folder) {
    bin = scratch / folder / "bin";
    lib = (bin / ARX_BIN_TO_LIB).lexically_normal();
    fs::create_directories(bin);
    fs::create_directories(lib);
    fs::copy(ARX_PROGRAM, bin);
    for (const char *file :
         {"libarx-fabric.so", "libarx-nccl.so", "libnccl-net-arx.so", "libnccl-tuner-arx.so"})
      fs::copy(fs::path(ARX_LIBRARIES) / file, lib);
    fs::copy(MOCKS "/arx/libarx.so", lib);
  }

  // Runs `script` in a bare environment in which `arx` is the copy. $host is a program to run under it,
  // $mocks holds the mock libraries, and the library path has the mock driver and the "system's" NCCL.
  // AddressSanitizer must accept the preload, and in GCC 12 misreads a loaded library's thread-local storage.
  Outcome shell(const std::string &script) {
    std::ofstream(scratch / "script")
        << "cd '" << scratch.string() << "'; bin=\"" << bin.string() << "\"; lib=\"" << lib.string()
        << "\"; mocks='" MOCKS "'; host=$mocks/mock_host\n"
        << "export LD_LIBRARY_PATH=$mocks/cuda:$mocks/system\n"
        << "export ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0\n"
        << "arx() { \"$bin/arx\" \"$@\"; }\n"
        << script << "\n";
    const std::string command =
        "cd '" + scratch.string() + "' && env -i PATH=\"$PATH\" timeout 120 bash script >out 2>err";
    const int status = std::system(command.c_str());  // NOLINT(cert-env33-c): a shell is what users have
    return {WEXITSTATUS(status), contents(scratch / "out"), contents(scratch / "err")};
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

  fs::path scratch, bin, lib;
};

#endif
