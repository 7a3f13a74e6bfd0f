// What every test across boxes starts from. It cables boxes and starts ranks on them, and afterwards checks
// that each rank exits cleanly. A failed test prints every rank's log.
#ifndef ARX_TESTS_TRANSPORT_FIXTURE_H
#define ARX_TESTS_TRANSPORT_FIXTURE_H

#include <gtest/gtest.h>

#include <deque>

#include "tests/transport/mentions.h"
#include "tests/transport/options.h"
#include "tests/transport/rank.h"

namespace rig {

// Every size from 0 to 1 MiB.
inline Traffic Mixed(long count) { return {count == kEndless ? count : Scaled(count), 0, kMiB}; }

// A Spark's interface and RDMA device, and of these the one that names a lane on the link under test.
std::string Interface(int port, int root);
std::string Hca(int port, int root);
std::string Device(int port, int root);

// An error spreads to the other connections of its communicator. This one shares it with no earlier flow.
Flow InNewCommunicator(const Rank &from, const Rank &to, bool connect = true);

// That the rank's descriptors, threads and verbs objects return to what they were, and its memory nearly.
void ExpectNoGrowth(const Rank &rank, const Census &before);

class Boxes : public testing::Test {
 protected:
  // Each skips the test on other links.
  static void NeedRdma();
  static void NeedWire();

  // Makes boxes, with no rank on them. See Cluster for `shape`.
  void Cable(const std::string &shape, int boxes);

  // Starts a rank, which uses table v11 on even boxes and v8 on odd ones unless told. Start also calls init.
  Rank &Spawn(int box, Settings extra = {}, int table = 0);
  Rank &Start(int box, const Settings &extra = {}, int table = 0);

  // Cables a ring, chain or switch, starts a rank on every box, and waits until all know of all lanes.
  void StartAll(const std::string &shape, int boxes);

  // Starts ranks on the first boxes of a ring of four, which makes them an open chain.
  void StartChain(int ranks);

  // Waits until the newest ranks of all boxes have a route to each other.
  void AwaitRoutes();

  // The newest rank on the box.
  Rank &at(int box) { return *newest_.at(box); }

  // Each returns only when the boxes can see the change.
  void Pull(int box, const std::string &port);
  void Plug(int box, const std::string &port);

  // Sends between all pairs of the boxes at once, both ways.
  void ExchangeAll(const Traffic &traffic);

  // A lane gets its relay buffers at first use. This sends until every lane of `to` has had relayed data.
  void WarmRelay(int from, int to);

  void TearDown() override;

  Settings settings_;  // for every rank that starts later
  std::unique_ptr<Cluster> cluster_;

 private:
  // Starts ranks on the first boxes, and waits until all know of all the lanes of that shape.
  void StartAndSettle(const std::string &shape, int boxes);
  void EndRanks();

  std::deque<Rank> ranks_;
  std::map<int, Rank *> newest_;
  std::vector<std::pair<int, std::string>> pulled_;
};

}  // namespace rig
#endif
