/* Each box floods a notice with its record and its phase. It enters a phase only when all have reached
 * the one before. */
#include "cli/setup/meeting.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/setup/channels.h"

enum { REPEAT_MS = 200, MESSAGES_AT_ONCE = 1024, WHY_BYTES = 384 };
#define SILENCE (3 * ARX_SECOND)   /* after which a cable is taken to lead to no box */
#define TRAINING (15 * ARX_SECOND) /* after which a port that was just set up is taken to have no cable */
#define AGREEMENT (60 * ARX_SECOND)
#define FAREWELL (5 * ARX_SECOND)

typedef enum phase {
  LOOKING, /* for the other boxes */
  COUNTED, /* it knows all of them */
  SETTLED, /* it waits for no cable */
  FINAL,   /* its record will not change */
  DONE,    /* it has all final records, and stays only to pass them on */
  REFUSED, /* the boxes do not match; it stays until its neighbours have come to hear that */
  GONE,
} phase;

typedef struct notice {
  uint64_t run;     /* random, for each process */
  uint64_t company; /* the sum of all runs, from COUNTED on */
  uint32_t sequence, phase;
  char why[WHY_BYTES]; /* from REFUSED on */
  setup_record record;
} notice;

/* Every version of arx must begin with this, to be named by the others. */
typedef struct greeting {
  char magic[8], version[24], name[SETUP_NAME_BYTES];
} greeting;

typedef struct message {
  greeting from;
  uint64_t run, company, wire; /* the sender's */
  uint64_t phase;
  notice notice; /* its own, or one that it passes on */
} message;
static_assert(sizeof(message) == 1320, "a message crosses the wire, and must fit an MTU of 1500");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "messages are little-endian");

typedef struct meeting {
  const setup_box *box;
  setup_channels channels;
  greeting greeting;
  notice notices[SETUP_MAX_BOXES]; /* this box's first */
  unsigned count;
  uint64_t unsent; /* a bit for each notice */
  uint64_t started, deadline, quiet_since;
} meeting;

static void changed(meeting *m) {
  m->notices[0].sequence++;
  m->unsent |= 1;
}

static void enter(meeting *m, phase next) {
  m->notices[0].phase = next;
  changed(m);
}

static void list_company(const meeting *m) {
  char names[SETUP_MAX_BOXES * (SETUP_NAME_BYTES + 2)] = "";
  for (unsigned i = 0; i < m->count; i++)
    arx_append(names, sizeof names, "%s%s", i ? ", " : "", m->notices[i].record.name);
  arx_say(0, "found so far: %s", names);
  for (const notice *n = m->notices; n < m->notices + m->count; n++)
    for (const setup_port *port = n->record.ports; port < n->record.ports + n->record.port_count; port++)
      if (!port->heard)
        arx_say(0, "%s of %s has %s", port->name, n->record.name,
                port->carrier ? "a cable, but no box answers on it" : "no cable");
}

static ARX_PRINTF(3) void fail(meeting *m, phase how, const char *format, ...) {
  notice *own = m->notices;
  if (own->phase >= DONE) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(own->why, sizeof own->why, format, arguments);
  va_end(arguments);
  if (how == GONE && own->phase == LOOKING) list_company(m);
  arx_say(0, "%s", own->why);
  enter(m, how);
}

static bool is_on_wire(const setup_record *record, uint64_t wire) {
  for (unsigned i = 0; i < record->port_count; i++)
    if (record->ports[i].wire == wire) return true;
  return false;
}

static void send_notices(meeting *m) {
  const notice *own = m->notices;
  for (unsigned port = 0; port < own->record.port_count; port++) {
    const uint64_t wire = own->record.ports[port].wire;
    for (unsigned i = 0; i < m->count; i++) {
      if (!(m->unsent >> i & 1) || (i && is_on_wire(&m->notices[i].record, wire))) continue;
      const message out = {m->greeting, own->run, own->company, wire, own->phase, m->notices[i]};
      setup_broadcast(&m->channels, port, &out, sizeof out);
    }
  }
  m->unsent = 0;
}

static const char *option_that_differs(const setup_record *a, const setup_record *b) {
  if (a->boxes != b->boxes) return "--boxes";
  if (a->routes != b->routes) return "--routes";
  return a->pool.address != b->pool.address || a->pool.prefix != b->pool.prefix ? "--subnets" : NULL;
}

