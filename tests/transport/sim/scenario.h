// What every simulated test starts from.
#ifndef ARX_TESTS_TRANSPORT_SIM_SCENARIO_H
#define ARX_TESTS_TRANSPORT_SIM_SCENARIO_H

#include <gtest/gtest.h>

#include "tests/transport/mentions.h"
#include "tests/transport/sim/stream.h"

namespace sim {

using rig::Mentions;

// Mostly small messages, and some that are striped or take several frames.
inline Traffic Mixed(long count) { return {count, 0, 140 * kKiB, 4}; }
inline Traffic Small(long count) { return {count, 0, 512}; }

class Scenario : public World {
 public:
  // One seed in four runs over TCP, unless the test calls UseRdma or UseTcp.
  explicit Scenario(uint64_t seed) : World(seed) { config.ports.rdma_disabled = seed % 4 == 0; }
  virtual ~Scenario() = default;
  virtual void Body() = 0;

  void UseRdma() { config.ports.rdma_disabled = false; }
  void UseTcp() { config.ports.rdma_disabled = true; }

  // The newest process on the box that stands for its rank.
  Process &at(int box);

  // Cables the boxes, starts a process on each, and waits for all lanes.
  void StartAll(const std::string &shape, int boxes);
  void AwaitLanes(int box, size_t count, uint64_t limit = 60_s);
  void AwaitAllLanes();

  void ExchangeAll(const Traffic &traffic);

  // Endless traffic, each way between box 0 and the others.
  void StartTraffic(const std::vector<int> &others);
  void AwaitProgress(long messages = 20);
  void Finish();

  std::vector<Stream *> streams;
};

// A number from the environment.
uint64_t Option(const char *name, uint64_t fallback);

// Runs a scenario with each seed from SEED on, until one fails. Then it prints that seed, and what happened.
void RunSeeds(uint64_t seeds, const std::function<std::unique_ptr<Scenario>(uint64_t)> &make);

// A test whose body is a member of `Base`, and runs with that many seeds, or with SEEDS.
#define SCENARIO_OF(Base, suite, name, seeds)                                           \
  struct suite##name : Base {                                                           \
    using Base::Base;                                                                   \
    void Body() override;                                                               \
  };                                                                                    \
  TEST(suite, name) {                                                                   \
    RunSeeds(seeds, [](uint64_t seed) { return std::make_unique<suite##name>(seed); }); \
  }                                                                                     \
  void suite##name::Body()
#define SCENARIO(suite, name) SCENARIO_OF(Scenario, suite, name, 4)

}  // namespace sim
#endif
