// What NCCL meets when it opens, uses and closes the library.
#include <dlfcn.h>

#include <set>

#include "nccl/net_abi.h"
#include "tests/transport/fixture.h"

namespace rig {
namespace {

// The last word of each line that a program prints about the plugin.
std::set<std::string> LastWords(const std::string &command) {
  std::set<std::string> words;
  FILE *output = popen((command + " '" + PluginPath() + "'").c_str(), "r");  // NOLINT(cert-env33-c)
  for (char line[512]; fgets(line, sizeof line, output);) {
    std::string text(line, strcspn(line, "@\n"));
    words.insert(text.substr(text.rfind(' ') + 1));
  }
  EXPECT_EQ(pclose(output), 0) << command;
  return words;
}

TEST(Library, ExportsNcclsTablesAndNothingElse) {
  std::set<std::string> symbols = LastWords("nm --dynamic --defined-only");
  EXPECT_TRUE(symbols.count("ncclNetPlugin_v8") && symbols.count("ncclNetPlugin_v11"));
  for (const std::string &symbol : symbols)
    EXPECT_TRUE(symbol.find("ncclNetPlugin_v") == 0 || symbol == "ncclTunerPlugin_v5" ||
                symbol.find("__odr_asan") == 0)
        << symbol;
}

TEST(Library, NeedsNeitherCudaNorLibibverbs) {
  std::set<std::string> words = LastWords("readelf --dynamic");
  EXPECT_TRUE(words.count("[libarx-fabric.so]"));
  for (const std::string &word : words)
    EXPECT_TRUE(word.find("[libibverbs") != 0 && word.find("[libcuda") != 0) << word;
}

TEST(Library, IsNamedArxBeforeInit) {
  void *library = dlopen(PluginPath().c_str(), RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr) << dlerror();
  EXPECT_STREQ(static_cast<nccl_net_v8 *>(dlsym(library, "ncclNetPlugin_v8"))->name, "arx");
  EXPECT_STREQ(static_cast<nccl_net_v11 *>(dlsym(library, "ncclNetPlugin_v11"))->name, "arx");
  dlclose(library);
}

using Loading = Boxes;

TEST_F(Loading, EachTableTalksToEach) {
  Cable("ring", 4);
  std::vector<Rank *> ranks = {&Start(0, {}, 8), &Start(0, {}, 11), &Start(1, {}, 8), &Start(1, {}, 11)};
  for (int from : {0, 1})
    for (int to : {2, 3}) Flow(*ranks[from], *ranks[to]).Run(Mixed(40));
}

TEST_F(Loading, WorksAgainAfterNcclClosedIt) {
  StartChain(3);
  for (int box : {0, 1}) {
    Flow flow(at(box), at(2));
    flow.Run(Mixed(20));
    flow.Close();
    long threads = at(box).Count().threads;
    ASSERT_EQ(at(box).Finalize(), NCCL_SUCCESS);
    at(box).Ask(Verb::kUnload);
    at(box).Ask(Verb::kLoad, box ? 8 : 11, PluginPath());
    ASSERT_EQ(at(box).Init(), NCCL_SUCCESS);
    Flow(at(box), at(2)).Run(Mixed(20));
    EXPECT_EQ(at(box).Count().threads, threads);
  }
}

TEST_F(Loading, EachRankSaysOnceThatItIsActiveAndOnWhichDevices) {
  StartAll("ring", 4);
  ASSERT_EQ(at(0).Init(), NCCL_SUCCESS);
  ExchangeAll(Mixed(4));
  for (int box = 0; box < 4; box++) {
    std::vector<std::string> lines = at(box).Lines("active");
    EXPECT_EQ(lines.size(), 1U);
    EXPECT_TRUE(Mentions(lines, {Device(0, 0), Device(0, 1), Device(1, 0), Device(1, 1)}));
    EXPECT_EQ(at(box).Lines("warning").size(), options.link == Link::kTcp ? 1U : 0U);
  }
}

TEST_F(Loading, LinesGoToNcclsLogWhenItShowsThem) {
  settings_ = {{"NCCL_DEBUG", "INFO"}};
  StartChain(2);
  Flow(at(0), at(1)).Run({});
  for (int box : {0, 1}) {
    EXPECT_EQ(at(box).Lines("active").size(), 1U);
    EXPECT_TRUE(Mentions(at(box).Lines("NCCL INFO"), {"active"}));
  }
}

}  // namespace
}  // namespace rig
