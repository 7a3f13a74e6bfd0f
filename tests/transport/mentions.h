// Whether one of the lines has all the words.
#ifndef ARX_TESTS_TRANSPORT_MENTIONS_H
#define ARX_TESTS_TRANSPORT_MENTIONS_H

#include <gtest/gtest.h>

#include <algorithm>

namespace rig {

inline testing::AssertionResult Mentions(const std::vector<std::string> &lines,
                                         const std::vector<std::string> &words) {
  for (const std::string &line : lines)
    if (std::all_of(words.begin(), words.end(),
                    [&](const auto &word) { return line.find(word) != std::string::npos; }))
      return testing::AssertionSuccess() << line;
  return testing::AssertionFailure() << "no line has all of " << testing::PrintToString(words);
}

}  // namespace rig

#endif
