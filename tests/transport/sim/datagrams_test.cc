// Datagrams and attributes: what the transport carries for the layers above, unread.
#include "tests/transport/sim/scenario.h"
#include "transport/attributes.h"
#include "transport/datagram.h"

namespace sim {
namespace {

void Open(Process &process, unsigned service) {
  arx_error error;
  ASSERT_EQ(process.Do([&] { return arx_service_open(service, &error); }), ARX_OK) << error.text;
}

void Send(Process &from, Process &to, unsigned service, const std::string &data) {
  from.Do([&, node = to.node()] { arx_datagram_send(service, node, data.data(), data.size()); });
}

using Received = std::vector<std::pair<uint64_t, std::string>>;

Received Receive(Process &process, unsigned service) {
  Received all;
  char data[ARX_DATAGRAM_BYTES];
  uint64_t from;
  size_t bytes;
  while (process.Do([&] { return arx_datagram_receive(service, &from, data, &bytes); }))
    all.emplace_back(from, std::string(data, bytes));
  return all;
}

std::vector<arx_found_attribute> Find(Process &process, uint64_t kind, uint64_t key) {
  std::vector<arx_found_attribute> found(8);
  found.resize(process.Do([&] { return arx_attribute_find(kind, key, found.data(), found.size()); }));
  return found;
}

SCENARIO(Datagrams, CrossRelaysAndReachOnlyTheirOwnService) {
  StartAll("chain", 4);
  Open(at(3), 1);
  Open(at(3), ARX_SERVICES - 1);
  RunFor(1_s);
  const std::string longest(ARX_DATAGRAM_BYTES, 'x');
  Send(at(3), at(3), 1, "to itself");
  for (const std::string &data : {std::string(), longest + "x", longest}) Send(at(0), at(3), 1, data);
  Send(at(1), at(3), ARX_SERVICES - 1, "another service");
  for (unsigned closed : {0, 2, 9}) Send(at(1), at(3), closed, "lost");
  RunFor(500_ms);
  EXPECT_EQ(Receive(at(3), 1),
            (Received{{at(3).node(), "to itself"}, {at(0).node(), ""}, {at(0).node(), longest}}));
  EXPECT_EQ(Receive(at(3), ARX_SERVICES - 1), (Received{{at(1).node(), "another service"}}));
  EXPECT_TRUE(Receive(at(3), 2).empty());
  arx_error error;
  for (unsigned bad : {0, +ARX_SERVICES})
    EXPECT_EQ(at(0).Do([&] { return arx_service_open(bad, &error); }), ARX_ERROR_ARGUMENT);
}

SCENARIO(Datagrams, OneThatIsFarTooLongCostsNoLane) {
  StartAll("chain", 2);
  Open(at(1), 1);
  RunFor(1_s);
  Send(at(0), at(1), 1, std::string(100 * kKiB, 'x'));
  Send(at(0), at(1), 1, "the next");
  RunFor(1_s);
  EXPECT_EQ(Receive(at(1), 1), (Received{{at(0).node(), "the next"}}));
  EXPECT_EQ(at(1).Do(arx_fabric_counters).lanes_lost, 0U);
}

SCENARIO(Datagrams, AFullQueueKeepsTheOldest) {
  StartAll("chain", 2);
  Open(at(1), 1);
  for (int i = 0; i < 300; i++) Send(at(1), at(1), 1, std::to_string(i));
  const Received all = Receive(at(1), 1);
  ASSERT_EQ(all.size(), 256U);
  EXPECT_EQ(all.back().second, "255");
}

SCENARIO(Attributes, FollowTheirPublisherOnEveryNode) {
  StartAll("chain", 3);
  const uint64_t id = at(2).Do([] { return arx_attribute_publish(5, 77, 1); });
  RunFor(1_s);
  ASSERT_EQ(Find(at(0), 5, 77).size(), 1U);
  const arx_found_attribute found = Find(at(0), 5, 77)[0];
  EXPECT_EQ(std::tuple(found.id, found.value, found.node, found.hops, found.gone),
            std::tuple(id, 1U, at(2).node(), 2, false));
  EXPECT_TRUE(Find(at(0), 6, 77).empty() && Find(at(0), 5, 78).empty());
  at(2).Do([&] { arx_attribute_update(id, 9); });
  RunFor(500_ms);
  EXPECT_EQ(Find(at(0), 5, 77).at(0).value, 9U);
  at(2).Do([&] { arx_attribute_withdraw(id); });
  RunFor(500_ms);
  EXPECT_TRUE(Find(at(0), 5, 77).empty());
}

SCENARIO(Attributes, OfANodeWithNoLanesAreNotGoneToItself) {
  config.ports.rdma_disabled = 1;
  Cable("chain", 2);
  Process &alone = Start(0);
  alone.Do([] { return arx_attribute_publish(5, 77, 1); });
  RunFor(1_s);
  EXPECT_FALSE(Find(alone, 5, 77).at(0).gone);
}

SCENARIO(Attributes, OutliveTheirPublisherUntilItIsForgotten) {
  StartAll("chain", 2);
  for (int key = 0; key <= ARX_MAX_ATTRIBUTES; key++)
    EXPECT_EQ(at(1).Do([&] { return arx_attribute_publish(5, key, 0); }) != 0, key < ARX_MAX_ATTRIBUTES);
  RunFor(1_s);
  at(1).Kill();
  RunFor(1_s);
  EXPECT_TRUE(Find(at(0), 5, 0).at(0).gone);
  RunFor(15_s);
  EXPECT_TRUE(Find(at(0), 5, 0).empty());
}

}  // namespace
}  // namespace sim
