/* Launchers send each other their cards, and each works the roster out from the same cards by the same rules.
 * Until the start, they may come and go. */
#include "cli/job/meeting.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/job/links.h"
#include "transport/common/events.def"
#include "transport/datagram.h"

#define LOOK_EVERY (20 * ARX_MS)
#define TELL_EVERY (250 * ARX_MS)
#define QUIET (400 * ARX_MS) /* after the last new lane, for those that are still coming up */
#define FIRST_NOTICE (3 * ARX_SECOND)
/* One that gives up tells launchers that come a little later, and stays a little longer than that, so that it
 * does not also tell those that are started again. */
#define TELL_NEWCOMERS (2 * ARX_SECOND)
#define SHORTEST_STAY (2500 * ARX_MS)
#define LONGEST_STAY (10 * ARX_SECOND)

static_assert(sizeof(job_card) <= ARX_DATAGRAM_BYTES, "a card is one letter");

typedef struct meeting {
  const job_wishes *wishes;
  job_card card, told;
  uint64_t told_at, grew_at, full_at;
  job_roster heard;  /* the last card of each other node in the map */
  job_roster roster; /* those of them that are in reach and hopeful, and this one */
  job_links links;
  arx_map map;
  arx_cabling cabling; /* it keeps the boxes that have left */
} meeting;

static arx_event other_version;
static atomic_bool met_other_version;

/* What is wrong with the fabric is for the ranks to say, unless the boxes fail to meet. */
static void take_event(const arx_event *event) {
  if (arx_event_is(event, ARX_EVENT_PEER_HAS_OTHER_VERSION) && !met_other_version) {
    other_version = *event;
    met_other_version = true;
  }
  arx_log(ARX_LOG_INFO, "%s", event->text);
}

/* Under a name of their own, launchers meet no doctor and no rank, and relay for none. */
static arx_status join_fabric(arx_error *error) {
  char job[ARX_SETTING_BYTES], own[ARX_SETTING_BYTES + 8];
  arx_setting_text(ARX_SET_JOB, job);
  snprintf(own, sizeof own, JOB_MEETING_PREFIX "%s", job);
  setenv("ARX_JOB", own, 1);
  setenv("ARX_LINGER_S", "0", 1);
  arx_event_set_handler(take_event);
  return arx_fabric_start(error) || arx_service_open(1, error) ? error->status : ARX_OK;
}

static void write_card(meeting *m) {
  const job_wishes *wishes = m->wishes;
  const job_interfaces *interfaces = &m->links.interfaces;
  job_card *card = &m->card;
  *card = (job_card){.command = wishes->command,
                     .port = (uint16_t)m->links.port,
                     .boxes = (uint8_t)wishes->options.boxes,
                     .address_count = (uint8_t)interfaces->count,
                     .rank_plus_one = (uint8_t)(wishes->rank + 1),
                     .names_address = wishes->address[0] != '\0',
                     .has_address = wishes->has_address,
                     .plugins_only = wishes->options.plugins_only,
                     .given_port = (uint16_t)(wishes->port_is_given ? wishes->port : 0),
                     .tuner_mode = (uint8_t)wishes->tuner_mode};
  arx_append(card->version, sizeof card->version, "%s", ARX_VERSION);
  arx_shorten(card->name, sizeof card->name, arx_box_name());
  arx_append(card->head, sizeof card->head, "%s", wishes->options.head ? wishes->options.head : "");
  arx_clean_name(card->name, sizeof card->name);
  arx_clean_name(card->head, sizeof card->head);
  for (int i = 0; i < interfaces->count; i++) card->addresses[i] = interfaces->list[i].address;
}

/* ---- Cards ---- */

static job_member *find(job_roster *roster, uint64_t node) {
  for (int i = 0; i < roster->count; i++)
    if (roster->members[i].node == node) return &roster->members[i];
  return NULL;
}

static void take_card(meeting *m, uint64_t from, const job_card *card) {
  const int node = arx_map_find(&m->map, from);
  job_member *member = find(&m->heard, from);
  if (node <= 0) return; /* it is sent again */
  if (!member) member = &m->heard.members[m->heard.count++];
  *member = (job_member){from, m->map.nodes[node].box, *card};
}

