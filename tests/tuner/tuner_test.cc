// Loads the built tuner and asks it as NCCL would.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <filesystem>
#include <fstream>
#include <regex>
#include <string>
#include <vector>

#include "nccl/tuner_abi.h"
#include "tuner_plugin/choice.h"

namespace {

constexpr int kProtocols = 3;
constexpr const char *kHeader = "version,collective,ranks,max_bytes,algorithm,protocol,channels\n";
constexpr const char *kRules =
    "1,all-reduce,4,64KiB,tree,ll,1\n"
    "1,all-reduce,4,1MiB,ring,simple,4\n"
    "1,all-reduce,any,8MiB,ring,ll128,auto\n"
    "1,all-gather,4,any,pat,simple,8\n";

std::string &Logged(int level) {
  static std::array<std::string, 4> logs;
  return logs.at(level);
}
std::string &Warnings() { return Logged(2); }
std::string &Notices() { return Logged(3); }

// NOLINTNEXTLINE(cert-dcl50-cpp): NCCL's logger is variadic
void Log(int level, unsigned long /*subsystems*/, const char * /*file*/, int /*line*/, const char *format,
         ...) {
  std::array<char, 2048> text{};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  Logged(level) += std::string(text.data()) + "\n";
}

size_t Lines(const std::string &text) { return std::count(text.begin(), text.end(), '\n'); }

std::string Replace(const std::string &text, const char *pattern, const char *with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

class Tuner : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    for (const char *name :
         {"ARX_TUNER_MODE", "ARX_TUNER_CHANNELS", "ARX_TUNER_TABLE", "NCCL_MAX_NCHANNELS", "NCCL_DEBUG"})
      unsetenv(name);
    setenv("ARX_LOG", "off", 1);
    // The library remembers what it has said and is never unloaded, so each test loads its own copy.
    static int copies = 0;
    folder_ = testing::TempDir() + "arx-tuner-" + std::to_string(getpid()) + "-" + std::to_string(copies++);
    std::filesystem::create_directories(folder_);
    std::filesystem::copy_file(TUNER_LIBRARY, folder_ + "/tuner.so");
    Open();
    Warnings().clear();
    Notices().clear();
  }

  void TearDown() override {
    Close();
    std::filesystem::remove_all(folder_);
  }

