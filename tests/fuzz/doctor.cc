// Fuzzes what `arx doctor` reads from other doctors: datagrams, test traffic and the map, and the report that
// it makes of them.
//
// The others say what this one has said, with the input's damage. Nothing may crash, leak, outlast the
// deadline or print a control character.
#include <cstring>
#include <memory>

#include "base/clock.h"
#include "tests/fuzz/flows.h"
#include "transport/datagram.h"

extern "C" {
#include "cli/doctor/doctor.h"
}

namespace {

using fuzz::Damage, fuzz::outside, fuzz::Require;

constexpr size_t kTypeAt = sizeof(cluster_sender);  // in a datagram
arx_map world;
std::vector<std::string> datagrams;  // that this doctor has sent

// This node's id is in the middle, so that it both leads and follows.
uint64_t IdOf(size_t node) { return 1 + (node + 1) % 3 + node / 3 * 3; }

void Join(int near, int far, uint8_t root, uint8_t kind, bool switched) {
  arx_node &a = world.nodes[near], &b = world.nodes[far];
  const uint16_t label = a.edge_count, far_label = b.edge_count;
  const char digit = static_cast<char>('0' + root);
  a.edges[a.edge_count++] = {b.id, label, far_label, kind, root, 4096, {'n', digit}};
  b.edges[b.edge_count++] = {a.id, far_label, label, kind, root, 4096, {switched ? 'n' : 'p', digit}};
}

// A chain, a ring, a switch or a star.
void Cable(size_t shape) {
  const int count = world.count = 2 + static_cast<int>(shape % 4), kind = shape / 4 % 4;
  for (int i = 0; i < count; i++)
    world.nodes[i] = {
        IdOf(i), IdOf(i), 1, {'b', char('0' + i)}, ARX_NODE_SERVES(CLUSTER_DOCTORS) | ARX_NODE_RDMA};
  for (int a = 0; a < count; a++)
    for (int b = a + 1; b < count; b++)
      for (size_t root = 0; root <= shape / 16 % 2; root++)
        if (kind == 3 ? !a : kind == 2 || b == a + 1 || (kind && b - a == count - 1))
          Join(a, b, root, shape >= 224 && a ? ARX_LANE_TCP : ARX_LANE_RDMA, kind == 2);
  arx_map_link(&world);
}

// As gossip would. The middle of a link-state record means nothing to a doctor.
void DamageLinkState(arx_node &node) {
  static arx_node parsed;
  std::string bytes(reinterpret_cast<const char *>(&node), arx_node_bytes(&node));
  Damage(outside->input).Apply(bytes);
  if (arx_node_parse(bytes.data(), bytes.size(), &parsed) && parsed.id == node.id) node = parsed;
  arx_map_link(&world);
}

}  // namespace

void fuzz::Sent(size_t, uint64_t, std::string_view) {}

// To a lane's test, a message's length is its meaning.
arx_status fuzz::Receive(size_t, uint64_t, std::string &message) {
  static const size_t lengths[] = {8, 8, 8, 1, 1, 2, 3, 0, ARX_HANDLE_BYTES, 256 << 10};
  const size_t choice = outside->input.Byte();
  outside->now += choice % 4 * ARX_MS;
  if (outside->input.empty() || choice == 255) return ARX_ERROR_REMOTE;
  if (choice >= 160) return ARX_AGAIN;
  message.assign(lengths[choice / 16], static_cast<char>(choice % 16));
  return ARX_OK;
}

arx_status arx_service_open(unsigned, arx_error *) { return ARX_OK; }

void arx_fabric_map(arx_map *map) {
  const size_t choice = outside->input.Byte();
  if (choice >= 192) DamageLinkState(world.nodes[1 + choice % (world.count - 1)]);
  map->count = world.count;
  std::copy_n(world.nodes, world.count, map->nodes);
  arx_map_link(map);
}

void arx_datagram_send(unsigned, uint64_t, const void *data, size_t bytes) {
  const std::string datagram(static_cast<const char *>(data), bytes);
  Require(bytes <= ARX_DATAGRAM_BYTES, "a datagram is too long");
  if (datagrams.empty() || datagrams.back() != datagram) datagrams.push_back(datagram);
}

bool arx_datagram_receive(unsigned, uint64_t *from, char data[ARX_DATAGRAM_BYTES], size_t *bytes) {
  const size_t choice = outside->input.Byte();
  if (choice % 2 == 0 || datagrams.empty()) return false;
  const size_t how = outside->input.Byte();
  std::string datagram = datagrams[datagrams.size() - 1 - how % 4 % datagrams.size()];
  if (how & 4) datagram[kTypeAt] = static_cast<char>(how / 8 % 4);
  if (choice >= 128) Damage(outside->input).Apply(datagram);
  *from = IdOf((1 + choice / 2) % 8);
  *bytes = datagram.copy(data, ARX_DATAGRAM_BYTES);
  return true;
}

extern "C" {

int __wrap_socket(int, int, int) { return fuzz::kNoSocket; }
int __wrap_bind(int, const sockaddr *, socklen_t) { return outside->input.Byte() == 255 ? -1 : 0; }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz::Outside run(data, size);
  const size_t how = run.input.Byte();
  const std::unique_ptr<doctor_facts, void (*)(void *)> facts(
      static_cast<doctor_facts *>(calloc(1, sizeof(doctor_facts))), free);
  Cable(run.input.Byte());
  datagrams.clear();
  run.on_sleep = [&] { run.shortest_sleep = (run.input.empty() ? 400 : 5) * ARX_MS; };
  facts->options = {false, (how & 2) != 0, how & 4 ? world.count : 0};
  facts->ports.rdma = true;
  facts->peers[0] = {
      true,
      {22809, DOCTOR_ARX_RDMA, 2, 200000, {"1021", "28", "mlx5", "6", "580"}, {"lan0", {}, 0, 1}, "a tuner"}};
  facts->wait_until = run.now + ARX_SECOND;
  facts->deadline = run.now + 4 * ARX_SECOND;
  arx_error error;
  Require(!doctor_survey(facts.get(), ARX_SECOND, &error), "the survey failed");
  Require(run.now < facts->deadline + 3 * ARX_SECOND, "the doctor has outlasted its deadline");
  fuzz::RequireFlowsClosed();
  json_t *report = doctor_report(facts.get());
  Require(report, "the report could not be made");
  run.Capture([&] {
    if (how & 1) return Require(!arx_json_write(json_incref(report), 5, stdout), "the JSON is incomplete");
    doctor_print_text(report);
  });
  json_decref(report);
  return 0;
}
}
