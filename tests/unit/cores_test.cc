// The progress thread's cores, on a box with as many as a Spark.
#include "base/cores.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace {

cpu_set_t Parsed(const char *text) {
  cpu_set_t cores;
  EXPECT_TRUE(arx_cores_parse(text, &cores)) << text;
  return cores;
}

std::string Described(const cpu_set_t &cores) {
  char text[128] = "";
  arx_cores_describe(&cores, text, sizeof text);
  return text;
}

TEST(CoreList, IsReadAsTheKernelAndPeopleWriteIt) {
  EXPECT_EQ(Described(Parsed("15-19,5-9\n")), "5-9,15-19");
  EXPECT_EQ(Described(Parsed("1023, 0 - 1,2")), "0-2,1023");
  cpu_set_t cores;
  for (const char *text : {"", "\n", "1,", ",1", "-1", "1-", "3-2", "1-2-3", "1 2", "1024", "0x1", "fast",
                           "0-99999999999999999999999"})
    EXPECT_FALSE(arx_cores_parse(text, &cores)) << text;
}

class Spark : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(mkdtemp(folder_.data()));
    for (int core = 0; core < 20; core++) {
      std::filesystem::create_directory(folder_ + "/cpu" + std::to_string(core));
      std::ofstream(Capacity(core)) << (core % 10 < 5 ? 718 : 997) + (core == 19 ? 27 : core / 10 * 13)
                                    << '\n';
    }
  }

  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string Capacity(int core) const { return folder_ + "/cpu" + std::to_string(core) + "/cpu_capacity"; }

  std::string Choose(const char *allowed, const char *own) const {
    const cpu_set_t sets[] = {Parsed(allowed), Parsed(own)};
    return Described(arx_cores_choose(folder_.c_str(), &sets[0], &sets[1]));
  }

  std::string folder_ = testing::TempDir() + "arx-cores.XXXXXX";
};

TEST_F(Spark, TheThreadGetsFastCoresThatTheRankDoesNotNeed) {
  EXPECT_EQ(Choose("0-19", "0-19"), "5-9,15-19");
  EXPECT_EQ(Choose("0-19", "0"), "5-9,15-19");
  EXPECT_EQ(Choose("0-19", "7"), "5-6,8-9,15-19");
  EXPECT_EQ(Choose("0-19", "0-9"), "5-9");
}

TEST_F(Spark, ItMakesTheBestOfASmallCpuset) {
  EXPECT_EQ(Choose("0-4", "0-4"), "0-4");
  EXPECT_EQ(Choose("0-4", "2"), "0-1,3-4");
  EXPECT_EQ(Choose("3-5", "3-5"), "5");
  EXPECT_EQ(Choose("3-5", "5"), "3-4");
  EXPECT_EQ(Choose("5", "5"), "5");
}

TEST_F(Spark, IsolatedCoresAreLeftToThoseWhoWerePutThere) {
  std::ofstream(folder_ + "/isolated") << "15-19\n";
  EXPECT_EQ(Choose("0-19", "0"), "5-9");
  EXPECT_EQ(Choose("0-19", "15-16"), "15-16");
}

TEST_F(Spark, CoresCountAsEqualUnlessAllAreDescribed) {
  std::filesystem::remove(Capacity(12));
  EXPECT_EQ(Choose("0-19", "0-19"), "0-19");
  EXPECT_EQ(Choose("0-19", "0"), "1-19");
}

}  // namespace