  void Open() {
    library_ = dlopen((folder_ + "/tuner.so").c_str(), RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(library_, nullptr) << dlerror();
    // Version 4 has the init of version 3 and the other calls of version 5.
    void *table = dlsym(library_, ("ncclTunerPlugin_v" + std::to_string(GetParam())).c_str());
    v3_ = static_cast<const nccl_tuner_v3 *>(table);
    v5_ = static_cast<const nccl_tuner_v5 *>(table);
    ASSERT_NE(table, nullptr);
  }

  void Close() {
    Finalize();
    dlclose(library_);
  }

  void Finalize() {
    EXPECT_EQ((GetParam() == 3 ? v3_->destroy : v5_->finalize)(context_), NCCL_SUCCESS);
    context_ = nullptr;
  }

  nccl_result Init(size_t ranks = 4, size_t nodes = 4) {
    Finalize();
    return GetParam() != 5 ? v3_->init(ranks, nodes, Log, &context_)
                           : v5_->init(&context_, 7, ranks, nodes, Log, nullptr, nullptr);
  }

  nccl_result InitWithTable(const std::string &text, const std::string &suffix = "") {
    std::ofstream(folder_ + "/table.csv", std::ios::binary) << text;
    setenv("ARX_TUNER_TABLE", (folder_ + "/table.csv" + suffix).c_str(), 1);
    Warnings().clear();
    Notices().clear();
    return Init();
  }

  std::string FingerprintOf(const std::string &text) {
    EXPECT_EQ(InitWithTable(text), NCCL_SUCCESS) << Warnings();
    return Notices().size() > 9 ? Notices().substr(Notices().size() - 9, 8) : "";
  }

  void RuleOut(int algorithm, int protocol) { ruled_out_.push_back(algorithm * kProtocols + protocol); }
  void RuleOut(int algorithm) {
    for (int protocol = 0; protocol < kProtocols; protocol++) RuleOut(algorithm, protocol);
  }

  // What NCCL would run. Left alone, it is tree/ll, at a cost of 0.
  std::string Ask(int collective, size_t bytes, int pipelined = 1, int registered = -1) {
    std::vector<float> costs(static_cast<size_t>(algorithms_) * kProtocols);
    for (size_t i = 0; i < costs.size(); i++) costs[i] = static_cast<float>(i);
    for (int entry : ruled_out_) costs.at(entry) = -1;
    int channels = 0;
    EXPECT_EQ(GetParam() == 3
                  ? v3_->choose(context_, collective, bytes, pipelined, costs.data(), algorithms_, kProtocols,
                                &channels)
                  : v5_->choose(context_, collective, bytes, pipelined, costs.data(), algorithms_, kProtocols,
                                registered < 0 ? asked_++ % 2 : registered, &channels),
              NCCL_SUCCESS);
    for (int entry : ruled_out_) EXPECT_EQ(costs.at(entry), -1) << "revived";
    int best = -1;
    for (int i = 0; i < static_cast<int>(costs.size()); i++)
      if (costs[i] >= 0 && (best < 0 || costs[i] < costs[best])) best = i;
    std::array<char, ARX_CHOICE_BYTES> text{};
    return arx_choice_text({best / kProtocols, best % kProtocols, channels}, text.data());
  }

  void *library() const { return library_; }
  void set_algorithms(int count) { algorithms_ = count; }

 private:
  std::string folder_;
  void *library_ = nullptr, *context_ = nullptr;
  const nccl_tuner_v3 *v3_ = nullptr;
  const nccl_tuner_v5 *v5_ = nullptr;
  std::vector<int> ruled_out_;
  int algorithms_ = 7, asked_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Abi, Tuner, testing::Values(3, 4, 5), testing::PrintToStringParamName());

TEST_P(Tuner, ExportsNoInternals) {
  for (const char *name : {"arx_log", "arx_fail", "arx_table_read", "arx_fabric_start", "arx_csv_read"})
    EXPECT_EQ(dlsym(library(), name), nullptr) << name;
}

TEST_P(Tuner, PinsRingSimpleByDefault) {
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  for (int collective = ARX_BROADCAST; collective <= ARX_ALL_REDUCE; collective++)
    for (size_t bytes = 1; bytes < size_t{1} << 40; bytes *= 32)
      EXPECT_EQ(Ask(collective, bytes), "ring/simple/4");
  EXPECT_EQ(Warnings(), "");
  EXPECT_EQ(Notices(), "arx: tuner: repeatable, 4 channels\n");
}

TEST_P(Tuner, InvariantModePinsOnlyAllReduceToTheTree) {
  setenv("ARX_TUNER_MODE", " Invariant ", 1);
  setenv("ARX_TUNER_CHANNELS", "8", 1);
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 16), "tree/simple/1");
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 1 << 30), "tree/simple/1");
  EXPECT_EQ(Ask(ARX_REDUCE_SCATTER, 4096), "ring/simple/8");
}

TEST_P(Tuner, OffLeavesTheChoiceToNccl) {
  setenv("ARX_TUNER_MODE", "off", 1);
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 4096), "tree/ll");
}

TEST_P(Tuner, TakesTheNearestLiveChoiceAndWarnsOnce) {
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  RuleOut(ARX_RING, ARX_SIMPLE);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 4096), "ring/ll128/4");
  RuleOut(ARX_RING);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 4096), "tree/simple/4");
  RuleOut(ARX_TREE);
  RuleOut(ARX_PAT);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 4096), "collnet-direct/ll");
  EXPECT_EQ(Lines(Warnings()), 1U) << Warnings();
  EXPECT_NE(Warnings().find("NCCL_ALGO"), std::string::npos);
}

TEST_P(Tuner, AHarmlessWarningDoesNotHideTheLossOfInvariance) {
  setenv("ARX_TUNER_MODE", "invariant", 1);
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  RuleOut(ARX_TREE, ARX_SIMPLE);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 4096), "tree/ll128/1");
  EXPECT_EQ(Warnings().find("batch size"), std::string::npos);
  RuleOut(ARX_TREE);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 4096), "ring/simple/1");
  EXPECT_NE(Warnings().find("batch size"), std::string::npos);
}

TEST_P(Tuner, WarnsOfGroupsUnlessNcclHasOneChannel) {
  setenv("ARX_TUNER_MODE", "invariant", 1);
  setenv("NCCL_MAX_NCHANNELS", "1", 1);
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  Ask(ARX_ALL_REDUCE, 4096, 3);
  EXPECT_EQ(Warnings(), "");
  unsetenv("NCCL_MAX_NCHANNELS");
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  Ask(ARX_ALL_REDUCE, 4096, 3);
  EXPECT_NE(Warnings().find("NCCL_MAX_NCHANNELS=1"), std::string::npos);
}

