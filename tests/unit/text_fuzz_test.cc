// Seeded mutations of the text that arx reads. Each must be understood, or refused with a reason.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <memory>
#include <random>

#include "base/settings.h"
#include "topology/name_list.h"
#include "tuner_plugin/table.h"

namespace {

class Fuzz : public testing::Test {
 protected:
  size_t Below(size_t limit) { return random_() % limit; }

  std::string Mutate(std::string text) {
    const std::string pieces[] = {",",
                                  ";",
                                  "\"",
                                  "'",
                                  "\n",
                                  "\r",
                                  "\t",
                                  " ",
                                  "^",
                                  "=",
                                  ":",
                                  "-",
                                  "#",
                                  ".",
                                  "e9",
                                  "\xff\xfe",
                                  "\xef\xbb\xbf",
                                  "99999999999999999999",
                                  std::string(1, '\0')};
    for (size_t edits = 1 + Below(3); edits; edits--) {
      const size_t at = Below(text.size() + 1);
      switch (Below(5)) {
        case 0: text.erase(at, Below(6)); break;
        case 1: text.insert(at, 1, static_cast<char>(Below(256))); break;
        case 2: text.insert(at, text.substr(Below(text.size() + 1), Below(40))); break;
        case 3: text.insert(at, Below(8) ? 1 : Below(3000), "0a,"[Below(3)]); break;
        default: text.insert(at, pieces[Below(std::size(pieces))]);
      }
    }
    return text;
  }

 private:
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run must be the same
};

TEST_F(Fuzz, DeviceLists) {
  for (int i = 0; i < 20000; i++) {
    arx_name_list list;
    if (!arx_name_list_parse(Mutate("^=rocep1s0f1:1, \"roceP2p1s0f1\",").c_str(), &list)) continue;
    ASSERT_LE(list.count, ARX_LIST_NAMES);
    for (size_t entry = 0; entry < list.count; entry++)
      ASSERT_LT(strnlen(list.entries[entry].name, ARX_LIST_NAME_BYTES), ARX_LIST_NAME_BYTES);
  }
}

TEST_F(Fuzz, Settings) {
  for (int i = 0; i < 20000; i++) {
    const auto id = static_cast<arx_setting>(Below(ARX_SETTING_COUNT));
    const arx_setting_row *row = arx_setting_describe(id);
    if (row->kind == ARX_KIND_TEXT) continue;
    setenv(row->name, Mutate(row->default_value).c_str(), 1);
    long value = 0;
    arx_error error;
    if (arx_setting_number(id, &value, &error)) {
      EXPECT_NE(strstr(error.text, row->name), nullptr) << error.text;
    } else if (row->kind == ARX_KIND_NUMBER) {
      EXPECT_TRUE(value >= row->min && value <= row->max) << getenv(row->name);
    }
    unsetenv(row->name);
  }
}

// What is accepted must come back the same after it is written out.
TEST_F(Fuzz, TunerTables) {
  const std::string path = testing::TempDir() + "arx-fuzz-" + std::to_string(getpid());
  const std::string sound =
      "# note\nversion,collective,ranks,max_bytes,algorithm,protocol,channels\n"
      "1,all-reduce,4,128KiB,tree,ll,1\n1,all-gather,any,\"1,048,576\",ring,simple,auto\n";
  const auto table = std::make_unique<arx_table>();
  int accepted = 0;
  for (int i = 0; i < 2000; i++) {
    const std::string text = Mutate(sound);
    std::ofstream(path) << text;
    arx_error error;
    if (arx_table_read(path.c_str(), table.get(), &error)) {
      EXPECT_NE(strstr(error.text, path.c_str()), nullptr) << error.text;
      continue;
    }
    accepted++;
    const uint32_t fingerprint = arx_table_fingerprint(table.get());
    FILE *file = fopen(path.c_str(), "w");
    arx_table_write(table.get(), file);
    fclose(file);
    ASSERT_EQ(arx_table_read(path.c_str(), table.get(), &error), ARX_OK) << error.text << text;
    EXPECT_EQ(arx_table_fingerprint(table.get()), fingerprint) << text;
  }
  unlink(path.c_str());
  EXPECT_GT(accepted, 20);
}

}  // namespace
