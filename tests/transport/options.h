// The suite's command line.
#ifndef ARX_TESTS_TRANSPORT_OPTIONS_H
#define ARX_TESTS_TRANSPORT_OPTIONS_H

#include <string>

namespace rig {

enum class Link { kTcp, kWire, kRoce };

struct Options {
  Link link = Link::kWire;
  long seed = 1;
  long cablings = 3;  // for the test over random cablings
  long messages = 300;
  long starts = 4;  // for the tests that chance could pass
};

extern Options options;

// Of the build that this program is part of.
std::string BuildTree();
std::string PluginPath();

std::string Rig();  // the folder of its scripts

// How many to do where `count` would be right at full speed.
long Scaled(long count);

}  // namespace rig
#endif