TEST_P(Tuner, SurvivesBeingClosedWithTheLastCommunicator) {
  RuleOut(ARX_RING);
  for (const char *channels : {"3", "5"}) {
    setenv("ARX_TUNER_CHANNELS", channels, 1);
    ASSERT_EQ(Init(), NCCL_SUCCESS);
    EXPECT_EQ(Ask(ARX_ALL_REDUCE, 4096), std::string("tree/simple/") + channels);
    Close();
    Open();
  }
  EXPECT_EQ(Lines(Warnings()), 1U) << Warnings();
}

TEST_P(Tuner, RefusesABadSetting) {
  setenv("ARX_TUNER_MODE", "fast", 1);
  EXPECT_EQ(Init(), NCCL_INVALID_USAGE);
  EXPECT_NE(Warnings().find("repeatable|invariant|off"), std::string::npos);
  unsetenv("ARX_TUNER_MODE");
  for (const char *path : {"/no/such/table", "/", "/dev/zero"}) {
    setenv("ARX_TUNER_TABLE", path, 1);
    EXPECT_EQ(Init(), NCCL_INVALID_USAGE) << path;
  }
}

TEST_P(Tuner, FollowsTheTableAndTheModeBeyondIt) {
  ASSERT_EQ(InitWithTable(std::string(kHeader) + kRules), NCCL_SUCCESS) << Warnings();
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 65536), "tree/ll/1");
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 65537), "ring/simple/4");
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 2 << 20), "ring/ll128");
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 9 << 20), "ring/simple/4");
  EXPECT_EQ(Ask(ARX_ALL_GATHER, size_t{1} << 40), "pat/simple/8");
  set_algorithms(6);  // NCCL 2.22 has no PAT
  EXPECT_EQ(Ask(ARX_ALL_GATHER, 4096), "ring/simple/8");
  ASSERT_EQ(Init(3), NCCL_SUCCESS);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 16), "ring/ll128");
  setenv("ARX_TUNER_MODE", "invariant", 1);
  ASSERT_EQ(Init(), NCCL_SUCCESS);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 16), "tree/simple/1");
  EXPECT_NE(Warnings().find("overrides"), std::string::npos);
}

TEST_P(Tuner, ATableServesEveryCollectiveInAnyOrderOfRowsAndWithTheModeOff) {
  setenv("ARX_TUNER_MODE", "off", 1);
  ASSERT_EQ(InitWithTable(std::string(kHeader) + "1,reduce,any,1K,ring,ll,3\n1,reduce,4,1M,ring,ll,4\n"
                                                 "1,broadcast,4,1G,ring,simple,6\n1,broadcast,4,1K,ring,ll,"
                                                 "5\n1,reduce-scatter,4,any,pat,simple,7\n"),
            NCCL_SUCCESS);
  EXPECT_EQ(Ask(ARX_REDUCE, 16), "ring/ll/4") << "the exact number of ranks goes first";
  EXPECT_EQ(Ask(ARX_BROADCAST, 1024), "ring/ll/5");
  EXPECT_EQ(Ask(ARX_BROADCAST, 1 << 30), "ring/simple/6");
  EXPECT_EQ(Ask(ARX_REDUCE_SCATTER, 16), "pat/simple/7");
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 16), "tree/ll");
}

TEST_P(Tuner, LogsOneLineInAProcess) {
  setenv("ARX_LOG", "notice", 1);
  testing::internal::CaptureStderr();
  const nccl_result first = Init(), second = Init();
  const std::string shown = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(first == NCCL_SUCCESS && second == NCCL_SUCCESS);
  EXPECT_EQ(Replace(shown, "^arx [^ ]+ ", ""), "tuner: repeatable, 4 channels\n");
}

