// Runs a script on every box of an emulated cluster, and reads back what the doctors reported.
#ifndef ARX_TESTS_DOCTOR_RIG_H
#define ARX_TESTS_DOCTOR_RIG_H

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
#define EXPECT_OMITS(text, part) EXPECT_PRED_FORMAT2(testing::IsNotSubstring, part, text)

struct Report {
  int status;
  std::string out, err, flat;

  // A member of the JSON, as flatten.py writes it.
  std::string operator[](const std::string &path) const {
    const size_t line = flat.find("\n" + path + " ");
    if (line == std::string::npos) return "(missing)";
    const size_t value = line + path.size() + 2;
    return flat.substr(value, flat.find('\n', value) - value);
  }

  // The findings with this code: a line of severity, code, problem and fix for each.
  std::string findings(const std::string &code) const {
    std::string found;
    for (int i = 0; (*this)["findings." + std::to_string(i)] != "(missing)"; i++) {
      const std::string path = "findings." + std::to_string(i);
      EXPECT_NE((*this)[path + ".fix"], "") << (*this)[path];
      if ((*this)[path + ".code"] == code) found += (*this)[path] + "\n";
    }
    return found;
  }
};

class Doctor : public testing::Test {
 protected:
  void SetUp() override {
    if (shell("\"$rig/boxes\" chain 1 true") == 77) GTEST_SKIP() << "network namespaces cannot be made";
    if (shell("command -v python3 >/dev/null")) GTEST_SKIP() << "there is no python3 to parse the JSON";
    std::string name = testing::TempDir() + "arx-doctor-XXXXXX";
    ASSERT_TRUE(mkdtemp(&name[0]));
    scratch = name;
  }

  void TearDown() override {
    if (!scratch.empty()) shell("rm -r '" + scratch + "'");
  }

  // In `script`, `doctor NAME OPTION...` keeps a report under NAME, and `all` keeps one in JSON under the
  // box's number. `on N COMMAND...` acts on box N alone, and `meet` waits for every box. The environment is
  // that of a job that is set up well, and the time limits are too long for a busy machine to reach.
  void run(const std::string &cabling, const std::string &script) {
    std::ofstream(scratch + "/script") << R"sh(
      export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$stand_in ARX_NCCL_LIBRARY=$stand_in/libcuda.so.1
      export NCCL_NET_PLUGIN=arx NCCL_CONF_FILE=/dev/null ARX_LANE_TIMEOUT_MS=60000 ARX_TIMEOUT_S=300
      export ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0
      doctor() {
        ${launcher:+"$arx" run --plugins-only --} "$arx" doctor "${@:2}" >"$1.out" 2>"$1.err"
        echo $? >"$1.status"
        [[ $* != *--json* ]] || cp "$1.out" "$1.json"
      }
      all() { doctor "$RANK" --json --boxes "$WORLD_SIZE" --wait 60 "$@"; }
      on() { [[ $RANK != "$1" ]] || "${@:2}"; }
      meet() {
        touch "met.$RANK"
        until met=(met.*) && ((${#met[@]} == WORLD_SIZE)); do sleep 0.05; done
      }
    )sh" << script << "\n";
    ASSERT_EQ(shell("cd '" + scratch +
                    "' && env -i PATH=\"$PATH\" WIRE_IDLE=nap rig=\"$rig\" arx='" ARX_PROGRAM
                    "' stand_in='" STAND_IN "' \"$rig/ranks\" --build '" BUILD_TREE "' --timeout 100 " +
                    cabling + " bash script"),
              0);
    ASSERT_EQ(shell("find '" + scratch + "' -name '*.json' -exec python3 \"$rig/../doctor/flatten.py\" {} +"),
              0);
  }

  Report report(const std::string &name) const {
    return {std::stoi(read(name + ".status")), read(name + ".out"), read(name + ".err"),
            "\n" + read(name + ".flat")};
  }

  // A report that must have this status, and nothing on standard error.
  Report report(const std::string &name, int status) const {
    Report got = report(name);
    EXPECT_EQ(got.status, status) << name << ": " << (got.flat.size() > 1 ? got["findings"] : got.out);
    EXPECT_EQ(got.err, "") << name;
    return got;
  }

  std::string scratch;

 private:
  static int shell(const std::string &command) {
    const std::string line = "rig='" SOURCE_ROOT "/tests/rig'; " + command;
    const int status = std::system(line.c_str());  // NOLINT(cert-env33-c): the rig is shell scripts
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::string read(const std::string &name) const {
    std::ostringstream text;
    text << std::ifstream(scratch + "/" + name).rdbuf();
    return text.str();
  }
};

#endif
