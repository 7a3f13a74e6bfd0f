// A test that runs shell scripts in a scratch folder, here or on every box of an emulated cluster.
#ifndef ARX_TESTS_RIG_SHELL_H
#define ARX_TESTS_RIG_SHELL_H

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

class ShellTest : public testing::Test {
 protected:
  ShellTest() {
    std::string name = testing::TempDir() + "arx-test-XXXXXX";
    scratch = fs::canonical(mkdtemp(name.data()) ? name : "");  // which throws if there is none
  }

  ~ShellTest() override { fs::remove_all(scratch); }

  // Runs `script` after `prelude`, in a bare environment. `ranks` is the rig's, on this build.
  // AddressSanitizer must accept a preload, and in GCC 12 misreads a loaded library's thread-local storage.
  Outcome shell(const std::string &script) const {
    std::ofstream(scratch / "script")
        << "export ROOT='" SOURCE_ROOT "' BUILD='" BUILD_ROOT "' mocks='" MOCKS "' WIRE_IDLE=nap\n"
        << "export ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0\n"
        << "ranks() { \"$ROOT/tests/rig/ranks\" --build \"$BUILD\" \"$@\"; }\n"
        << prelude << "\n"
        << script << "\n";
    const std::string command =
        "cd '" + scratch.string() + "' && env -i PATH=\"$PATH\" timeout 200 bash script >out 2>err";
    const int status = std::system(command.c_str());  // NOLINT(cert-env33-c): a shell is what users have
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read("out"), read("err")};
  }

  // Runs `script` on every box, with what `prelude` exports. In it, `on N COMMAND...` acts on box N alone,
  // `await COMMAND...` waits until that succeeds, and `meet` waits for every box.
  void on_boxes(const std::string &cabling, const std::string &script) const {
    std::ofstream(scratch / "box") << R"sh(
      on() { [[ $RANK != "$1" ]] || "${@:2}"; }
      await() { until "$@"; do sleep 0.02; done; }
      all_met() { met=(met.*) && ((${#met[@]} == WORLD_SIZE)); }
      meet() { touch "met.$RANK" && await all_met; }
    )sh" << script << "\n";
    const Outcome outcome = shell("ranks --timeout 100 " + cabling + " bash box");
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  }

  // For SetUp.
  void skip_without_boxes() const {
    if (shell("\"$ROOT/tests/rig/boxes\" chain 1 true").status == 77)
      GTEST_SKIP() << "network namespaces cannot be made";
    if (shell("python3 -V").status) GTEST_SKIP() << "there is no python3 to parse JSON";
  }

  std::string read(const fs::path &file) const {
    std::ostringstream text;
    text << std::ifstream(scratch / file).rdbuf();
    return text.str();
  }

  fs::path scratch;
  std::string prelude;
};

#endif
