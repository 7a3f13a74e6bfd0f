/* Each box floods an announcement with its record and its phase. Until DONE, a box enters a phase only when
 * all boxes have reached the one before. A failure ends the meeting from any phase. */
#include "cli/setup/meeting.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/setup/files.h"

enum { REPEAT_MS = 200, POLL_MS = 50, MESSAGES_AT_ONCE = 1024, WHY_BYTES = 384 };
/* A probe is a message padded to fill an MTU. An MTU is too big if its probe has not come in this
 * many rounds. */
enum { PROBE_ROUNDS = 6 };
#define SILENCE_TIMEOUT (3 * ARX_SECOND)  /* a cable that is silent this long leads to no box */
#define CARRIER_TIMEOUT (15 * ARX_SECOND) /* a port that arx brought up has this long to get a carrier */
#define AGREEMENT_TIMEOUT (60 * ARX_SECOND)
#define BARRIER_TIMEOUT (180 * ARX_SECOND) /* added to --wait: another box may still be running netplan */
#define LINGER_TIMEOUT (5 * ARX_SECOND)
#define SLOW_CHECK (5 * ARX_SECOND) /* after this long, tell the user what a check is waiting for */

/* In the order in which a box passes them. So `>= DONE` means ended, and `>= REFUSED` ended with an error. */
typedef enum phase {
  LOOKING, /* the box is looking for the other boxes */
  COUNTED, /* it has heard of all boxes */
  CABLED,  /* it has stopped waiting for silent cables, and for carriers */
  PROBING, /* its ports can take the largest frames, and it notes which sizes come in */
  FINAL,   /* its record is final; each barrier that it then reaches adds one to its phase */
  LAST_BARRIER = FINAL + 3,
  DONE,    /* it stays only to pass announcements on */
  REFUSED, /* the boxes do not match; it stays until its neighbours have heard that */
  FAILED,
} phase;

typedef struct announcement {
  uint64_t process_id;      /* random, to tell a restarted `arx setup` from the earlier one */
  uint64_t meeting_id;      /* the sum of all boxes' process_id, from COUNTED on; 0 before */
  uint32_t sequence, phase; /* `sequence` rises with each change, so that older copies are ignored */
  char why[WHY_BYTES];      /* the error message, if the phase is REFUSED or FAILED */
  setup_record record;
} announcement;

/* Every version of arx must start its messages with this, so that any version can report a mismatch. */
typedef struct greeting {
  char magic[8], version[24], name[SETUP_NAME_BYTES];
} greeting;

typedef struct message {
  greeting from;
  uint64_t process_id, meeting_id, segment; /* the sender's ids, and its port's segment */
  uint32_t agreed;                          /* the sender has every box's final record */
  uint32_t probe_mtu;                       /* if not 0, the message is padded to fill that MTU */
  announcement announcement;                /* the sender's own, or one that it passes on */
} message;
static_assert(sizeof(message) + SETUP_UDP_HEADERS == SETUP_MIN_MTU, "a message crosses the wire");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "messages are little-endian");

/* What one port has heard from one box, directly. */
typedef struct neighbour {
  bool heard;
  uint32_t largest_probe, probe_rounds;
} neighbour;

struct setup_meeting {
  setup_box *box;
  double wait_s;
  const volatile sig_atomic_t *stop;
  greeting greeting;
  union {
    announcement own, boxes[SETUP_MAX_BOXES]; /* `own` is another name for boxes[0] */
  };
  unsigned count;
  bool agreed;     /* this box has every box's final record */
  uint64_t unsent; /* bit i: boxes[i] is due to be broadcast */
  neighbour neighbours[SETUP_MAX_PORTS][SETUP_MAX_BOXES];
  unsigned raised; /* a bit for each port whose MTU was raised for the probes */
  uint64_t started, deadline, quiet_since, repeat_at;
};

static void announce(setup_meeting *m) {
  m->own.sequence++;
  m->unsent |= 1;
}

static void enter(setup_meeting *m, phase next) {
  m->own.phase = next;
  announce(m);
}

