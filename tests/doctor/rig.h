// Runs a script on every box of an emulated cluster, and reads back what the doctors reported.
#ifndef ARX_TESTS_DOCTOR_RIG_H
#define ARX_TESTS_DOCTOR_RIG_H

#include "tests/rig/shell.h"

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

class Doctor : public ShellTest {
 protected:
  void SetUp() override { skip_without_boxes(); }

  // In `script`, `doctor NAME OPTION...` keeps a report under NAME, and `all` keeps one in JSON under the
  // box's number. The environment is that of a job that is set up well, and the time limits are too long for
  // a busy machine to reach.
  void run(const std::string &cabling, const std::string &script) {
    ASSERT_NO_FATAL_FAILURE(on_boxes(cabling, "arx='" ARX_PROGRAM R"sh('
      export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$mocks/cuda ARX_NCCL_LIBRARY=$mocks/nccl/libnccl.so.2 MOCK_NCCL_VERSION=23007
      export NCCL_NET_PLUGIN=arx NCCL_CONF_FILE=/dev/null ARX_LANE_TIMEOUT_MS=60000 ARX_TIMEOUT_S=300
      doctor() {
        ${launcher:+"$arx" run --plugins-only --} "$arx" doctor "${@:2}" >"$1.out" 2>"$1.err"
        echo $? >"$1.status"
        [[ $* != *--json* ]] || cp "$1.out" "$1.json"
      }
      all() { doctor "$RANK" --json --boxes "$WORLD_SIZE" --wait 60 "$@"; }
    )sh" + script));
    const Outcome parsed =
        shell(R"(find . -name '*.json' -exec python3 "$ROOT/tests/doctor/flatten.py" {} +)");
    ASSERT_EQ(parsed.status, 0) << parsed.err;
  }

  // The same, on the cabling that these lines of the rig's describe.
  void run_on(const std::string &lines, const std::string &script) {
    std::ofstream(scratch / "cabling") << lines;
    run("file cabling", script);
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
};

#endif
