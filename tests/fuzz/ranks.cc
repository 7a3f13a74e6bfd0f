// Fuzzes what a communicator reads from other ranks: their notes and handles at creation, and the tags on
// their blocks.
//
// The others say what this one has said, with the input's damage. Nothing may crash, hang or leak, return a
// status that is not an error of <arx/arx.h>, or put a control character into a message.
#include <cstring>
#include <map>

#include "base/clock.h"
#include "fused_kernels/device/device.h"
#include "fused_kernels/rank_record.h"
#include "tests/fuzz/flows.h"
#include "tests/fuzz/inside.h"

namespace {

using fuzz::Damage, fuzz::outside, fuzz::Require, fuzz::RequirePlain;

struct Job {
  int rank, world;
  bool switched, tcp;
  size_t skips;  // blocks that pass before the input is asked about one
  std::vector<arx_poller *> pollers;
  arx_status_callback *status_callback;
  std::map<std::pair<size_t, uint64_t>, std::string> blocks;  // this rank's own
} job;

int Hops(int from, int to) {
  const int apart = abs(from - to);
  return std::min({apart, job.world - apart, job.switched ? 1 : apart});
}

int Gather(void *, const void *mine, void *all, size_t bytes) {
  const size_t choice = outside->input.Byte();
  for (int rank = 0; rank < job.world; rank++) {
    std::string theirs(static_cast<const char *>(mine), bytes);
    if (rank != job.rank) {
      uint8_t hops[ARX_MAX_RANKS] = {};
      for (int peer = 0; peer < job.world; peer++) hops[peer] = Hops(rank, peer);
      fuzz_set_rank(theirs.data(), bytes, rank, hops);
      if (choice >= 128 && choice >> rank % 7 & 1) Damage(outside->input).Apply(theirs);
    }
    theirs.resize(bytes);
    theirs.copy(static_cast<char *>(all) + rank * bytes, bytes);
  }
  return choice == 127;
}

void Poll() {
  for (arx_poller *poller : job.pollers) poller->poll(poller, arx_now());
}

void RequireSound(arx_status status) {
  Require(status != ARX_AGAIN && static_cast<unsigned>(status) <= ARX_ERROR_ABORTED, "a status is unknown");
  if (status) RequirePlain(arx_last_error());
}

}  // namespace

void fuzz::Sent(size_t set, uint64_t number, std::string_view message) {
  job.blocks.try_emplace({set, number}, message);
}

arx_status fuzz::Receive(size_t set, uint64_t number, std::string &message) {
  const auto own = job.blocks.find({set, number});
  if (own == job.blocks.end()) return ARX_AGAIN;
  message = own->second;
  if (job.skips) return job.skips--, ARX_OK;
  const size_t choice = outside->input.Byte();
  job.skips = choice % 16 * 16;
  if (choice / 16 == 1) return choice % 2 ? ARX_ERROR_REMOTE : ARX_ERROR_ABORTED;
  if (choice >= 128) Damage(outside->input).Apply(message);
  return ARX_OK;
}

arx_node_address arx_fabric_address() { return {job.rank + uint64_t{1}, "box"}; }
arx_status arx_fabric_wait_for_peers(const arx_node_address *, size_t, arx_error *) { return ARX_OK; }
arx_fabric_report arx_fabric_counters() { return {true, 100000}; }
size_t arx_fabric_lanes(arx_lane_report *, size_t) { return 0; }
void arx_fabric_wake() {}

arx_reach arx_fabric_reach(uint64_t node) {
  return {node - 1 < uint64_t(job.world) ? Hops(job.rank, int(node - 1)) : 0, job.tcp};
}

void arx_status_callback_add(arx_status_callback *status_callback) { job.status_callback = status_callback; }
void arx_status_callback_remove(arx_status_callback *) { job.status_callback = nullptr; }
void arx_poller_add(arx_poller *poller) { job.pollers.push_back(poller); }

void arx_poller_remove(arx_poller *poller) {
  job.pollers.erase(std::find(job.pollers.begin(), job.pollers.end(), poller));
}

arx_status arx_device_open(arx_device *, arx_error *) { return ARX_OK; }
arx_status arx_device_wait(const arx_device *, arx_error *) { return ARX_OK; }
void arx_device_close(arx_device *device) { free(device->pinned); }

arx_status arx_device_allocate(arx_device *device, size_t bytes, const arx_counters *, arx_error *) {
  device->pinned = aligned_alloc(ARX_LINE, bytes);
  return ARX_OK;
}

arx_status arx_device_launch(const arx_device *, const arx_launch *, arx_stream, void *, arx_error *error) {
  return arx_fail(error, ARX_ERROR_CUDA, "this target has no kernels");
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz::Outside run(data, size);
  const size_t shape = run.input.Byte(), how = run.input.Byte();
  const int world = 2 + static_cast<int>(shape >= 250 ? shape % 8 : shape % 3);
  job = {static_cast<int>(shape / 4) % world, world, how % 2 != 0, how / 2 % 2 != 0, run.input.Byte()};
  setenv("ARX_ONE_SHOT_KB", how & 4 ? "-1" : "16", 1);
  setenv("ARX_CHUNK_KB", "32", 1);
  setenv("ARX_CODING", how & 4 ? "auto" : "off", 1);
  run.on_sleep = Poll;
  run.shortest_sleep = how & 8 ? 20 * ARX_MS : 0;
  arx_comm *comm;
  RequireSound(arx_comm_create(job.rank, world, Gather, nullptr, &comm));
  if (comm) {
    arx_rank_record record = {};
    job.status_callback->fill(job.status_callback, run.now, &record);
    RequireSound(arx_comm_status(comm));
    RequireSound(arx_comm_destroy(comm));
  }
  fuzz::RequireFlowsClosed();
  return 0;
}