static void list_boxes(const setup_meeting *m) {
  char names[SETUP_MAX_BOXES * (SETUP_NAME_BYTES + 2)] = "";
  for (unsigned i = 0; i < m->count; i++)
    arx_append(names, sizeof names, "%s%s", i ? ", " : "", m->boxes[i].record.name);
  arx_say(0, "found so far: %s", names);
  for (const announcement *a = m->boxes; a < m->boxes + m->count; a++)
    for (const setup_port *port = a->record.ports; port < a->record.ports + a->record.port_count; port++)
      if (!port->heard)
        arx_say(0, "%s (on %s) has %s", port->name, a->record.name,
                port->carrier ? "a cable, but no box answers on it" : "no cable");
}

#define FAIL(m, how, ...) fail(m, how, setup_format(__VA_ARGS__).text)
static void fail(setup_meeting *m, phase how, const char *why) {
  if (m->own.phase >= DONE) return;
  if (how == FAILED && m->own.phase == LOOKING) list_boxes(m);
  arx_say(0, "%s", why);
  arx_append(m->own.why, sizeof m->own.why, "%s", why);
  enter(m, how);
}

static const announcement *slowest(const setup_meeting *m) {
  const announcement *last = m->boxes;
  for (const announcement *a = m->boxes; a < m->boxes + m->count; a++)
    if (a->phase < last->phase) last = a;
  return last;
}

static bool is_on_segment(const setup_record *record, uint64_t segment) {
  for (unsigned i = 0; i < record->port_count; i++)
    if (record->ports[i].segment == segment) return true;
  return false;
}

static void broadcast(setup_meeting *m, unsigned port, unsigned box, uint32_t probe_mtu) {
  const message out = {m->greeting, m->own.process_id, m->own.meeting_id, m->own.record.ports[port].segment,
                       m->agreed,   probe_mtu,         m->boxes[box]};
  setup_broadcast(m->box, port, &out, sizeof out, probe_mtu);
}

/* Broadcasts the unsent announcements. Another box's announcement is skipped on any segment that the other
 * box is on, since that box sends it there itself. */
static void send_announcements(setup_meeting *m) {
  const setup_record *own = &m->own.record;
  for (unsigned port = 0; port < own->port_count; port++)
    for (unsigned i = 0; i < m->count; i++)
      if (m->unsent >> i & 1 && !(i && is_on_segment(&m->boxes[i].record, own->ports[port].segment)))
        broadcast(m, port, i, 0);
  m->unsent = 0;
}

/* Sends one round of MTU probes on each port. 4200 and 2200 fit RoCE's packets of 4096 and 2048 bytes. The
 * smallest probe goes last and always passes, so the receiver counts rounds by it. */
static void send_probes(setup_meeting *m) {
  for (unsigned port = 0; port < m->box->record.port_count; port++) {
    const uint32_t mtus[] = {SETUP_MAX_MTU, 8000, 4200, 2200, 1500, m->box->found[port].mtu, SETUP_MIN_MTU};
    for (size_t i = 0; i < sizeof mtus / sizeof *mtus; i++)
      if (mtus[i] <= SETUP_MAX_MTU) broadcast(m, port, 0, mtus[i]);
  }
}

static const char *option_that_differs(const setup_record *a, const setup_record *b) {
  if (a->boxes != b->boxes) return "--boxes";
  if (a->routes != b->routes) return "--routes";
  if (a->mode != b->mode) return a->mode && b->mode ? "--root" : "--apply"; /* mode 0 is SETUP_PRINT */
  return a->pool.address != b->pool.address || a->pool.prefix != b->pool.prefix ? "--subnets" : NULL;
}

static void refuse_extra_box(setup_meeting *m, const char *name) {
  FAIL(m, REFUSED,
       "more than %u boxes run `arx setup` on these cables, %s among them; set --boxes to their total, "
       "or set up one group at a time",
       m->own.record.boxes, name);
}