static void refuse_crowd(meeting *m, const char *name) {
  fail(m, REFUSED,
       "more than %u boxes run `arx setup` on these cables, %s among them; give --boxes the number of all, "
       "or set up one group at a time",
       m->notices[0].record.boxes, name);
}

static void take_notice(meeting *m, const notice *news) {
  const notice *own = m->notices;
  const char *name = news->record.name, *option = option_that_differs(&own->record, &news->record);
  unsigned at = 0;
  while (at < m->count && m->notices[at].record.id != news->record.id) at++;
  if (news->phase >= REFUSED) {
    fail(m, news->phase, "%s", news->why);
  } else if (option) {
    fail(m, REFUSED, "%s and %s differ in %s; give every box the same line, and run one setup at a time",
         own->record.name, name, option);
  } else if (at < m->count && m->notices[at].run != news->run) {
    fail(m, REFUSED,
         "`arx setup` was started twice on %s, or two boxes share a MAC address; start it anew on all", name);
  } else if (at == own->record.boxes) {
    refuse_crowd(m, name);
  } else if (at == m->count || (at && news->sequence > m->notices[at].sequence)) {
    m->unsent |= at == m->count ? UINT64_MAX : UINT64_C(1) << at; /* a newcomer has missed the rest */
    m->count += at == m->count;
    m->notices[at] = *news;
  }
}

static bool make_safe(notice *news) {
  setup_record *record = &news->record;
  setup_clean(news->why, sizeof news->why);
  setup_clean(record->name, sizeof record->name);
  for (int i = 0; i < SETUP_MAX_PORTS; i++) setup_clean(record->ports[i].name, IF_NAMESIZE);
  return news->phase <= GONE && record->port_count <= SETUP_MAX_PORTS;
}

static void take_message(meeting *m, setup_port *port, message *in, size_t length) {
  const notice *own = m->notices;
  if (length < sizeof in->from || memcmp(in->from.magic, m->greeting.magic, sizeof in->from.magic)) return;
  setup_clean(in->from.version, sizeof in->from.version);
  setup_clean(in->from.name, sizeof in->from.name);
  if (strcmp(in->from.version, m->greeting.version)) {
    fail(m, REFUSED, "%s has arx %s, but %s has arx %s; install the same version on every box", in->from.name,
         in->from.version, m->greeting.name, m->greeting.version);
    port->heard |= own->phase == REFUSED;
    return;
  }
  if (length != sizeof *in || !make_safe(&in->notice)) return;
  /* The end of one setup may overlap the start of the next. */
  if ((in->phase == DONE || own->phase == DONE) && in->company != own->company) return;
  const bool foreign = in->run != own->run;
  if ((own->phase < FINAL || own->phase == REFUSED) && (in->wire < port->wire || foreign > port->heard)) {
    if (in->wire < port->wire) port->wire = in->wire;
    port->heard |= foreign;
    changed(m);
  }
  if (foreign) take_notice(m, &in->notice);
}

static void listen_to_ports(meeting *m) {
  setup_record *own = &m->notices[0].record;
  for (unsigned port = 0; port < own->port_count; port++) {
    message in;
    long length;
    for (int i = 0; i < MESSAGES_AT_ONCE && (length = setup_receive(&m->channels, port, &in, sizeof in)) >= 0;
         i++)
      take_message(m, &own->ports[port], &in, (size_t)length);
  }
}

static void follow_carriers(meeting *m, uint64_t now) {
  setup_record *own = &m->notices[0].record;
  for (unsigned port = 0; m->notices[0].phase < FINAL && port < own->port_count; port++) {
    setup_link link;
    setup_read_link(m->box->found[port].index, &link);
    if (link.carrier == own->ports[port].carrier) continue;
    own->ports[port].carrier = link.carrier;
    if (link.carrier) m->quiet_since = now;
    changed(m);
  }
}

static bool has_silent_cable(const setup_record *record) {
  for (unsigned i = 0; i < record->port_count; i++)
    if (record->ports[i].carrier && !record->ports[i].heard) return true;
  return false;
}

