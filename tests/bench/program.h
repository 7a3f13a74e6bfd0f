// Runs the benchmark on its mocks, and reads what it wrote.
#ifndef ARX_TESTS_BENCH_PROGRAM_H
#define ARX_TESTS_BENCH_PROGRAM_H

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

using Row = std::map<std::string, std::string>;

#define EXPECT_HAS(text, part) EXPECT_NE((text).find(part), std::string::npos) << (text)

class Program : public testing::Test {
 protected:
  void SetUp() override {
    folder_ = testing::TempDir() + "arx-bench-test-" + std::to_string(getpid());
    std::filesystem::create_directories(folder_ + "/tmp");
  }

  void TearDown() override {
    EXPECT_TRUE(std::filesystem::is_empty(folder_ + "/tmp")) << "scratch files were left";
    std::filesystem::remove_all(folder_);
  }

  // Runs a script in the test's folder, where $BENCH is the program. Returns its exit status.
  int Shell(const std::string &script) {
    std::ofstream(folder_ + "/script")
        << "cd " << folder_ << "\nexport TMPDIR=$PWD/tmp WIRE_IDLE=nap\n"
        << "export BENCH='" BENCH_PROGRAM "' ARX_NCCL_LIBRARY='" MOCK_NCCL "'\n"
        << "ROOT='" SOURCE_ROOT "' BUILD='" BUILD_ROOT "'\n"
        << "exec >output 2>&1\n"
        << script << "\n";
    const pid_t child = fork();
    if (child == 0) {
      execlp("timeout", "timeout", "200", "bash", (folder_ + "/script").c_str(), nullptr);
      _exit(127);
    }
    int status = 0;
    waitpid(child, &status, 0);
    output = Read("output");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  // Ranks on loopback. Without the probe and the ring study, nothing starts the fabric.
  int Local(const std::string &arguments, const std::string &settings = "") {
    return Shell(settings + " $BENCH --no-wire --csv r.csv -n 2 -w 0 --repeats 2 --hidden 128 " + arguments);
  }

  std::string Read(const std::string &name) const {
    std::ostringstream text;
    text << std::ifstream(folder_ + "/" + name).rdbuf();
    return text.str();
  }

  // The rows of a CSV that have all the cells of `like`.
  std::vector<Row> Rows(const Row &like = {}, const std::string &name = "r.csv") const {
    std::istringstream text(Read(name));
    std::string header;
    std::getline(text, header);
    std::vector<Row> rows;
    for (std::string line; std::getline(text, line);) {
      std::istringstream names(header), cells(line + ",");
      Row row;
      for (std::string column, cell; std::getline(names, column, ',') && std::getline(cells, cell, ',');)
        row[column] = cell;
      if (std::includes(row.begin(), row.end(), like.begin(), like.end())) rows.push_back(row);
    }
    return rows;
  }

  double Figure(const Row &like, const std::string &column) const {
    const std::vector<Row> rows = Rows(like);
    EXPECT_EQ(rows.size(), 1U) << testing::PrintToString(like) << Read("r.csv") << output;
    return rows.empty() ? -1 : std::stod(rows[0].at(column));
  }

  std::string output;

 private:
  std::string folder_;
};

#endif