TEST_P(Tuner, ReadsATableHoweverItWasSaved) {
  const std::string plain = std::string(kHeader) + kRules;
  std::string upper, utf16 = "\xff\xfe";
  for (char c : plain) upper += static_cast<char>(toupper(c));
  for (char c : Replace(plain, ",", "\t")) utf16 += {c, '\0'};
  std::string big_endian("\xfe\xff\0#\xd8\x3d\xde\x00\0\n", 10);  // a comment with a character beyond 16 bits
  for (char c : plain) big_endian += {'\0', c};
  for (const std::string &unmarked :
       {std::string("PK") + '\0' + plain, utf16.substr(2), big_endian.substr(2)}) {
    EXPECT_EQ(InitWithTable(unmarked), NCCL_INVALID_USAGE);
    EXPECT_NE(Warnings().find("byte-order mark; save it as CSV"), std::string::npos) << Warnings();
  }
  std::string long_title;
  for (int i = 0; i < 5000; i++) long_title += "a line of the log that the table was pasted under\n";
  const std::string open_quotes = "\"Title\n# caf\xe9,\"open\n" + plain + "\"# open\n" + plain;
  const std::string annotated = "sep=,\nMy boxes,,\n# note\n" + plain + "\"# a, b\",,\n" + plain;
  const std::string expected = FingerprintOf(plain);
  EXPECT_EQ(expected, "38f460ac") << "launch scripts hold fingerprints";
  for (const std::string &variant :
       {"\xef\xbb\xbf" + Replace(plain, "\n", "\r\n"),
        Replace(plain, "\n", "\r"),
        Replace(plain, ",", ";"),
        Replace(plain, ",", "   "),
        upper,
        utf16,
        big_endian,
        open_quotes,
        Replace(Replace(plain, "64KiB", "\"64\" KiB"), "(.*)\n", "see \"a, b\",$&"),
        Replace(plain, "\n", ",a 19\" rack\n"),
        Replace(Replace(plain, ",", ";"), "(.*)\n", "a, b;$&"),
        long_title + Replace(upper, "MAX_BYTES", "\"Max bytes\""),
        Replace(plain, "64KiB",
                "65\xc2\xa0"
                "536"),
        Replace(plain, "\n", ",,\n,,,\n\n"),
        Replace(plain, "[^,\n]+", " \"$&\" "),
        annotated,
        Replace(plain, "([^,\n]+),(.*)", "$2,note,$1"),
        Replace(plain, "1MiB", "\"1,048,576.00\""),
        Replace(plain, "all-reduce,4", "AllReduce,4.0"),
        Replace(Replace(plain, "64KiB", "6.55360E+04"), ",4,", ",4E+00,"),
        plain.substr(0, plain.size() - 1)})
    EXPECT_EQ(FingerprintOf(variant), expected) << variant;
  EXPECT_NE(FingerprintOf(Replace(plain, "64KiB", "32KiB")), expected);
}

TEST_P(Tuner, NamesAWrongLine) {
  const std::vector<std::pair<const char *, const char *>> cases = {
      {"2,all-reduce,4,2KiB,ring,ll,1", "version"},
      {"1,\x1b[2J,4,2KiB,ring,ll,1", "\"?[2J\""},
      {"1,scatter,4,2KiB,ring,ll,1", "collective"},
      {"1,all-reduce,0,2KiB,ring,ll,1", "ranks"},
      {"1,all-reduce,4,2.048,ring,ll,1", "max_bytes"},
      {"1,all-reduce,4,1.5MiB,ring,ll,1", "max_bytes"},
      {"1,all-reduce,4,2.05,ring,ll,1", "max_bytes"},
      {"1,all-reduce,4,2.55E+01,ring,ll,1", "max_bytes"},
      {"1,all-reduce,4,1.07E+09,ring,ll,1", "max_bytes"},
      {"1,all-reduce,4,99999999999G,ring,ll,1", "max_bytes"},
      {"1,all-reduce,4,2,048,ring,ll,1", "cells"},
      {"1,all-gather,4,2KiB,tree,ll,1", "algorithm"},
      {"1,all-gather,4,2KiB,pat,ll,1", "simple only"},
      {"1,all-reduce,4,2KiB,ring,ll,65", "channels"},
      {"1,all-reduce,4,2KiB,ring", "protocol"},
      {"1,all-reduce,4,65536,ring,ll,1", "line 2"},
      {"1,\"all-reduce,4,2KiB,ring,ll,1", "quote"}};
  for (const auto &[line, cause] : cases) {
    EXPECT_EQ(InitWithTable(std::string(kHeader) + kRules + "\r\n" + line), NCCL_INVALID_USAGE) << line;
    EXPECT_NE(Warnings().find("table.csv, line 7"), std::string::npos) << Warnings();
    EXPECT_NE(Warnings().find(cause), std::string::npos) << Warnings();
  }
  for (const char *text : {"", kHeader, kRules}) EXPECT_EQ(InitWithTable(text), NCCL_INVALID_USAGE) << text;
  EXPECT_EQ(InitWithTable(Replace(kHeader, "protocol", "proto") + kRules), NCCL_INVALID_USAGE);
  EXPECT_NE(Warnings().find("lacks protocol"), std::string::npos) << Warnings();
}