static void look(meeting *m, uint64_t now) {
  const int lanes = m->cabling.lane_count;
  arx_fabric_map(&m->map);
  arx_cabling_update(&m->cabling, &m->map);
  if (m->cabling.lane_count > lanes) m->grew_at = now;
  for (int i = m->heard.count - 1; i >= 0; i--)
    if (arx_map_find(&m->map, m->heard.members[i].node) == ARX_NO_NODE)
      m->heard.members[i] = m->heard.members[--m->heard.count];
  char data[ARX_DATAGRAM_BYTES];
  size_t bytes;
  job_card card;
  for (uint64_t from; arx_datagram_receive(1, &from, data, &bytes);)
    if (job_card_parse(data, bytes, &card)) take_card(m, from, &card);
}

static bool is_present(const meeting *m, const job_member *member) {
  const int node = arx_map_find(&m->map, member->node);
  return !(m->map.nodes[node].flags & ARX_NODE_LEAVING) && arx_node_in_reach(&m->map, node);
}

/* To every launcher, or to those of `only`. */
static void tell(meeting *m, uint64_t now, job_roster *only) {
  if (now < m->told_at + TELL_EVERY && !memcmp(&m->card, &m->told, sizeof m->card)) return;
  for (const arx_node *node = m->map.nodes + 1; node < m->map.nodes + m->map.count; node++)
    if (!only || find(only, node->id)) arx_datagram_send(1, node->id, &m->card, sizeof m->card);
  m->told = m->card;
  m->told_at = now;
}

static arx_status update_roster(meeting *m, uint64_t now, arx_error *error) {
  job_roster *roster = &m->roster;
  roster->members[0] = (job_member){m->map.nodes[0].id, m->map.nodes[0].box, m->card};
  roster->count = 1;
  for (const job_member *other = m->heard.members; other < m->heard.members + m->heard.count; other++) {
    if (other->card.mood == JOB_GAVE_UP) {
      m->card.mood = JOB_WAS_TOLD;
      return arx_fail(error, ARX_ERROR_SYSTEM, "%s gave up: %s", other->card.name, other->card.why);
    }
    if (other->card.mood == JOB_HOPEFUL && is_present(m, other)) roster->members[roster->count++] = *other;
  }
  if (job_roster_check(roster, m->map.nodes[0].id, m->wishes->options.boxes, error)) return error->status;
  if (roster->number != m->card.roster) {
    job_links_reset(&m->links);
    m->card.roster = roster->number;
    m->card.chosen_plus_one = 0;
    m->full_at = now;
  }
  return ARX_OK;
}

/* ---- Giving up ---- */

static void count_boxes(const meeting *m, char *text, size_t capacity) {
  const job_roster *roster = &m->roster;
  arx_append(text, capacity, "%d of %d boxes are here", roster->count, m->wishes->options.boxes);
  for (int i = 0; i < roster->count; i++)
    arx_append(text, capacity, "%s %s", i ? "," : ":", roster->members[i].card.name);
  for (const arx_box *box = m->cabling.boxes; box < m->cabling.boxes + m->cabling.box_count; box++) {
    bool here = !(box->flags & ARX_NODE_SERVES(1)); /* a relay */
    for (int i = 0; i < roster->count; i++) here |= roster->members[i].box == box->id;
    if (!here) arx_append(text, capacity, "; %s came, and no longer answers", box->name);
  }
}

static arx_status miss_boxes(const meeting *m, arx_error *error) {
  char boxes[ARX_ERROR_BYTES / 2] = "";
  for (size_t i = 0; arx_warning(i); i++) arx_log(ARX_LOG_WARN, "%s", arx_warning(i)->text);
  count_boxes(m, boxes, sizeof boxes);
  return arx_fail(
      error, ARX_ERROR_SYSTEM,
      "after %d s (--wait), %s. Run the same line on the others, with the same ARX_JOB; if it runs "
      "there, `arx run -- arx doctor` finds what is wrong with the cables. A box between them that is not in "
      "the job must run `ARX_JOB=run: arx relay` too",
      m->wishes->options.wait_s, boxes);
}

/* Another release does not show its mood. */
static bool all_know(meeting *m) {
  for (const job_member *other = m->heard.members; other < m->heard.members + m->heard.count; other++)
    if (other->card.mood == JOB_HOPEFUL && !strcmp(other->card.version, m->card.version) &&
        find(&m->roster, other->node) && is_present(m, other))
      return false;
  return true;
}

/* It stays as a relay too, until the others know. Only the first-hand reason is passed on, lest launchers
 * that are started again and again keep it alive. */
