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

extern "C" {
#include "cli/job/links.h"
#include "cli/setup/channels.h"
#include "cli/setup/meeting.h"
#include "cli/setup/print.h"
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
  char *text = nullptr;
  size_t bytes = 0;
  FILE *file = open_memstream(&text, &bytes);
  setup_print_netplan(&plan, file);
  fclose(file);
  std::replace(text, text + bytes, '\n', ' ');
  RequirePlain({text, bytes});
  free(text);
}

void FuzzSetup() {
  const size_t shape = input->Byte();
  setup_box box = {{kId, "box0"}};
  setup_record &own = box.record;
  own.boxes = 2 + shape % 3;
  own.routes = shape / 4 % 2;
  own.port_count = 1 + shape / 8 % 4;
  if (shape & 32) setup_parse_pool("10.80.0.0/23", &own.pool);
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
job_roster roster;

void GatherCards(int boxes, int count) {
  roster.count = 0;
  for (int i = 0; i < count; i++) {
    job_card card = {ARX_VERSION, "box0", "", 1, 0, {{kAddress}}, 1, static_cast<uint8_t>(boxes), 1};
    card.name[3] = static_cast<char>('0' + i);
    card.chosen_plus_one = input->Byte() < 200;
    if (i != 1) {  // which is this box
      const std::string bytes = Damaged(*input, card);
      if (!job_card_parse(bytes.data(), bytes.size(), &card)) continue;
    }
    RequirePlain(card.why);
    roster.members[roster.count++] = {static_cast<uint64_t>(i), static_cast<uint64_t>(i), card};
  }
}

void CheckRanks(const arx_cabling &cabling) {
  int ranks[JOB_MAX_BOXES];
  job_roster_rank(&roster, &cabling, ranks);
  const std::set<int> all(ranks, ranks + roster.count);
  Require(static_cast<int>(all.size()) == roster.count && *all.rbegin() == roster.count - 1 &&
              !ranks[roster.head],
          "the ranks are not 0 to N-1, from the head");
}

void FuzzJob() {
  static arx_cabling cabling;
  const size_t shape = input->Byte();
  const int boxes = 2 + static_cast<int>(shape % 3);
  GatherCards(boxes, boxes + (shape >= 240));
  arx_error error = {};
  if (job_roster_check(&roster, 1, boxes, &error) || !roster.number) return RequirePlain(error.text);
  cabling.box_count = boxes;
  for (int i = 0; i < boxes; i++) {
    cabling.boxes[i].id = i;
    roster.members[i].card.roster ^= roster.number;
  }
  CheckRanks(cabling);
  job_links links;
  job_plan plan;
  Require(!job_links_open(&links, &roster, &error), "the launcher's links did not open");
  for (uint64_t now = 0; !input->empty(); now += 1'000'000'000) {
    if (job_links_work(&links, now, &plan) || (roster.self == roster.head && links.chosen != JOB_NONE &&
                                               job_links_start(&links, &cabling, 1, &plan))) {
      Require(plan.rank < boxes && !plan.rank == (plan.self == plan.head), "the plan has a false rank");
      return fuzz_hear_boxes(&plan);
    }
  }
  job_links_explain(&links, &error);
  RequirePlain(error.text);
}

// ---- arx bench ----

// What a rank says to rank 0, and what it is told.
ssize_t HearTeam(void *data, size_t capacity) {
  const size_t choice = input->Byte();
  const struct {
    char magic[8];
    uint64_t key;
    int32_t rank, world;
  } hello = {{'a', 'r', 'x', 'b', 'e', 'n', 'c', 'h'}, 0, int32_t(choice % 4), 3};
  const char verdict[ARX_ERROR_BYTES] = "";
  if (!choice) return 0;
  const std::string bytes = capacity > sizeof hello ? Damaged(*input, verdict) : Damaged(*input, hello);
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
ssize_t __wrap_recv(int, void *data, size_t capacity, int) { return HearTeam(data, capacity); }
int __wrap_accept4(int, sockaddr *, socklen_t *, int) {
  arx_sleep(ARX_SECOND);
  return input->Byte() % 2 ? fuzz::kNoSocket : -1;
}
int __wrap_getsockname(int, sockaddr *address, socklen_t *) {
  reinterpret_cast<sockaddr_in *>(address)->sin_addr.s_addr = kAddress;
  return 0;
}

arx_status setup_open_channels(setup_channels *, const setup_box *, arx_error *) { return ARX_OK; }
void setup_close_channels(setup_channels *) {}
void setup_await_message(setup_channels *, int milliseconds) {
  arx_sleep(milliseconds * ARX_MS);
  stop = input->empty();
}

void setup_broadcast(const setup_channels *, unsigned port, const void *bytes, size_t length, size_t) {
  std::vector<uint64_t> words(length / sizeof(uint64_t));
  memcpy(words.data(), bytes, length);
  if (std::count(words.begin(), words.end(), kId)) own_notice[port] = words;
}

long setup_receive(const setup_channels *, unsigned port, void *bytes, size_t capacity) {
  const size_t choice = input->Byte();
  if (choice % 2 == 0 || own_notice[port].empty()) return -1;
  std::string message = Echo(own_notice[port], choice / 2 % 4);
  if (choice >= 128) Damage(*input).Apply(message);
  message.copy(static_cast<char *>(bytes), capacity);
  return choice < 64 ? long{SETUP_MAX_MTU} : static_cast<long>(message.size());  // probes are padded
}

arx_status job_interfaces_list(job_interfaces *interfaces, arx_error *) {
  *interfaces = {1, {{"lan0", {kAddress}}}};
  return ARX_OK;
}

int job_listen(int) { return 1; }
int job_dial(in_addr, int) { return 1; }
void job_hang_up(int *fd) { *fd = -1; }
void job_limit_silence(int, int) {}
job_outcome job_note_send(int, const job_note *) { return static_cast<job_outcome>(input->Byte() % 3); }

job_outcome job_note_receive(int, job_note *note) {
  const size_t choice = input->Byte();
  errno = choice & 4 ? ETIMEDOUT : 0;
  if (choice % 4 < 2) return choice % 4 ? JOB_BROKEN : JOB_PENDING;
  *note = {roster.number,
           static_cast<uint16_t>(choice / 4 % 4),
           1,
           static_cast<uint8_t>(choice / 16 % 4),
           static_cast<uint8_t>(roster.self),
           0,
           1};
  if (choice >= 128) Damaged(*input, *note).copy(reinterpret_cast<char *>(note), sizeof *note);
  return JOB_DONE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz::Outside run(data, size);
  input = &run.input;
  const size_t choice = input->Byte();
  if (choice >= 224) return fuzz_join_team(static_cast<int>(choice % 2), 3), 0;
  choice % 2 ? FuzzSetup() : FuzzJob();
  return 0;
}
}