static void take_announcement(setup_meeting *m, const announcement *news) {
  const char *name = news->record.name, *option = option_that_differs(&m->own.record, &news->record);
  unsigned at = 0;
  while (at < m->count && m->boxes[at].record.id != news->record.id) at++;
  if (news->phase >= REFUSED) fail(m, news->phase, news->why);
  if (option) {
    FAIL(m, REFUSED, "%s and %s differ in %s; give every box the same options, and run one setup at a time",
         m->own.record.name, name, option);
  } else if (at < m->count && m->boxes[at].process_id != news->process_id) {
    FAIL(m, REFUSED,
         "`arx setup` was started twice on %s, or two boxes share a MAC address; start it again on every box",
         name);
  } else if (at == m->own.record.boxes) {
    refuse_extra_box(m, name);
  } else if (at == m->count || (at && news->sequence > m->boxes[at].sequence)) {
    m->unsent |= at == m->count ? UINT64_MAX : UINT64_C(1) << at; /* a newcomer has missed the rest */
    m->count += at == m->count;
    m->boxes[at] = *news;
  }
}

static bool sanitize(announcement *news) {
  setup_record *record = &news->record;
  setup_clean(news->why, sizeof news->why);
  setup_clean(record->name, sizeof record->name);
  for (int i = 0; i < SETUP_MAX_PORTS; i++) setup_clean(record->ports[i].name, IF_NAMESIZE);
  return news->phase <= FAILED && record->port_count <= SETUP_MAX_PORTS;
}

static void note_sender(setup_meeting *m, unsigned port, const message *in) {
  for (unsigned i = 1; i < m->count; i++) {
    neighbour *sender = &m->neighbours[port][i];
    if (m->boxes[i].process_id != in->process_id) continue;
    sender->heard = true;
    sender->probe_rounds += in->probe_mtu == SETUP_MIN_MTU;
    if (in->probe_mtu > sender->largest_probe) sender->largest_probe = in->probe_mtu;
  }
}

static void take_message(setup_meeting *m, unsigned port_number, message *in, size_t length) {
  setup_port *port = &m->own.record.ports[port_number];
  if (length < sizeof in->from || memcmp(in->from.magic, m->greeting.magic, sizeof in->from.magic)) return;
  setup_clean(in->from.version, sizeof in->from.version);
  setup_clean(in->from.name, sizeof in->from.name);
  if (strcmp(in->from.version, m->greeting.version)) {
    if (m->agreed) return;
    FAIL(m, REFUSED, "%s has arx %s, but %s has arx %s; install the same version on every box", in->from.name,
         in->from.version, m->greeting.name, m->greeting.version);
    port->heard |= m->own.phase == REFUSED; /* so that setup_leave does not wait for this neighbour */
    return;
  }
  if (length < sizeof *in || length + SETUP_UDP_HEADERS < in->probe_mtu || !sanitize(&in->announcement))
    return;
  /* Ignore another meeting's messages, since the end of one setup may overlap the start of the next. */
  if ((in->agreed || m->agreed) && in->meeting_id != m->own.meeting_id) return;
  /* A physical port's two interfaces hear each other, so a message may be this box's own. */
  const bool from_other_box = in->process_id != m->own.process_id;
  const bool is_news = in->segment < port->segment || (from_other_box && !port->heard);
  if (is_news && (m->own.phase < FINAL || m->own.phase == REFUSED)) {
    if (in->segment < port->segment) port->segment = in->segment; /* a segment's lowest id wins */
    port->heard |= from_other_box;
    announce(m);
  }
  if (from_other_box) take_announcement(m, &in->announcement);
  note_sender(m, port_number, in);
}

static void follow_carriers(setup_meeting *m, uint64_t now) {
  setup_record *own = &m->own.record;
  for (unsigned port = 0; m->own.phase < FINAL && port < own->port_count; port++) {
    setup_link link;
    setup_read_link(m->box->found[port].index, &link);
    if (link.carrier == own->ports[port].carrier) continue;
    own->ports[port].carrier = link.carrier;
    if (link.carrier) m->quiet_since = now;
    announce(m);
  }
}

/* Sends what is due, then handles incoming messages. Waits briefly for them, unless this box's own
 * announcement was due, since the box may then be ready for its next phase. */
