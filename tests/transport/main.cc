#include <gtest/gtest.h>

#include <map>

#include "tests/transport/options.h"

namespace rig {

static void Parse(const std::string &argument) {
  const std::map<std::string, Link> links = {
      {"tcp", Link::kTcp}, {"wire", Link::kWire}, {"roce", Link::kRoce}};
  const std::map<std::string, long *> numbers = {{"--seed", &options.seed},
                                                 {"--cablings", &options.cablings},
                                                 {"--starts", &options.starts},
                                                 {"--messages", &options.messages}};
  std::string name = argument.substr(0, argument.find('=')), value = argument.substr(name.size() + 1);
  if (name == "--link")
    options.link = links.at(value);
  else
    *numbers.at(name) = std::stol(value);
}

}  // namespace rig

int main(int argc, char **argv) try {
  testing::InitGoogleTest(&argc, argv);
  for (int i = 1; i < argc; i++) rig::Parse(argv[i]);
  return RUN_ALL_TESTS();
} catch (const std::exception &) {
  fputs(
      "Usage: transport_test [--link=tcp|wire|roce] [--seed=N] [--cablings=N] [--messages=N]\n"
      "                      [--starts=N] [--gtest_...]\n",
      stderr);
  return 2;
}