TEST_P(Tuner, NamesTheFirstRuleThatDoesNotFit) {
  std::string many = kHeader;
  for (int i = 1; i <= 2049; i++) many += "1,all-reduce,4," + std::to_string(i) + ",ring,ll,1\n";
  EXPECT_EQ(InitWithTable(many), NCCL_INVALID_USAGE);
  EXPECT_NE(Warnings().find("line 2050: a table holds at most 2048"), std::string::npos) << Warnings();
}

TEST_P(Tuner, RefusesATableWithAnotherFingerprint) {
  const std::string plain = std::string(kHeader) + kRules, pin = "@" + FingerprintOf(plain);
  EXPECT_EQ(InitWithTable(plain, pin), NCCL_SUCCESS) << Warnings();
  EXPECT_EQ(InitWithTable(Replace(plain, "tree", "ring"), pin), NCCL_INVALID_USAGE);
  EXPECT_NE(Warnings().find("same table"), std::string::npos) << Warnings();
}

// ---- Tables for NCCL's example tuner ----

constexpr const char *kExampleHeader =
    "collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps,regBuff\n";
constexpr const char *kExample =
    "allreduce,0,65536,tree,ll,1,4,4,-1,-1\n"
    "allreduce,65537,4294967295,ring,simple,4,-1,-1,-1,-1\n";

TEST_P(Tuner, FollowsATableOfTheExampleTunerAndTheModeBeyondIt) {
  ASSERT_EQ(InitWithTable(kExample), NCCL_SUCCESS) << Warnings();
  for (size_t bytes : {0, 8 << 10, 65536}) EXPECT_EQ(Ask(ARX_ALL_REDUCE, bytes), "tree/ll/1");
  for (size_t bytes : {65537, 8 << 20}) EXPECT_EQ(Ask(ARX_ALL_REDUCE, bytes), "ring/simple/4");
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, size_t{1} << 32), "ring/simple/4");
  EXPECT_EQ(Ask(ARX_ALL_GATHER, 16), "ring/simple/4");
  EXPECT_EQ(Warnings(), "");
  for (auto [ranks, nodes] : {std::pair{4, 2}, {8, 4}}) {
    ASSERT_EQ(Init(ranks, nodes), NCCL_SUCCESS);
    EXPECT_EQ(Ask(ARX_ALL_REDUCE, 8 << 10), "ring/simple/4") << "below the second row's range";
  }
  setenv("ARX_TUNER_MODE", "invariant", 1);
  ASSERT_EQ(Init(2, 2), NCCL_SUCCESS);
  EXPECT_EQ(Ask(ARX_ALL_REDUCE, 8 << 20), "tree/simple/1");
  EXPECT_NE(Warnings().find("overrides"), std::string::npos);
}

TEST_P(Tuner, TheFirstOfTheExamplesRowsThatNcclAllowsServes) {
  ASSERT_EQ(InitWithTable("allgather,0,-1,ring,ll,9,-1,0\n"
                          "allgather,0,18446744073709551615,nvls_tree,simple,100,-1,-1\n"
                          "allgather,100,200,pat,simple,3,-1,-1\n"
                          "allgather,0,-1,ring,ll128,-1,-1,-1\n"
                          "allgather,0,16,ring,ll,5,4,4\n"),
            NCCL_SUCCESS)
      << Warnings();
  EXPECT_EQ(Ask(ARX_ALL_GATHER, size_t{1} << 63), "nvls-tree/simple/64");
  RuleOut(arx_find_name(arx_algorithm_names, "nvls-tree"));
  EXPECT_EQ(Ask(ARX_ALL_GATHER, 100), "pat/simple/3");
  EXPECT_EQ(Ask(ARX_ALL_GATHER, 16), "ring/ll128");
  set_algorithms(6);
  EXPECT_EQ(Ask(ARX_ALL_GATHER, 100), "ring/ll128");
  EXPECT_EQ(Warnings(), "");
}

