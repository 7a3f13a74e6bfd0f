#include "base/settings.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "topology/pinning.h"

namespace {

// The value, or the error's text.
std::string Read(arx_setting id, const char *typed) {
  const char *name = arx_setting_describe(id)->name;
  setenv(name, typed, 1);
  long value = 0;
  arx_error error;
  arx_status status = arx_setting_number(id, &value, &error);
  unsetenv(name);
  return status ? error.text : std::to_string(value);
}

TEST(Settings, NumbersAreReadAsTyped) {
  for (const char *typed : {"7", " 7 ", "\"7\"", "'7'", "\" 7\"\r", "07", "+7", "0x7"})
    EXPECT_EQ(Read(ARX_SET_TIMEOUT_S, typed), "7") << typed;
}

TEST(Settings, AnEmptyValueIsTheDefault) {
  for (const char *typed : {"", " ", "\"\""}) EXPECT_EQ(Read(ARX_SET_NCCL_IB_GID_INDEX, typed), "-1");
}

TEST(Settings, FlagsAndChoicesIgnoreCase) {
  for (const char *typed : {"1", "TRUE", "Yes", "on"}) EXPECT_EQ(Read(ARX_SET_NCCL_IB_DISABLE, typed), "1");
  for (const char *typed : {"0", "False", "NO", "off"}) EXPECT_EQ(Read(ARX_SET_NCCL_IB_DISABLE, typed), "0");
  EXPECT_EQ(Read(ARX_SET_LOG, "Info"), "3");
}

TEST(Settings, NcclsOwnAreNeverAnError) {
  for (const char *typed : {"auto", "70000", "-5"}) EXPECT_EQ(Read(ARX_SET_NCCL_IB_GID_INDEX, typed), "-1");
  EXPECT_EQ(Read(ARX_SET_NCCL_IB_TC, "106 # lossless"), "106");
  EXPECT_EQ(Read(ARX_SET_NCCL_IB_DISABLE, "2"), "1");
  EXPECT_EQ(Read(ARX_SET_NCCL_IB_DISABLE, "never"), "0");
}

TEST(Settings, ABadValueIsNamedWithWhatWouldDo) {
  for (std::string typed : {"0", "7s", "1.5", "99999999999999999999", "soon"})
    EXPECT_EQ(Read(ARX_SET_TIMEOUT_S, typed.c_str()),
              "ARX_TIMEOUT_S is \"" + typed + "\"; set it to a whole number from 1 to 86400");
  EXPECT_EQ(Read(ARX_SET_LOG, "inf"), "ARX_LOG is \"inf\"; set it to one of off|warn|notice|info");
}

TEST(Settings, DefaultsAreValidAndMisspellingsAreWarnedOf) {
  setenv("ARX_TIMEOUT", "5", 1);
  arx_error error;
  testing::internal::CaptureStderr();
  EXPECT_EQ(arx_settings_check(&error), ARX_OK) << error.text;
  std::string log = testing::internal::GetCapturedStderr();
  unsetenv("ARX_TIMEOUT");
  EXPECT_NE(log.find("ARX_TIMEOUT is not a setting and is ignored; did you mean ARX_TIMEOUT_S?"), log.npos)
      << log;
}

TEST(Pinning, TellsKexecHandoverFromTheMemlockLimit) {
  std::string path = testing::TempDir() + "arx-meminfo-" + std::to_string(getpid());
  std::ofstream(path) << "MemFree:  92274688 kB\nCmaTotal:     0 kB\nCmaFree:  940604 kB\n";
  arx_pinning limits = arx_pinning_read(path.c_str());
  unlink(path.c_str());
  auto explain = [](const arx_pinning &given) {
    char text[ARX_ERROR_BYTES] = "";
    arx_pinning_explain(&given, text, sizeof text);
    return std::string(text);
  };
  EXPECT_EQ(limits.cma_free_kb, 940604U);
  EXPECT_NE(explain(limits).find("kho=off"), std::string::npos);
  EXPECT_EQ(explain({64 << 10, 0, 0}).rfind("the memlock limit is 64 KiB", 0), 0U);
  EXPECT_EQ(explain({UINT64_MAX, 1024, 512}), "");
}

}  // namespace