static int give_up(meeting *m, const arx_error *error) {
  const int status = arx_say(ARX_EXIT_FAILURE, "nothing was started: %s", error->text);
  job_links_reset(&m->links);
  if (m->card.mood == JOB_HOPEFUL) m->card.mood = JOB_GAVE_UP;
  arx_append(m->card.why, sizeof m->card.why, "%s", error->text);
  for (uint64_t since = arx_now(), now = since; now < since + LONGEST_STAY; now = arx_now()) {
    look(m, now);
    if (now < since + TELL_NEWCOMERS) m->roster = m->heard;
    tell(m, now, &m->roster);
    if (now >= since + SHORTEST_STAY && all_know(m)) break;
    arx_sleep(LOOK_EVERY);
  }
  return status;
}

/* ---- The loop ---- */

static arx_status require_interface(const meeting *m, arx_error *error) {
  const char *variable = m->links.interfaces.named_by;
  if (m->links.interfaces.count) return ARX_OK;
  if (!variable)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "%s has no interface with an IPv4 address; connect it to the LAN", m->card.name);
  return arx_fail(
      error, ARX_ERROR_SYSTEM,
      "%s on %s names no interface that other boxes could reach over IPv4; correct it or unset it", variable,
      m->card.name);
}

static bool starts(meeting *m, uint64_t now, job_plan *plan) {
  if (job_links_work(&m->links, now, plan)) return true;
  m->card.chosen_plus_one = (uint8_t)(m->links.chosen + 1);
  const int port = m->roster.given_port ? m->roster.given_port : m->wishes->port;
  return m->roster.self == m->roster.head && now >= m->grew_at + QUIET &&
         job_links_start(&m->links, &m->cabling, port, plan);
}

static arx_status meet(meeting *m, uint64_t began, job_plan *plan, arx_error *error) {
  long timeout_s;
  if (arx_setting_number(ARX_SET_TIMEOUT_S, &timeout_s, error) || require_interface(m, error))
    return error->status;
  int noticed = 0;
  for (uint64_t now = arx_now();; arx_sleep(LOOK_EVERY), now = arx_now()) {
    look(m, now);
    if (!m->map.nodes[0].version) continue; /* this node has not described itself yet */
    if (!m->links.joined) {
      if (met_other_version) return arx_fail(error, ARX_ERROR_SYSTEM, "%s", other_version.text);
      if (update_roster(m, now, error)) return error->status;
    }
    if (m->roster.number) {
      if (starts(m, now, plan)) return ARX_OK;
      /* One that has an interface waits longer, to hear from the one that knows what is wrong. */
      if (now >= m->full_at + timeout_s * ARX_SECOND + (m->card.chosen_plus_one ? LONGEST_STAY : 0))
        return job_links_explain(&m->links, error);
    } else if (now >= began + m->wishes->options.wait_s * ARX_SECOND) {
      return miss_boxes(m, error);
    } else if (now >= began + FIRST_NOTICE && m->roster.count != noticed) {
      char boxes[ARX_ERROR_BYTES] = "";
      count_boxes(m, boxes, sizeof boxes);
      arx_log(ARX_LOG_NOTICE, "waiting: %s", boxes);
      noticed = m->roster.count;
    }
    /* Once it has joined, a newcomer may be the next job on a box that has already run this one. */
    tell(m, now, m->links.joined ? &m->roster : NULL);
  }
}

int job_meet(const job_wishes *wishes, job_plan *plan) {
  arx_error error;
  int status = 0;
  char why[ARX_ERROR_BYTES];
  const uint64_t began = arx_now();
  for (bool told = false; arx_ports_await_roce(why); told = true, arx_sleep(TELL_EVERY)) {
    if (arx_now() >= began + wishes->options.wait_s * ARX_SECOND)
      return arx_say(ARX_EXIT_FAILURE, "nothing was started: after %d s (--wait), %s", wishes->options.wait_s,
                     why);
    if (!told) arx_log(ARX_LOG_NOTICE, "waiting: %s", why);
  }
  meeting *m = calloc(1, sizeof *m);
  if (!m) return arx_say(ARX_EXIT_FAILURE, "out of memory");
  m->wishes = wishes;
  if (job_links_open(&m->links, &m->roster, &error) || join_fabric(&error)) {
    status = arx_say_error(&error);
  } else {
    write_card(m);
    if (meet(m, began, plan, &error)) status = give_up(m, &error);
  }
  free(m);
  return status;
}
