#include "topology/route.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace {

class Fabric {
 public:
  Fabric(int boxes, std::mt19937 &random) : random_(random) {
    map->count = boxes;
    for (int i = 0; i < boxes; i++) map->nodes[i].id = map->nodes[i].box = uint64_t{random()} << 8 | (i + 1);
  }

  void Cable(int a, int b, int lanes = 2, arx_lane_kind kind = ARX_LANE_RDMA) {
    for (int root = 0; root < lanes; root++) {
      uint16_t near = ++label_, far = ++label_;
      Add(a, {map->nodes[b].id, near, far, static_cast<uint8_t>(kind), static_cast<uint8_t>(root)});
      Add(b, {map->nodes[a].id, far, near, static_cast<uint8_t>(kind), static_cast<uint8_t>(root)});
    }
  }

  arx_route Route(int target) {
    arx_route route;
    arx_map_link(map.get());
    arx_route_find(map.get(), target, &route);
    return route;
  }

  // The nodes that a path visits; -1 for a lane id that is no lane.
  std::vector<int> Walk(int from, const arx_path &path) const {
    std::vector<int> visited;
    for (int hop = 0; hop < path.hops && from >= 0; hop++) {
      const arx_edge *edge = arx_node_edge(&map->nodes[from], path.lane_ids[hop]);
      visited.push_back(from = edge ? arx_map_find(map.get(), edge->peer) : -1);
    }
    return visited;
  }

  bool Needed() {
    arx_map_link(map.get());
    return arx_relay_needed(map.get());
  }

  std::unique_ptr<arx_map> map = std::make_unique<arx_map>();

 private:
  void Add(int at, const arx_edge &edge) {
    arx_node &node = map->nodes[at];
    node.edges[node.edge_count++] = edge;
    std::shuffle(node.edges, node.edges + node.edge_count, random_);
  }
  std::mt19937 &random_;
  uint16_t label_ = 0;
};

std::mt19937 Seeded(unsigned seed) { return std::mt19937(seed); }

Fabric Ring(int boxes, std::mt19937 &random) {
  Fabric fabric(boxes, random);
  for (int i = 0; i < boxes; i++) fabric.Cable(i, (i + 1) % boxes);
  return fabric;
}

TEST(Routes, OnRandomRingsAndChainsAreShortestAndUseBothWaysOnATie) {
  for (unsigned seed = 0; seed < 300; seed++) {
    SCOPED_TRACE(seed);
    std::mt19937 random = Seeded(seed);
    int boxes = 3 + static_cast<int>(random() % 14);
    bool closed = random() % 2;
    std::vector<int> order(boxes);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    Fabric fabric(boxes, random);
    for (int i = 0; i < boxes - !closed; i++) fabric.Cable(order[i], order[(i + 1) % boxes]);
    auto place = [&](int node) {
      return static_cast<int>(std::find(order.begin(), order.end(), node) - order.begin());
    };
    for (int target = 1; target < boxes; target++) {
      int apart = std::abs(place(target) - place(0)), hops = closed ? std::min(apart, boxes - apart) : apart;
      arx_route route = fabric.Route(target);
      ASSERT_EQ(route.path_count, closed && 2 * hops == boxes ? 4 : 2);
      EXPECT_EQ(route.direct, hops == 1);
      std::set<uint16_t> lanes;
      for (int p = 0; p < route.path_count; p++) {
        ASSERT_EQ(route.paths[p].hops, hops);
        EXPECT_EQ(fabric.Walk(0, route.paths[p]).back(), target);
        lanes.insert(route.paths[p].lane_ids, route.paths[p].lane_ids + hops);
      }
      EXPECT_EQ(lanes.size(), static_cast<size_t>(route.path_count * hops)) << "paths share a lane";
      EXPECT_EQ(fabric.Walk(target, route.back).back(), 0);
    }
  }
}

TEST(Routes, ALaneCountsOnlyWhenBothEndsListIt) {
  std::mt19937 random = Seeded(1);
  Fabric fabric(2, random);
  fabric.Cable(0, 1);
  fabric.map->nodes[1].edge_count = 1;
  EXPECT_EQ(fabric.Route(1).path_count, 1);
  fabric.map->nodes[1].edge_count = 0;
  EXPECT_EQ(fabric.Route(1).path_count, 0);
}