TEST_P(Tuner, TheExamplesRowsCanAskForAGroupOrARegisteredBuffer) {
  ASSERT_EQ(InitWithTable("reduce,0,99,ring,ll,3,-1,-1,2\nreduce,0,99,ring,ll,4,-1,-1,-1,1\n"
                          "reduce,0,99,ring,ll,5,-1,-1,1,0\n"),
            NCCL_SUCCESS);
  EXPECT_EQ(Ask(ARX_REDUCE, 16, 2, 1), "ring/ll/3");
  EXPECT_EQ(Ask(ARX_REDUCE, 16, 1, 1), GetParam() == 3 ? "ring/ll/5" : "ring/ll/4");
  EXPECT_EQ(Ask(ARX_REDUCE, 16, 1, 0), "ring/ll/5");
  EXPECT_EQ(Ask(ARX_REDUCE, 16, 3, 0), "ring/simple/4");
}

TEST_P(Tuner, TheExamplesFingerprintFollowsItsRulesAndTheirOrder) {
  const std::string plain = kExample, header = kExampleHeader, expected = FingerprintOf(plain);
  EXPECT_EQ(expected, "1c488f0e") << "launch scripts hold fingerprints";
  const std::string commented = "# " + header + plain;
  for (const std::string &same :
       {commented, header + plain, plain + header, "Allreduce 4 boxes, in May\n" + plain,
        "\xef\xbb\xbf" + Replace(header + plain, "\n", "\r\n"), Replace(plain, ",", ";"),
        Replace(plain, ",", " ,\t"), Replace(plain, ",-1,-1\n", "\n"), Replace(plain, ",-1,-1\n", ",,\n"),
        Replace(plain, "\n", " # a \"note, 1\n"), Replace(plain, "\n", ",more,cells\n"),
        Replace(plain, "-1", "-1.0")})
    EXPECT_EQ(FingerprintOf(same), expected) << same;
  for (const std::string &other : {Replace(plain, "(.*\n)(.*\n)", "$2$1"), Replace(plain, "65537", "65538"),
                                   Replace(plain, "1,4,4", "1,2,4"), Replace(plain, "1,4,4", "1,4,2"),
                                   Replace(plain, "4,4,-1", "4,4,1"), Replace(plain, "-1\n", "0\n")})
    EXPECT_NE(FingerprintOf(other), expected) << other;
  EXPECT_EQ(FingerprintOf(plain + kHeader + kRules), "38f460ac") << "what stands above a header is a title";
}

TEST_P(Tuner, NamesARowThatTheExampleWouldMisreadOrDrop) {
  const std::vector<std::pair<std::string, const char *>> cases = {
      {"reduce\",0,99,ring,ll,1,-1,-1", "collective_type"}, {"reduce,,99,ring,ll,1,-1,-1", "min_bytes"},
      {"alltoall,0,99,ring,ll,1,-1,-1", "collective_type"}, {"reduce,0,64K,ring,ll,1,-1,-1", "max_bytes"},
      {"reduce,0,65,536,ring,ll,1,-1,-1", "algorithm"},     {"reduce,0,99,ring,fast,1,-1,-1", "protocol"},
      {"reduce,0,99,ring,ll,-2,-1,-1", "channels"},         {"reduce,0,99,ring,ll,1,-1", "nRanks"},
      {"reduce,0,99,ring,ll,1,-1,-1,,1", "numPipeOps"}};
  for (const auto &[row, cause] : cases) {
    EXPECT_EQ(InitWithTable("# first\n" + row + "\n" + kExample), NCCL_INVALID_USAGE) << row;
    EXPECT_NE(Warnings().find(std::string("table.csv, line 2: ") + cause), std::string::npos) << Warnings();
    EXPECT_NE(Warnings().find("example tuner"), std::string::npos) << Warnings();
  }
  EXPECT_EQ(InitWithTable(Replace(kExampleHeader, "nNodes,nRanks", "nRanks,nNodes") + kExample),
            NCCL_INVALID_USAGE);
  EXPECT_NE(Warnings().find("nNodes is column 8"), std::string::npos) << Warnings();
  EXPECT_EQ(InitWithTable("collective,version,ranks,max_bytes,algorithm,protocol\nreduce,1,4,any,ring,ll\n"),
            NCCL_INVALID_USAGE);
  EXPECT_NE(Warnings().find("lacks channels"), std::string::npos) << Warnings();
  std::string many;
  for (int i = 0; i < 1024; i++) many += kExample;
  EXPECT_EQ(InitWithTable(many), NCCL_SUCCESS) << Warnings();
  EXPECT_EQ(InitWithTable(many + kExample), NCCL_INVALID_USAGE);
  EXPECT_NE(Warnings().find("line 2049: a table holds at most 2048"), std::string::npos) << Warnings();
}

}  // namespace
