// Fuzzes all that `arx status` reads, hellos and answers, and the table, JSON and metrics that it makes of
// them.
//
// The nodes answer as true ones would, with the input's damage. Nothing may crash, hang, leak or print a
// control character, and the JSON must be whole.
#include <getopt.h>
#include <jansson.h>
#include <poll.h>

#include <cstring>
#include <map>

#include "base/clock.h"
#include "fused_kernels/rank_record.h"
#include "tests/fuzz/outside.h"
#include "transport/common/config.h"
#include "transport/common/host.h"
#include "transport/common/status_reply.h"

extern "C" {
#include "cli/commands.h"

#include "transport/common/linux.h"
}

namespace {

using fuzz::BytesOf, fuzz::Damage, fuzz::Damaged, fuzz::kNoSocket, fuzz::outside, fuzz::Require;

constexpr uint64_t kJob = 7, kFirstNode = 0x6e6f646500000000;
constexpr size_t kMostAnswering = 5;
constexpr int kEar = kNoSocket;
const arx_port kPort = {"roce0",
                        "en0",
                        1,
                        100000,
                        4096,
                        0,
                        1,
                        0,
                        0,
                        1,
                        1,
                        1,
                        {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 1}, 120}}};

struct Cluster {
  size_t nodes, ranks_each;
  uint32_t world;
  bool on_this_box;
  int last_fd = kEar;
  std::map<int, std::string> unread;  // by socket
} cluster;

// One kind of record. The input picks a record to be damaged, and those after it may be too.
template <typename Make>
uint16_t AddRecords(std::string &answer, size_t count, Make make) {
  const size_t choice = outside->input.Byte();
  const Damage damage = choice < 192 ? Damage() : Damage(outside->input);
  for (size_t i = 0; i < count; i++) {
    std::string bytes = BytesOf(make(i));
    const size_t size = bytes.size();
    if (choice & 32 ? i >= choice % 4 : i == choice % 4) damage.Apply(bytes);
    bytes.resize(size);
    answer += bytes;
  }
  return static_cast<uint16_t>(count);
}

arx_rank_record Rank(size_t node, size_t index, size_t how) {
  arx_rank_record record = {index ? node << 8 | index : 0, uint32_t(node % cluster.world), cluster.world};
  for (uint32_t rank = 0; rank < record.world; rank++) {
    record.members[rank] = kFirstNode + rank;
    strcpy(record.boxes[rank], "box");
  }
  record.one_shot_bytes = how & 1 ? UINT64_MAX : 4096;
  record.failed = how % 16 >= 14;
  record.aborted = how % 16 == 15;
  strcpy(record.failure, "a failure");
  if (how & 16) strcpy(record.call, "an all-reduce");
  if (how & 16) record.awaits = outside->input.Word() % (1 << record.world);
  record.waited = how / 32 * ARX_SECOND;
  return record;
}

std::string Answer(size_t node) {
  fuzz::Input &input = outside->input;
  const size_t how = input.Byte(), of_rank = input.Byte(), liveness = node ? 0 : input.Word();
  const uint64_t next = kFirstNode + (node + 1) % cluster.nodes;
  arx_status_reply answer = {
      {ARX_MAGIC, ARX_WIRE_VERSION, kJob, 0, kFirstNode + node}, node, outside->now, "box", "python", 1};
  answer.flags = how / 8;
  std::string records;
  answer.nodes = AddRecords(records, node ? 0 : cluster.nodes, [&](size_t i) {
    const uint32_t fall = i ? (liveness >> (i - 1) % 5 * 3 & 7) % (ARX_LIVE + 1) : 0;
    return arx_node_record{kFirstNode + i, i / 2, "box", ARX_LIVE - fall};
  });
  answer.ports = AddRecords(records, 2, [&](size_t i) {
    return arx_port_record{{'d', char('0' + i)}, "en", i || !(how & 1), 100000};
  });
  answer.lanes = AddRecords(records, 2, [&](size_t i) {
    return arx_lane_report{{'d', char('0' + i)}, "d0", "box", next,   1, 0,          0, 4096,
                           outside->now,         0,    1,     100000, 0, uint16_t(i)};
  });
  answer.losses = AddRecords(records, how / 2 % 4, [&](size_t i) {
    return arx_loss_record{node, next, 0, {'d', char('0' + i)}, "box", "no answer", 1, 1, i == 2};
  });
  answer.records = AddRecords(records, cluster.ranks_each, [&](size_t i) { return Rank(node, i, of_rank); });
  const size_t choice = input.Byte();
  std::string body = (choice >= 224 ? Damaged(input, answer) : BytesOf(answer)) + records;
  const arx_envelope envelope = {uint32_t(body.size()), ARX_MESSAGE_DATAGRAM};
  return choice / 8 == 1 ? "" : (choice / 8 == 2 ? Damaged(input, envelope) : BytesOf(envelope)) + body;
}

