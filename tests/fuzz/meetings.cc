// Fuzzes what `arx setup`, `arx run --boxes` and `arx bench` read from other boxes, and what they work out
// from it.
//
// The other boxes say what a true one would, with the input's damage. Nothing may crash or hang, put a
// control character into a message, or give two boxes one rank.
#include <cerrno>
#include <cstring>
#include <memory>
#include <set>

#include "base/clock.h"
#include "tests/fuzz/inside.h"
#include "tests/fuzz/outside.h"
#include "topology/cabling.h"
#include "transport/datagram.h"

extern "C" {
#include "cli/job/meeting.h"
#include "cli/setup/config.h"
#include "cli/setup/meeting.h"
}

namespace {

using fuzz::Damage, fuzz::Damaged, fuzz::Input, fuzz::Require, fuzz::RequirePlain;

Input *input;

// ---- arx setup ----

constexpr uint64_t kRun = 0x7272727272727200, kId = 0x6969696969696900;
std::vector<uint64_t> own_notice[SETUP_MAX_PORTS];  // the last that each port sent
volatile sig_atomic_t stop;

// Another box, in the same phase as this one.
std::string Echo(std::vector<uint64_t> words, size_t box) {
  for (uint64_t &word : words)
    if (word == kRun || word == kId) word += box;
  return {reinterpret_cast<const char *>(words.data()), words.size() * sizeof words[0]};
}

void PrintPlan(const setup_plan &plan) {
  const auto file = std::make_unique<setup_file>();
  setup_print_netplan(&plan, file.get());
  std::string text = file->text;
  std::replace(text.begin(), text.end(), '\n', ' ');
  RequirePlain(text);
}

void FuzzSetup() {
  const size_t shape = input->Byte();
  setup_box box = {{kId, "box0"}};
  setup_record &own = box.record;
  own.boxes = 2 + shape % 3;
  own.routes = shape / 4 % 2;
  own.port_count = 1 + shape / 8 % 4;
  if (shape & 32) own.pool = {0x0a500000, 23};
  for (uint32_t i = 0; i < own.port_count; i++) {
    own.ports[i] = {"port", 100 + (shape & 64 ? i / 2 : i), {}, static_cast<uint8_t>(i % 2)};
    box.found[i].up = true;
    box.found[i].mtu = SETUP_MAX_MTU;
  }
  for (auto &notice : own_notice) notice.clear();
  stop = 0;
  const auto plan = std::make_unique<setup_plan>();
  arx_error error = {};
  setup_meeting *meeting = setup_meet(&box, 3600, &stop, plan->boxes);
  if (!meeting) return;
  if (!setup_make_plan(plan.get(), &own, &error)) PrintPlan(*plan);
  setup_barrier(meeting, nullptr, nullptr);
  setup_leave(meeting);
  RequirePlain(error.text);
}

// ---- arx run --boxes ----

constexpr uint32_t kAddress = 0x0100000a;
job_start start;
arx_cabling cabling;
job_membership &group = start.group;

void GatherStates(int boxes, int count) {
  group.count = 0;
  cabling.box_count = count;
  for (int i = 0; i < count; i++) {
    job_state state = {{"", 1, 0, 29500, static_cast<int16_t>(boxes), JOB_NONE}, 0, {{kAddress}}, 1, 1};
    state.chosen = input->Byte() < 200 ? 0 : JOB_NONE;
    if (i != 1) {  // which is this box
      Damaged(*input, state).copy(reinterpret_cast<char *>(&state), sizeof state);
      if (!job_state_parse(&state)) continue;
    }
    RequirePlain(state.why);
    cabling.boxes[i] = {static_cast<uint64_t>(i), {'b', static_cast<char>('0' + i)}};
    group.members[group.count++] = {static_cast<uint64_t>(i), cabling.boxes[i], state};
  }
}

void CheckRanks() {
  int ranks[JOB_MAX_BOXES];
  job_membership_rank(&group, &cabling, ranks);
  const std::set<int> all(ranks, ranks + group.count);
  Require(
      static_cast<int>(all.size()) == group.count && *all.rbegin() == group.count - 1 && !ranks[group.head],
      "the ranks are not 0 to N-1, from the head");
}

void FuzzJob() {
  const size_t shape = input->Byte();
  const int boxes = 2 + static_cast<int>(shape % 3);
  start = {.interfaces = {1, {{"lan0", {kAddress}}}}};
  GatherStates(boxes, boxes + (shape >= 240));
  arx_error error = {};
  if (job_membership_check(&group, 1, &error) || !group.id) return RequirePlain(error.text);
  for (int i = 0; i < boxes; i++) group.members[i].state.membership ^= group.id;
  CheckRanks();
  job_start_reset(&start);
  for (job_plan plan; !input->empty();) {
    if (!job_start_advance(&start, &cabling, &plan)) continue;
    Require(plan.rank < boxes && !plan.rank == (plan.star.self == plan.star.head),
            "the plan has a false rank");
    return fuzz_read_boxes(&plan);
  }
  job_start_explain(&start, &error);
  RequirePlain(error.text);
}

// ---- arx bench ----

void FuzzTeam(int rank) {
  start.star = cluster_star_new(3, rank, 0, 0);
  fuzz_join_team(rank, 3);
}

// What comes over a star: a greeting, the benchmark's or the launcher's welcome, or a supervisor's note.
ssize_t ReadStar(void *data, size_t capacity) {
  const size_t choice = input->Byte();
  errno = choice & 4 ? ETIMEDOUT : EAGAIN;
  if (choice % 4 < 2) return -static_cast<ssize_t>(choice % 4);
  cluster_greeting greeting = cluster_star_greeting(&start.star, start.star.self, choice & 4);
  greeting.from = choice / 8 % 4;
  const char refusal[ARX_ERROR_BYTES] = "";
  const int32_t welcome[JOB_MAX_BOXES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const uint8_t note[8 + ARX_ERROR_BYTES] = {static_cast<uint8_t>(choice / 25),
                                             static_cast<uint8_t>(greeting.from), 0, 0,
                                             static_cast<uint8_t>(greeting.joins)};
  const std::string bytes = capacity == sizeof greeting  ? Damaged(*input, greeting)
                            : capacity == sizeof refusal ? Damaged(*input, refusal)
                            : capacity == sizeof welcome ? Damaged(*input, welcome)
                                                         : Damaged(*input, note);
  return static_cast<ssize_t>(bytes.copy(static_cast<char *>(data), capacity));
}

}  // namespace

extern "C" {

ssize_t __wrap_getrandom(void *bytes, size_t, unsigned) {
  return memcpy(bytes, &kRun, sizeof kRun), sizeof kRun;
}
bool __wrap_setup_read_link(unsigned, setup_link *link) { return *link = {}, true; }
int __wrap_socket(int, int, int) { return fuzz::kNoSocket; }
int __wrap_connect(int, const sockaddr *, socklen_t) { return 0; }
ssize_t __wrap_send(int, const void *, size_t bytes, int) { return static_cast<ssize_t>(bytes); }
ssize_t __wrap_recv(int, void *data, size_t capacity, int) { return ReadStar(data, capacity); }
int __wrap_accept4(int, sockaddr *, socklen_t *, int) {
  arx_sleep(ARX_SECOND);
  errno = EAGAIN;
  return input->Byte() % 2 ? fuzz::kNoSocket : -1;
}
int __wrap_getsockname(int, sockaddr *address, socklen_t *) {
  reinterpret_cast<sockaddr_in *>(address)->sin_addr.s_addr = kAddress;
  return 0;
}

arx_status setup_open_channels(const setup_box *, arx_error *) { return ARX_OK; }
void setup_await_message(const setup_box *, int milliseconds) {
  arx_sleep(milliseconds * ARX_MS);
  stop = input->empty();
}

void setup_broadcast(const setup_box *, unsigned port, const void *bytes, size_t length, size_t) {
  std::vector<uint64_t> words(length / sizeof(uint64_t));
  memcpy(words.data(), bytes, length);
  if (std::count(words.begin(), words.end(), kId)) own_notice[port] = words;
}

long setup_receive(unsigned port, void *bytes, size_t capacity) {
  const size_t choice = input->Byte();
  if (choice % 2 == 0 || own_notice[port].empty()) return -1;
  std::string message = Echo(own_notice[port], choice / 2 % 4);
  if (choice >= 128) Damage(*input).Apply(message);
  message.copy(static_cast<char *>(bytes), capacity);
  return choice < 64 ? long{SETUP_MAX_MTU} : static_cast<long>(message.size());  // probes are padded
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz::Outside run(data, size);
  input = &run.input;
  const size_t choice = input->Byte();
  if (choice >= 224) return FuzzTeam(static_cast<int>(choice % 2)), 0;
  choice % 2 ? FuzzSetup() : FuzzJob();
  return 0;
}
}