static void exchange(setup_meeting *m) {
  const uint64_t now = arx_now();
  const bool had_news = m->unsent & 1;
  if (now >= m->repeat_at) {
    follow_carriers(m, now);
    if (slowest(m)->phase == PROBING) send_probes(m);
    m->unsent = UINT64_MAX;
    m->repeat_at = now + REPEAT_MS * ARX_MS;
  }
  send_announcements(m);
  if (!had_news) setup_await_message(m->box, POLL_MS);
  for (unsigned port = 0; port < m->own.record.port_count; port++) {
    message in;
    long length;
    for (int i = 0; i < MESSAGES_AT_ONCE && (length = setup_receive(port, &in, sizeof in)) >= 0; i++)
      take_message(m, port, &in, (size_t)length);
  }
}

static void fail_if_stopped_or_late(setup_meeting *m) {
  /* Once at the last barrier it is too late to stop: another box may have passed it, and kept the plan. */
  if (*m->stop && m->own.phase != LAST_BARRIER)
    FAIL(m, FAILED, "`arx setup` was stopped on %s", m->own.record.name);
  if (arx_now() < m->deadline) return;
  if (m->own.phase == LOOKING)
    FAIL(m, FAILED,
         "%s found only %u of %u boxes in %g s; check the cables, and start `arx setup` on every box in "
         "that time (--wait allows longer), with sudo if a firewall guards the ports",
         m->own.record.name, m->count, m->own.record.boxes, m->wait_s);
  else
    FAIL(m, FAILED, "%s stopped answering; start `arx setup` again on every box", slowest(m)->record.name);
}

static bool has_silent_cable(const setup_record *record) {
  for (unsigned i = 0; i < record->port_count; i++)
    if (record->ports[i].carrier && !record->ports[i].heard) return true;
  return false;
}

static bool awaits_cable(const setup_meeting *m, uint64_t now) {
  const setup_record *own = &m->own.record;
  for (unsigned i = 0; i < own->port_count; i++)
    if (!m->box->found[i].up && !own->ports[i].carrier && now < m->started + CARRIER_TIMEOUT) return true;
  return has_silent_cable(own) && now < m->quiet_since + SILENCE_TIMEOUT;
}

/* Raises the MTU for the probes, on each port that has heard another box. Without root this fails, and probes
 * larger than the present MTU are not sent. */
static void raise_mtus(setup_meeting *m) {
  for (unsigned i = 0; i < m->box->record.port_count; i++) {
    const setup_link *link = &m->box->found[i];
    if (m->own.record.ports[i].heard && link->mtu < SETUP_MAX_MTU)
      m->raised |= (unsigned)setup_set_mtu(link->index, SETUP_MAX_MTU) << i;
  }
}

/* Gives each port the largest MTU that arrived from all of its neighbours. False if it needs more probes. */
static bool settle_mtus(setup_meeting *m) {
  setup_record *own = &m->own.record;
  for (unsigned port = 0; port < own->port_count; port++) {
    uint32_t mtu = m->box->found[port].mtu;
    if (m->raised >> port & 1 || mtu > SETUP_MAX_MTU) mtu = SETUP_MAX_MTU;
    for (const neighbour *n = m->neighbours[port]; n < m->neighbours[port] + m->count; n++) {
      if (!n->heard || n->largest_probe >= mtu) continue;
      if (n->probe_rounds < PROBE_ROUNDS) return false;
      mtu = n->largest_probe;
    }
    own->ports[port].mtu = own->ports[port].heard ? (uint16_t)mtu : 0;
  }
  return true;
}

/* Enters the next phase if all boxes are ready. It moves one phase at a time, so that a broadcast follows
 * each. A box that reaches CABLED has therefore sent on every port while all boxes were listening. */
static void advance(setup_meeting *m) {
  const uint64_t now = arx_now();
  if (m->own.phase >= FINAL || m->count < m->own.record.boxes || slowest(m)->phase < m->own.phase) return;
  if (m->own.phase == LOOKING) {
    for (unsigned i = 0; i < m->count; i++) m->own.meeting_id += m->boxes[i].process_id;
    m->quiet_since = now;
    m->deadline = now + AGREEMENT_TIMEOUT;
  }
  for (const announcement *a = m->boxes; a < m->boxes + m->count; a++)
    if (a->meeting_id && a->meeting_id != m->own.meeting_id) refuse_extra_box(m, a->record.name);
  if (m->own.phase == CABLED) raise_mtus(m);
  if (m->own.phase == REFUSED || (m->own.phase == COUNTED && awaits_cable(m, now)) ||
      (m->own.phase == PROBING && !settle_mtus(m)))
    return;
  enter(m, m->own.phase + 1);
}