ssize_t Hear(void *data, size_t capacity) {
  arx_hello hello = {{ARX_MAGIC, ARX_WIRE_VERSION, kJob, kFirstNode, 1, "box"}, kPort, 1, {{1}, 1}};
  hello.port.addresses[0].bytes[15] = 2;
  return ssize_t(Damaged(outside->input, hello).copy(static_cast<char *>(data), capacity));
}

arx_host Host() {
  arx_host host = {};
  host.open_hellos = [](const arx_port *, int, uint16_t) { return kEar; };
  host.dial = [](const arx_dial *) { return ++cluster.last_fd; };
  host.close = [](int fd) { cluster.unread.erase(fd); };
  host.send = [](int fd, iovec *parts, size_t) -> ssize_t {
    const uint64_t node = static_cast<const arx_datagram_header *>(parts[1].iov_base)->to;
    const size_t index = node ? node - kFirstNode : 0;
    if (index < std::min(cluster.nodes, kMostAnswering)) cluster.unread[fd] += Answer(index);
    return 0;
  };
  host.receive = [](int fd, void *data, size_t capacity) {
    if (fd == kEar) return Hear(data, capacity);
    const size_t got = cluster.unread[fd].copy(static_cast<char *>(data), std::min<size_t>(capacity, 1500));
    cluster.unread[fd].erase(0, got);
    return ssize_t(got);
  };
  return host;
}

}  // namespace

extern "C" {

const arx_host arx_linux_host = Host();

uint64_t arx_hash(const void *, size_t) { return 0; }

arx_status arx_config_read(arx_config *config, arx_error *) {
  return *config = {}, config->job = kJob, ARX_OK;
}

void __wrap_arx_ports_list_interfaces(arx_ports *ports) { ports->ports[ports->count++] = kPort; }

FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode) {
  static char list[] = "0: 2 0 00010000 0001 01 1 @arx-6e6f646500000000\n";
  if (!outside) return __real_fopen(path, mode);
  return cluster.on_this_box ? fmemopen(list, strlen(list), mode) : nullptr;
}

ssize_t __wrap_recv(int, void *, size_t, int) { return outside->input.Byte() < 240; }

int __wrap_ppoll(pollfd *polls, nfds_t count, const timespec *span, const sigset_t *) {
  int ready = 0;
  for (pollfd *each = polls; each < polls + count; each++) {
    const bool has = each->fd == kEar
                         ? outside->input.Byte() % 2
                         : each->fd >= 0 && (each->events == POLLOUT || !cluster.unread[each->fd].empty());
    each->revents = has ? each->events : 0;
    ready += has;
  }
  if (!ready) nanosleep(span, nullptr);
  return ready;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz::Outside run(data, size);
  const size_t shape = run.input.Byte(), scale = run.input.Byte();
  cluster = {scale == 255 ? ARX_MAX_NODES + 8 : 1 + scale % kMostAnswering, scale / 8 % 3,
             shape >= 240 ? ARX_MAX_RANKS : uint32_t(1 + shape / 8 % 4), !(shape & 4)};
  char name[] = "status", json[] = "--json", metrics[] = "--prometheus";
  char *words[] = {name, shape % 4 == 1 ? json : shape % 4 == 2 ? metrics : nullptr, nullptr};
  int status = 0;
  optind = 0;
  const std::string printed = run.Capture([&] { status = arx_command_status(words[1] ? 2 : 1, words); });
  Require(printed.empty() == (status == 1), "the exit status does not say whether there is a report");
  if (words[1] != json || status == 1) return 0;
  json_t *report = json_loads(printed.c_str(), JSON_REJECT_DUPLICATES, nullptr);
  Require(json_array_size(json_object_get(report, "processes")), printed);
  json_decref(report);
  return 0;
}
}