TEST(Routes, PreferRdmaTheLongWayRoundToTcp) {
  std::mt19937 random = Seeded(2);
  Fabric fabric(16, random);
  for (int i = 0; i < 15; i++) fabric.Cable(i, i + 1);
  fabric.Cable(0, 15, 1, ARX_LANE_TCP);
  EXPECT_EQ(fabric.Route(15).paths[0].hops, 15);
  const arx_route far = fabric.Route(15);
  EXPECT_FALSE(arx_route_uses_sockets(&far));
}

TEST(Routes, GoThroughALeavingNodeOnlyAsALastResort) {
  std::mt19937 random = Seeded(3);
  Fabric fabric = Ring(6, random);
  fabric.map->nodes[1].flags = ARX_NODE_LEAVING;
  EXPECT_EQ(fabric.Walk(0, fabric.Route(2).paths[0]), (std::vector<int>{5, 4, 3, 2}));
  EXPECT_EQ(fabric.Route(1).paths[0].hops, 1);
  fabric.map->nodes[4].flags = ARX_NODE_LEAVING;
  EXPECT_EQ(fabric.Walk(0, fabric.Route(2).paths[0]), (std::vector<int>{1, 2}));
}

TEST(Routes, ARelayIsNeededWhileUsedOrWhileItJoinsBusyNodes) {
  std::mt19937 random = Seeded(4);
  Fabric fabric = Ring(4, random);
  arx_node *nodes = fabric.map->nodes;
  nodes[0].flags = ARX_NODE_LEAVING;
  nodes[1].flags = nodes[3].flags = ARX_NODE_BUSY;
  EXPECT_FALSE(fabric.Needed());
  nodes[2].flags = ARX_NODE_LEAVING;
  EXPECT_TRUE(fabric.Needed());
  nodes[3].flags = 0;
  EXPECT_FALSE(fabric.Needed());
  nodes[1].relays[nodes[1].relay_count++] = nodes[0].id;
  EXPECT_TRUE(fabric.Needed());
}

TEST(Routes, ANameFromTheWireCannotSteerATerminal) {
  const auto node = std::make_unique<arx_node>(arx_node{1, 1, 1, "\x1b[2J \x7f \xc2\x9bH \xc2\xb5 \xc3\x9b"});
  const auto parsed = std::make_unique<arx_node>();
  ASSERT_TRUE(arx_node_parse(node.get(), arx_node_bytes(node.get()), parsed.get()));
  EXPECT_STREQ(parsed->name, "?[2J ? ??H \xc2\xb5 \xc3\x9b");
}

// Whatever a damaged account says, it is refused or routes stay within their arrays.
TEST(Routes, SurviveDamagedAccounts) {
  std::mt19937 random = Seeded(5);
  int accepted = 0, refused = 0;
  for (int round = 0; round < 300; round++) {
    Fabric fabric = Ring(6, random);
    for (int damage = 0; damage < 20; damage++) {
      arx_node &victim = fabric.map->nodes[random() % 6];
      std::vector<char> bytes(arx_node_bytes(&victim));
      memcpy(bytes.data(), &victim, bytes.size());
      size_t at = random() % 2 ? random() % 64 : bytes.size() - 1 - random() % (4 * sizeof(arx_edge));
      bytes[at] = static_cast<char>(random() % 2 ? random() : random() % 4);
      if (random() % 8 == 0) bytes.resize(random() % (2 * bytes.size()));
      auto parsed = std::make_unique<arx_node>();
      if (!arx_node_parse(bytes.data(), bytes.size(), parsed.get())) {
        refused++;
        continue;
      }
      accepted++;
      victim = *parsed;
      arx_route route = fabric.Route(static_cast<int>(random() % 6));
      ASSERT_LE(route.path_count, ARX_MAX_PATHS);
      for (int p = 0; p < route.path_count; p++) ASSERT_LE(route.paths[p].hops, 5);
    }
  }
  EXPECT_GT(accepted, 1000);
  EXPECT_GT(refused, 100);
}

}  // namespace
