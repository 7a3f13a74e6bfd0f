#include "tests/transport/sim/scenario.h"

#include <csignal>
#include <iomanip>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace sim {
namespace {

char replay[256];

// The last events of all processes in order, and their counters.
void Show(Scenario &scenario) {
  std::multimap<uint64_t, std::string> lines;
  for (Process &process : scenario.processes) {
    for (const Process::Event &event : process.events)
      lines.emplace(event.time, process.name + ": " + event.words);
    if (process.gone()) continue;
    std::string &line = lines.emplace(scenario.now, process.name + " has")->second;
#define COUNTER(name, help) line += " " #name "=" + std::to_string(process.Count().name);
#include "base/counters.def"
  }
  while (lines.size() > 80) lines.erase(lines.begin());
  for (const auto &[time, line] : lines) std::cout << std::setw(10) << time / 1_ms << " ms  " << line << '\n';
}

void ShowReplay() { std::ignore = write(STDERR_FILENO, replay, strlen(replay)); }

void ShowReplayOnACrash() {
  auto crashed = [](int number) {
    ShowReplay();
    signal(number, SIG_DFL);
    raise(number);
  };
  signal(SIGABRT, crashed);
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_set_death_callback(ShowReplay);
#else
  signal(SIGSEGV, crashed);
#endif
}

}  // namespace

uint64_t Option(const char *name, uint64_t fallback) {
  return getenv(name) ? std::stoull(getenv(name)) : fallback;
}

void RunSeeds(uint64_t seeds, const std::function<std::unique_ptr<Scenario>(uint64_t)> &make) {
  const testing::TestInfo &test = *testing::UnitTest::GetInstance()->current_test_info();
  ShowReplayOnACrash();
  for (uint64_t seed = Option("SEED", 1), end = seed + Option("SEEDS", seeds); seed < end; seed++) {
    snprintf(replay, sizeof replay, "Replay with: SEED=%s SEEDS=1 transport_sim --gtest_filter=%s.%s\n",
             std::to_string(seed).c_str(), test.test_suite_name(), test.name());
    std::unique_ptr<Scenario> scenario = make(seed);
    try {
      scenario->Body();
    } catch (const std::runtime_error &error) {
      ADD_FAILURE() << error.what();
    }
    if (testing::Test::HasFailure()) Show(*scenario);
    for (Process &process : scenario->processes) {
      process.Kill();
      EXPECT_EQ(process.verbs_objects + static_cast<long>(process.sockets.size()), 0)
          << process.name << " leaks";
    }
    ASSERT_FALSE(testing::Test::HasFailure()) << replay;
  }
}

Process &Scenario::at(int box) {
  return *std::find_if(processes.rbegin(), processes.rend(),
                       [=](const Process &process) { return process.box == box && !process.passing; });
}

void Scenario::StartAll(const std::string &shape, int boxes) {
  Cable(shape, boxes);
  for (int box = 0; box < boxes; box++) Start(box);
  AwaitAllLanes();
  RunFor(100_ms);  // for the map
}

void Scenario::AwaitLanes(int box, size_t count, uint64_t limit) {
  Process &process = at(box);
  Await(
      std::to_string(count) + " lanes on " + process.name, [&] { return process.Lanes().size() == count; },
      limit);
}

void Scenario::AwaitAllLanes() {
  for (int box = 0; 4 * box < static_cast<int>(nics.size()); box++) {
    size_t count = 0;
    for (const Nic &own : nics)
      for (const Nic &far : nics) count += own.box == box && far.box != box && Passes(&own, &far);
    AwaitLanes(box, count);
  }
}

void Scenario::ExchangeAll(const Traffic &traffic) {
  std::vector<Stream *> all;
  for (Process &from : processes)
    for (Process &to : processes)
      if (&from != &to && !from.gone() && !to.gone()) all.push_back(&Flow(from, to).Start(traffic));
  for (Stream *stream : all) stream->Finish();
  for (Stream *stream : all) stream->Close();
}

void Scenario::StartTraffic(const std::vector<int> &others) {
  for (int box : others)
    for (Stream *stream : {&Flow(at(0), at(box)), &Flow(at(box), at(0))}) {
      stream->Start(Mixed(kEndless)).sender.pause = 100_ms;
      streams.push_back(stream);
    }
  AwaitProgress();
}

void Scenario::AwaitProgress(long messages) {
  std::vector<long> before(streams.size());
  for (size_t i = 0; i < streams.size(); i++) before[i] = streams[i]->receiver.done;
  for (size_t i = 0; i < streams.size(); i++)
    streams[i]->AwaitProgress(before[i] + messages - streams[i]->receiver.done);
}

void Scenario::Finish() {
  for (Stream *stream : streams) stream->Finish();
}

}  // namespace sim