static bool awaits_cable(const meeting *m, uint64_t now) {
  const setup_record *own = &m->notices[0].record;
  for (unsigned i = 0; i < own->port_count; i++)
    if (!m->box->found[i].up && !own->ports[i].carrier && now < m->started + TRAINING) return true;
  return has_silent_cable(own) && now < m->quiet_since + SILENCE;
}

static const notice *slowest(const meeting *m) {
  const notice *last = m->notices;
  for (const notice *n = m->notices; n < m->notices + m->count; n++)
    if (n->phase < last->phase) last = n;
  return last;
}

/* One phase at a time, with a broadcast between: so by SETTLED, a box has spoken on every port to boxes
 * that were all listening. */
static void advance(meeting *m, uint64_t now) {
  notice *own = m->notices;
  if (own->phase >= DONE || m->count < own->record.boxes || slowest(m)->phase < own->phase) return;
  if (own->phase == COUNTED && awaits_cable(m, now)) return;
  if (own->phase == LOOKING) {
    for (unsigned i = 0; i < m->count; i++) own->company += m->notices[i].run;
    m->quiet_since = now;
    m->deadline = now + AGREEMENT;
  }
  for (const notice *n = m->notices; n < m->notices + m->count; n++)
    if (n->company && n->company != own->company) refuse_crowd(m, n->record.name);
  if (own->phase == REFUSED) return;
  if (own->phase == FINAL) m->deadline = now + FAREWELL;
  enter(m, own->phase + 1);
}

static void give_up(meeting *m, double wait_s) {
  const notice *own = m->notices;
  if (own->phase == LOOKING)
    fail(m, GONE,
         "only %u of %u boxes answered %s in %g s; check the cables, and start `arx setup` on every box in "
         "that "
         "time (--wait allows longer), with sudo if a firewall guards the ports",
         m->count, own->record.boxes, own->record.name, wait_s);
  else
    fail(m, GONE, "%s stopped answering; start `arx setup` again on every box", slowest(m)->record.name);
}

static bool is_over(const meeting *m) {
  const notice *own = m->notices;
  if (own->phase == REFUSED) return !has_silent_cable(&own->record);
  return own->phase == GONE || slowest(m)->phase == DONE;
}

static void hold(meeting *m, double wait_s, const volatile sig_atomic_t *stop) {
  const notice *own = m->notices;
  for (uint64_t repeat_at = 0;;) {
    const uint64_t now = arx_now();
    const uint32_t before = own->phase;
    listen_to_ports(m);
    if (now >= repeat_at) {
      follow_carriers(m, now);
      m->unsent = UINT64_MAX;
      repeat_at = now + REPEAT_MS * ARX_MS;
    }
    advance(m, now);
    if (*stop) fail(m, GONE, "`arx setup` was stopped on %s", own->record.name);
    if (now >= m->deadline) give_up(m, wait_s);
    if (*stop || now >= m->deadline || is_over(m)) break;
    send_notices(m);
    if (own->phase == before) setup_await_message(&m->channels, REPEAT_MS);
  }
  m->unsent = UINT64_MAX;
  send_notices(m);
}

static int by_id(const void *left, const void *right) {
  const setup_record *a = left, *b = right;
  return (a->id > b->id) - (a->id < b->id);
}

bool setup_meet(const setup_box *box, double wait_s, const volatile sig_atomic_t *stop,
                setup_record records[SETUP_MAX_BOXES]) {
  meeting m = {.box = box, .greeting = {"arxsetup", ARX_VERSION}, .count = 1, .started = arx_now()};
  notice *own = m.notices;
  own->record = box->record;
  memcpy(m.greeting.name, box->record.name, sizeof m.greeting.name);
  m.deadline = m.started + (uint64_t)(wait_s * ARX_SECOND);
  if (getrandom(&own->run, sizeof own->run, 0) < 0) return arx_say(false, "cannot get a random number: %m");
  arx_error error;
  if (setup_open_channels(&m.channels, box, &error)) {
    arx_say_error(&error);
  } else {
    arx_say(0, "waiting up to %g s for %u boxes", wait_s, own->record.boxes);
    hold(&m, wait_s, stop);
  }
  setup_close_channels(&m.channels);
  for (unsigned i = 0; i < m.count; i++) records[i] = m.notices[i].record;
  qsort(records, m.count, sizeof *records, by_id);
  return own->phase == DONE;
}