static int by_id(const void *left, const void *right) {
  const setup_record *a = left, *b = right;
  return (a->id > b->id) - (a->id < b->id);
}

setup_meeting *setup_meet(setup_box *box, double wait_s, const volatile sig_atomic_t *stop,
                          setup_record records[SETUP_MAX_BOXES]) {
  static setup_meeting meeting;
  setup_meeting *m = &meeting;
  *m = (setup_meeting){
      box, wait_s, stop, .greeting = {"arxsetup", ARX_VERSION}, .count = 1, .started = arx_now()};
  m->own.record = box->record;
  memcpy(m->greeting.name, box->record.name, sizeof m->greeting.name);
  m->deadline = m->started + (uint64_t)(wait_s * ARX_SECOND);
  arx_error error;
  if (getrandom(&m->own.process_id, sizeof m->own.process_id, 0) < 0)
    return arx_say(0, "cannot get a random number: %m"), NULL;
  if (setup_open_channels(box, &error)) return arx_say_error(&error), NULL;
  arx_say(0, "waiting up to %g s for %u boxes", wait_s, m->own.record.boxes);
  while (m->own.phase < DONE && slowest(m)->phase < FINAL) {
    exchange(m);
    advance(m);
    fail_if_stopped_or_late(m);
  }
  for (unsigned i = 0; i < box->record.port_count; i++)
    if (m->raised >> i & 1) setup_set_mtu(box->found[i].index, box->found[i].mtu);
  send_announcements(m);
  m->agreed = m->own.phase == FINAL;
  if (!m->agreed) return setup_leave(m), NULL;
  for (unsigned i = 0; i < m->count; i++) records[i] = m->boxes[i].record;
  qsort(records, m->count, sizeof *records, by_id);
  return m;
}

bool setup_abort(setup_meeting *m, const arx_error *error) {
  FAIL(m, FAILED, "on %s, %s", m->box->record.name, error->text);
  return false;
}

bool setup_barrier(setup_meeting *m, setup_check *check, const setup_plan *plan) {
  const uint32_t goal = m->own.phase + 1;
  const uint64_t started = arx_now(), check_until = started + (uint64_t)(m->wait_s * ARX_SECOND);
  m->deadline = check_until + BARRIER_TIMEOUT;
  arx_error error, reported = {0};
  for (uint64_t check_at = 0; m->own.phase < DONE && slowest(m)->phase < goal;) {
    const uint64_t now = arx_now();
    if (m->own.phase < goal && now >= check_at) {
      check_at = now + POLL_MS * ARX_MS;
      if (!check || !check(m->box, plan, &error)) {
        enter(m, goal);
      } else if (now >= check_until) {
        setup_abort(m, &error);
      } else if (now >= started + SLOW_CHECK && strcmp(error.text, reported.text)) {
        reported = error;
        arx_say(0, "still waiting: %s", reported.text);
      }
    }
    exchange(m);
    fail_if_stopped_or_late(m);
  }
  send_announcements(m); /* send now, since the caller may be busy for a while */
  return m->own.phase == goal;
}

/* Whether another box still needs this one: to pass announcements on, or to hear that the boxes differ. */
static bool is_still_needed(const setup_meeting *m) {
  if (m->agreed) return slowest(m)->phase < DONE;
  return m->own.phase == REFUSED && has_silent_cable(&m->own.record) && !*m->stop;
}

void setup_leave(setup_meeting *m) {
  if (m->own.phase < DONE) enter(m, DONE);
  if (m->agreed) m->deadline = arx_now() + LINGER_TIMEOUT;
  while (is_still_needed(m) && arx_now() < m->deadline) exchange(m);
  m->unsent = UINT64_MAX;
  send_announcements(m);
}
