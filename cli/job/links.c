#include "cli/job/links.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/clock.h"

#define DIAL_EVERY (100 * ARX_MS)
/* For a better interface than one that works; TCP tries again after 1 s. */
#define PATIENCE (2 * ARX_SECOND)

static void fill(int *sockets, size_t count) {
  while (count--) sockets[count] = -1;
}

arx_status job_links_open(job_links *links, const job_roster *roster, arx_error *error) {
  long base;
  *links = (job_links){roster, .listener = -1, .chosen = JOB_NONE};
  fill(links->callers, JOB_MAX_CALLERS);
  fill(links->sockets, JOB_MAX_BOXES);
  for (int box = 0; box < JOB_MAX_BOXES; box++) fill(links->probes[box], JOB_MAX_INTERFACES);
  if (job_interfaces_list(&links->interfaces, error) || arx_setting_number(ARX_SET_PORT, &base, error))
    return error->status;
  const int first = (int)base + JOB_FIRST_PORT, last = first + JOB_PORTS - 1;
  if (last > UINT16_MAX)
    return arx_fail(error, ARX_ERROR_USAGE, "--boxes needs the ports up to %d; lower ARX_PORT", last);
  for (links->port = first; links->port <= last; links->port++)
    if ((links->listener = job_listen(links->port)) >= 0) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "cannot listen on any TCP port from %d to %d (%m); set another ARX_PORT on every box",
                  first, last);
}

void job_links_reset(job_links *links) {
  for (int box = 0; box < JOB_MAX_BOXES; box++) {
    job_hang_up(&links->sockets[box]);
    for (int i = 0; i < JOB_MAX_INTERFACES; i++) job_hang_up(&links->probes[box][i]);
  }
  memset(links->called, 0, sizeof links->called);
  links->dial_at = links->choose_at = 0;
  links->chosen = JOB_NONE;
  links->joined = false;
}

static job_note note_to(const job_roster *roster, int box, job_note_kind kind) {
  return (job_note){roster->number, kind, .from = (uint8_t)roster->self, (uint8_t)box};
}

static bool is_for_this_box(const job_roster *roster, const job_note *note) {
  return note->roster == roster->number && note->to == roster->self && note->from < roster->count &&
         note->from != roster->self;
}

static bool has_chosen(const job_roster *roster, int box) {
  const job_card *card = &roster->members[box].card;
  return card->roster == roster->number && card->chosen_plus_one;
}

/* ---- Proving an interface ---- */

static void probe(job_links *links, int box, bool may_dial) {
  const job_roster *roster = links->roster;
  const job_card *card = &roster->members[box].card;
  const job_note note = note_to(roster, box, JOB_NOTE_PROBE);
  if (box == roster->self || card->roster != roster->number || card->chosen_plus_one) return;
  for (int i = 0; i < card->address_count; i++) {
    int *fd = &links->probes[box][i];
    if (*fd < 0 && may_dial) *fd = job_dial(card->addresses[i], card->port);
    if (*fd >= 0 && job_note_send(*fd, &note) != JOB_PENDING) job_hang_up(fd);
  }
}

