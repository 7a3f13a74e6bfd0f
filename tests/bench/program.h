// Runs the benchmark on its mocks, and reads what it wrote.
#ifndef ARX_TESTS_BENCH_PROGRAM_H
#define ARX_TESTS_BENCH_PROGRAM_H

#include <algorithm>
#include <map>
#include <vector>

#include "tests/rig/shell.h"

using Row = std::map<std::string, std::string>;

class Program : public ShellTest {
 protected:
  Program() {
    fs::create_directory(scratch / "tmp");
    prelude = "exec 2>&1; export TMPDIR=$PWD/tmp BENCH='" BENCH_PROGRAM "' ARX_NCCL_LIBRARY='" MOCK_NCCL "'";
  }

  void TearDown() override { EXPECT_TRUE(fs::is_empty(scratch / "tmp")) << "scratch files were left"; }

  // Runs a script in which $BENCH is the program, and keeps all that it prints. Returns its exit status.
  int Shell(const std::string &script) {
    const Outcome outcome = shell(script);
    output = outcome.out;
    return outcome.status;
  }

  // Ranks on loopback. Without the probe and the ring study, nothing starts the fabric.
  int Local(const std::string &arguments, const std::string &settings = "") {
    return Shell(settings + " $BENCH --no-wire --csv r.csv -n 2 -w 0 --repeats 2 --hidden 128 " + arguments);
  }

  // The rows of a CSV that have all the cells of `like`.
  std::vector<Row> Rows(const Row &like = {}, const std::string &name = "r.csv") const {
    std::istringstream text(read(name));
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
    EXPECT_EQ(rows.size(), 1U) << testing::PrintToString(like) << read("r.csv") << output;
    return rows.empty() ? -1 : std::stod(rows[0].at(column));
  }

  std::string output;
};

#endif