static void hear_caller(job_links *links, int *fd) {
  const job_roster *roster = links->roster;
  struct sockaddr_in own = {0};
  job_note note;
  const job_outcome outcome = job_note_receive(*fd, &note);
  if (outcome == JOB_PENDING) return;
  if (outcome == JOB_DONE && is_for_this_box(roster, &note)) {
    getsockname(*fd, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    for (int i = 0; i < links->interfaces.count; i++)
      links->called[i][note.from] |= links->interfaces.list[i].address.s_addr == own.sin_addr.s_addr;
    if (note.kind == JOB_NOTE_JOIN && roster->self == roster->head) {
      job_hang_up(&links->sockets[note.from]);
      links->sockets[note.from] = *fd;
      *fd = -1;
    }
  }
  job_hang_up(fd);
}

/* The oldest caller makes room, so silent ones keep nobody out. */
static void answer(job_links *links) {
  for (int i = 0; i < JOB_MAX_CALLERS; i++) {
    const int fd = accept4(links->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) break;
    job_hang_up(&links->callers[links->next_caller]);
    links->callers[links->next_caller] = fd;
    links->next_caller = (links->next_caller + 1) % JOB_MAX_CALLERS;
  }
  for (int i = 0; i < JOB_MAX_CALLERS; i++)
    if (links->callers[i] >= 0) hear_caller(links, &links->callers[i]);
}

static bool all_have_called(const job_links *links, int interface) {
  for (int box = 0; box < links->roster->count; box++)
    if (box != links->roster->self && !links->called[interface][box]) return false;
  return true;
}

static void choose(job_links *links, uint64_t now) {
  for (int i = 0; links->chosen == JOB_NONE && i < links->interfaces.count; i++) {
    if (!all_have_called(links, i)) continue;
    if (!links->choose_at) links->choose_at = now + PATIENCE;
    if (i == 0 || now >= links->choose_at) links->chosen = i;
  }
}

/* ---- Starting ---- */

static struct in_addr address_of(const job_roster *roster, int box) {
  const job_card *card = &roster->members[box].card;
  return card->addresses[card->chosen_plus_one - 1];
}

static void make_plan(const job_links *links, int rank, int port, job_plan *plan) {
  const job_roster *roster = links->roster;
  *plan = (job_plan){roster->count,
                     roster->self,
                     roster->head,
                     .rank = rank,
                     links->interfaces.list[links->chosen],
                     address_of(roster, roster->head),
                     port};
  for (int box = 0; box < roster->count; box++)
    memcpy(plan->names[box], roster->members[box].card.name, sizeof plan->names[box]);
  memcpy(plan->sockets, links->sockets, sizeof plan->sockets);
}

static int first_undecided(const job_roster *roster) {
  for (int box = 0; box < roster->count; box++)
    if (!has_chosen(roster, box)) return box;
  return JOB_NONE;
}

static bool join(job_links *links, bool may_dial, job_plan *plan) {
  const job_roster *roster = links->roster;
  int *fd = &links->sockets[roster->head];
  job_note note = note_to(roster, roster->head, JOB_NOTE_JOIN);
  if (*fd < 0 && may_dial)
    *fd = job_dial(address_of(roster, roster->head), roster->members[roster->head].card.port);
  if (*fd < 0) return false;
  const job_outcome outcome = links->joined ? job_note_receive(*fd, &note) : job_note_send(*fd, &note);
  if (outcome == JOB_PENDING) return false;
  if (outcome == JOB_DONE && note.kind == JOB_NOTE_START && is_for_this_box(roster, &note) && note.rank &&
      note.rank < roster->count && note.number) {
    make_plan(links, note.rank, note.number, plan);
    return true;
  }
  links->joined = outcome == JOB_DONE && !links->joined;
  if (!links->joined) job_hang_up(fd);
  return false;
}

bool job_links_work(job_links *links, uint64_t now, job_plan *plan) {
  const job_roster *roster = links->roster;
  const bool may_dial = now >= links->dial_at;
  if (may_dial) links->dial_at = now + DIAL_EVERY;
  for (int box = 0; box < roster->count; box++) probe(links, box, may_dial);
  answer(links);
  choose(links, now);
  return roster->self != roster->head && links->chosen != JOB_NONE && first_undecided(roster) == JOB_NONE &&
         join(links, may_dial, plan);
}

static int first_absent(const job_links *links) {
  for (int box = 0; box < links->roster->count; box++)
    if (box != links->roster->self && links->sockets[box] < 0) return box;
  return JOB_NONE;
}

bool job_links_start(job_links *links, const arx_cabling *cabling, int port, job_plan *plan) {
  const job_roster *roster = links->roster;
  int ranks[JOB_MAX_BOXES];
  job_note note;
  for (int box = 0; box < roster->count; box++) /* one that has joined says no more, unless it leaves */
    if (links->sockets[box] >= 0 && job_note_receive(links->sockets[box], &note) != JOB_PENDING)
      job_hang_up(&links->sockets[box]);
  if (first_undecided(roster) != JOB_NONE || first_absent(links) != JOB_NONE) return false;
  job_roster_rank(roster, cabling, ranks);
  for (int box = 0; box < roster->count; box++) {
    note = note_to(roster, box, JOB_NOTE_START);
    note.rank = (uint8_t)ranks[box];
    note.number = (uint16_t)port;
    if (box != roster->self) job_note_send(links->sockets[box], &note); /* the keeper sees a broken one */
  }
  make_plan(links, 0, port, plan);
  return true;
}

static void list_failures(const job_links *links, char *text, size_t capacity) {
  const job_roster *roster = links->roster;
  for (int i = 0; i < links->interfaces.count; i++) {
    const job_interface *interface = &links->interfaces.list[i];
    char address[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &interface->address, address, sizeof address);
    arx_append(text, capacity, "%s%s (%s) is not reached by", i ? "; " : "", interface->name, address);
    for (int box = 0, count = 0; box < roster->count; box++)
      if (box != roster->self && !links->called[i][box])
        arx_append(text, capacity, "%s %s", count++ ? "," : "", roster->members[box].card.name);
  }
}

arx_status job_links_explain(const job_links *links, arx_error *error) {
  const job_roster *roster = links->roster;
  const char *own = roster->members[roster->self].card.name;
  if (links->chosen == JOB_NONE) {
    char failures[ARX_ERROR_BYTES] = "",
         fix[128] = "Put all boxes on one LAN or run `arx setup --apply --routes`";
    list_failures(links, failures, sizeof failures);
    if (links->interfaces.named_by)
      arx_append(fix, sizeof fix, ", correct or unset %s", links->interfaces.named_by);
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "%s has no interface on which all boxes reach it. %s, and let TCP through the firewall there; "
        "arx tried port %d. %s",
        own, fix, links->port, failures);
  }
  int late = first_undecided(roster);
  if (late == JOB_NONE) late = roster->self == roster->head ? first_absent(links) : roster->head;
  return arx_fail(error, ARX_ERROR_SYSTEM, "all boxes came, but %s did not get ready; see its log",
                  late == JOB_NONE ? own : roster->members[late].card.name);
}
