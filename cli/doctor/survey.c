/* There is no coordinator, so doctors may come and go. Of the two on a lane, the one with the lower node
 * id invites the other. A box measures one lane at a time, so no PCIe root ever carries two tests. A doctor
 * that awaits an answer holds an invitation until it has one; ids rise along such a wait, so it ends. */
#include "cli/doctor/survey.h"

#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/doctor/gauge.h"
#include "cli/doctor/predict.h"
#include "cli/doctor/speed.h"
#include "transport/datagram.h"

#define LOOK_EVERY (20 * ARX_MS)
#define TELL_EVERY (250 * ARX_MS)
#define ASK_EVERY (25 * ARX_MS)
#define ANSWER_WITHIN (500 * ARX_MS)
#define FAIR_TEST (3 * ARX_SECOND) /* one that the deadline ends sooner says nothing of its lane */
#define QUIET (400 * ARX_MS)       /* after the last new lane, for those that are still coming up */
#define PATIENCE (3 * ARX_SECOND)  /* likewise, while a port with a cable has none */
#define LONGEST_WINDOW (25 * ARX_MS)
#define SHORTEST_WINDOW (3 * ARX_MS)

enum { LETTER_VERSION = 2, RESULTS_PER_LETTER = 4 };
typedef enum letter_type { NEWS, INVITE, ACCEPT, REFUSE } letter_type;

typedef struct result {
  uint64_t boxes[2];
  char device[ARX_NAME_BYTES]; /* at end 0 */
  doctor_figures figures;
  uint32_t unused;
} result;

typedef struct letter {
  uint16_t version, type;
  uint8_t done, measures; /* NEWS: it has all the figures that it expects; it takes part in tests */
  uint16_t result_count;
  doctor_card card;
  uint32_t attempt, window_us;
  uint16_t label;     /* INVITE: the lane, at the invited end */
  uint16_t lanes;     /* NEWS: how many it has seen */
  doctor_reach reach; /* NEWS: from the sender to the bootstrap of the letter's reader */
  float least_gbps;   /* NEWS */
  union {
    char handle[ARX_HANDLE_BYTES];  /* ACCEPT */
    char tuner[DOCTOR_TUNER_BYTES]; /* NEWS */
  };
  result results[RESULTS_PER_LETTER];
} letter;
static_assert(offsetof(letter, results) == 328 && sizeof(letter) <= ARX_DATAGRAM_BYTES,
              "a letter crosses the wire");

/* An invitation, as either end keeps it. */
typedef struct meeting {
  uint64_t peer; /* 0: none */
  letter last;   /* the invitation, then the answer to it */
} meeting;

typedef struct colleague {
  uint64_t node;
  int lanes;
  bool done, declines;
  doctor_bootstrap bootstrap;
  doctor_probe probe;
  doctor_reach outward, inward;
} colleague;

typedef struct survey {
  const doctor_survey_plan *plan;
  doctor_cabling *cabling;
  uint64_t looked_at, told_at, grew_at;
  uint32_t attempts;
  float least_gbps; /* the most that any doctor asks, so that both ends of a lane want the same tests */
  uint16_t label;   /* of the lane under test */
  bool done, measuring;
  meeting current, held;
  size_t colleague_count;
  colleague colleagues[4 * ARX_MAX_NODES];
  arx_map map;
} survey;

static void send_letter(uint64_t to, letter *sent) {
  sent->version = LETTER_VERSION;
  arx_datagram_send(1, to, sent, offsetof(letter, results) + sent->result_count * sizeof(result));
}

static void refuse(uint64_t peer, uint32_t attempt) {
  send_letter(peer, &(letter){.type = REFUSE, .attempt = attempt});
}

static colleague *colleague_of(survey *s, uint64_t node) {
  for (size_t i = 0; i < s->colleague_count; i++)
    if (s->colleagues[i].node == node) return &s->colleagues[i];
  if (s->colleague_count < sizeof s->colleagues / sizeof *s->colleagues) s->colleague_count++;
  s->colleagues[s->colleague_count - 1] = (colleague){node};
  return &s->colleagues[s->colleague_count - 1];
}

/* ---- News ---- */

static void tell_all(survey *s, letter *news) {
  for (const arx_node *node = s->map.nodes + 1; node < s->map.nodes + s->map.count; node++) {
    if (!(node->flags & ARX_NODE_SERVES(1))) continue;
    news->reach = colleague_of(s, node->id)->outward;
    send_letter(node->id, news);
  }
}

/* Each end tells of its lanes, so a lost letter or a doctor that has left costs no figure. */
static void tell(survey *s) {
  const doctor_cabling *cabling = s->cabling;
  letter news = {.type = NEWS, .done = s->done, .measures = s->plan->measures, .card = s->plan->card};
  memcpy(news.tuner, s->plan->tuner, sizeof news.tuner);
  news.least_gbps = s->plan->least_gbps;
  news.lanes = (uint16_t)cabling->lane_count;
  for (const doctor_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
    if (!lane->figures.attempts || doctor_end_on(lane, 0) < 0) continue;
    if (news.result_count == RESULTS_PER_LETTER) {
      tell_all(s, &news);
      news.result_count = 0;
    }
    result *told = &news.results[news.result_count++];
    for (int end = 0; end < 2; end++) told->boxes[end] = cabling->boxes[lane->ends[end].box].id;
    memcpy(told->device, lane->ends[0].device, sizeof told->device);
    told->figures = lane->figures;
  }
  tell_all(s, &news);
  s->told_at = arx_now();
}

static bool is_figure(float value) { return value >= 0 && value < 1e9F; }

static void take_result(doctor_cabling *cabling, const result *told) {
  const doctor_figures *figures = &told->figures;
  if (!is_figure(figures->latency_us) || !is_figure(figures->one_way_gbps[0]) ||
      !is_figure(figures->one_way_gbps[1]) || !is_figure(figures->both_ways_gbps))
    return;
  for (doctor_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++)
    if (lane->rdma && cabling->boxes[lane->ends[0].box].id == told->boxes[0] &&
        cabling->boxes[lane->ends[1].box].id == told->boxes[1] &&
        !strncmp(lane->ends[0].device, told->device, sizeof told->device))
      doctor_keep_best(&lane->figures, figures);
}

static int box_of(const survey *s, uint64_t id) {
  int node = arx_map_find(&s->map, id);
  return node == ARX_NO_NODE ? DOCTOR_NO_BOX : doctor_box_find(s->cabling, s->map.nodes[node].box);
}

/* Takes the result of the probe, and has it told. */
static void settle(survey *s, colleague *other) {
  int box = box_of(s, other->node);
  if (other->outward.tried) return;
  other->outward = other->probe.reach;
  if (box != DOCTOR_NO_BOX) s->cabling->boxes[box].outward = other->outward;
  s->told_at = 0;
}

#define CLEAN(text) arx_clean_name(text, sizeof(text))

static doctor_card cleaned(doctor_card card) {
  CLEAN(card.versions.model);
  CLEAN(card.versions.firmware);
  CLEAN(card.versions.driver);
  CLEAN(card.versions.driver_version);
  CLEAN(card.versions.gpu_driver);
  CLEAN(card.bootstrap.interface);
  return card;
}

static void take_news(survey *s, uint64_t from, const letter *news) {
  int box = box_of(s, from);
  if (box == DOCTOR_NO_BOX || news->card.transport >= DOCTOR_TRANSPORTS) return;
  colleague *sender = colleague_of(s, from);
  if (is_figure(news->least_gbps) && news->least_gbps > s->least_gbps) s->least_gbps = news->least_gbps;
  sender->lanes = news->lanes;
  sender->done = news->done;
  sender->declines = !news->measures;
  if (box != 0) {
    doctor_box *other = &s->cabling->boxes[box];
    other->card = cleaned(news->card);
    other->has_card = true;
    memcpy(other->tuner, news->tuner, sizeof other->tuner);
    CLEAN(other->tuner);
    sender->bootstrap = news->card.bootstrap;
    if (news->reach.tried) other->inward = sender->inward = news->reach;
    if (sender->probe.reach.error) settle(s, sender); /* so it did not fail because the sender had left */
  }
  for (size_t i = 0; i < news->result_count; i++) take_result(s->cabling, &news->results[i]);
}

/* ---- Invitations ---- */

static bool is_about(const meeting *m, uint64_t from, const letter *got) {
  return m->peer == from && m->last.attempt == got->attempt;
}

static void take_invitation(survey *s, uint64_t from, const letter *got) {
  if (is_about(&s->current, from, got)) {
    if (s->current.last.type == ACCEPT) send_letter(from, &s->current.last);
  } else if (s->measuring || !s->plan->measures || (s->held.peer && s->held.peer != from)) {
    refuse(from, got->attempt);
  } else {
    s->held = (meeting){from, *got};
  }
}

static void take_answer(survey *s, uint64_t from, const letter *got) {
  if (is_about(&s->current, from, got)) {
    if (s->current.last.type == INVITE || got->type == REFUSE) s->current.last = *got;
  } else if (got->type == ACCEPT) {
    refuse(from, got->attempt);
  }
}

static void read_letters(survey *s) {
  char data[ARX_DATAGRAM_BYTES];
  size_t bytes;
  for (uint64_t from; arx_datagram_receive(1, &from, data, &bytes);) {
    letter got = {0};
    if (bytes > sizeof got) continue;
    memcpy(&got, data, bytes);
    if (got.version != LETTER_VERSION ||
        bytes != offsetof(letter, results) + got.result_count * sizeof(result))
      continue;
    if (got.type == NEWS) take_news(s, from, &got);
    if (got.type == INVITE) take_invitation(s, from, &got);
    if (got.type == ACCEPT || got.type == REFUSE) take_answer(s, from, &got);
  }
}

/* The map is large, so a test of the usual length is not disturbed by a look at it. */
static const char *attend(void *context) {
  survey *s = context;
  read_letters(s);
  if (s->current.last.type == REFUSE) return "the other doctor called it off";
  if (arx_now() < s->looked_at + TELL_EVERY) return NULL;
  arx_fabric_map(&s->map);
  s->looked_at = arx_now();
  return arx_node_edge(&s->map.nodes[0], s->label) ? NULL : "the lane was lost";
}

/* Keeps a second doctor on this box from measuring meanwhile. An abstract name is private to the network
 * namespace, and is free again when its socket closes. Returns the socket, or -1. */
static int claim_box(void) {
  const struct sockaddr_un name = {AF_UNIX, "\0arx-doctor"};
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0 || !bind(fd, (const struct sockaddr *)&name, sizeof name)) return fd;
  close(fd);
  return -1;
}

static uint64_t earlier(uint64_t a, uint64_t b) { return a < b ? a : b; }

static doctor_gauge_plan begin_measuring(survey *s, int label, uint32_t window_us) {
  s->measuring = true;
  s->label = (uint16_t)label;
  if (s->held.peer) refuse(s->held.peer, s->held.last.attempt);
  s->held.peer = 0;
  return (doctor_gauge_plan){label, earlier(window_us * ARX_US, LONGEST_WINDOW),
                             earlier(arx_now() + s->plan->test_limit, s->plan->deadline), attend, s};
}

static void end_meeting(survey *s, int claim) {
  if (claim >= 0) close(claim);
  s->measuring = false;
  s->current.peer = 0;
}

static void note_failure(doctor_lane *lane, const arx_error *error) {
  lane->failure[0] = '\0';
  arx_append(lane->failure, sizeof lane->failure, "%s", error->text);
}

static void follow(survey *s) {
  arx_flow *listener;
  arx_error error;
  int claim = claim_box();
  s->current = s->held;
  s->held.peer = 0;
  letter *answer = &s->current.last;
  if (claim < 0 || arx_listen(ARX_FLOW_BATCH_CTS, answer->handle, &listener, &error)) {
    refuse(s->current.peer, answer->attempt);
  } else {
    uint16_t label = answer->label;
    answer->type = ACCEPT;
    send_letter(s->current.peer, answer);
    doctor_gauge_plan plan = begin_measuring(s, label, answer->window_us);
    bool failed = doctor_gauge_follow(&plan, listener, &error);
    for (doctor_lane *lane = s->cabling->lanes; lane < s->cabling->lanes + s->cabling->lane_count; lane++)
      if (failed && lane->peer && lane->label == label) note_failure(lane, &error);
  }
  end_meeting(s, claim);
}

/* Pairs form as they can, so allow each lane that is left thrice the time that it needs. */
static uint32_t window_us(const survey *s) {
  uint64_t lanes = 1, now = arx_now(), left = s->plan->deadline > now ? s->plan->deadline - now : 0;
  for (int i = 0; i < s->cabling->lane_count; i++)
    lanes += s->cabling->lanes[i].peer && !s->cabling->lanes[i].figures.attempts;
  uint64_t window = earlier(left / (3 * lanes * DOCTOR_GAUGE_WINDOWS), LONGEST_WINDOW);
  return (uint32_t)((window < SHORTEST_WINDOW ? SHORTEST_WINDOW : window) / ARX_US);
}

static void measure(survey *s, doctor_lane *lane, uint32_t window) {
  doctor_figures figures = {0};
  arx_error error;
  doctor_gauge_plan plan = begin_measuring(s, lane->label, window);
  uint64_t began = arx_now();
  arx_log(ARX_LOG_INFO, "testing the lane %s", doctor_lane_show(s->cabling, lane).text);
  bool failed = doctor_gauge_lead(&plan, s->current.last.handle, &figures, &error);
  if (failed && arx_now() >= s->plan->deadline && began + FAIR_TEST > s->plan->deadline) return;
  if (failed) note_failure(lane, &error);
  float outward = figures.one_way_gbps[0], inward = figures.one_way_gbps[1];
  int near = doctor_end_on(lane, 0);
  figures.one_way_gbps[near] = outward;
  figures.one_way_gbps[!near] = inward;
  figures.attempts = lane->figures.attempts + 1;
  figures.successes = failed ? 0 : lane->figures.successes + 1;
  doctor_keep_best(&lane->figures, &figures);
  tell(s);
}

static void lead(survey *s, doctor_lane *lane) {
  int claim = claim_box();
  letter invitation = {
      .type = INVITE, .attempt = ++s->attempts, .window_us = window_us(s), .label = lane->peer_label};
  s->current = (meeting){lane->peer, invitation};
  uint64_t until = earlier(arx_now() + ANSWER_WITHIN, s->plan->deadline), ask_at = 0;
  for (uint64_t now; claim >= 0 && s->current.last.type == INVITE && (now = arx_now()) < until;) {
    if (now >= ask_at) send_letter(lane->peer, &invitation), ask_at = now + ASK_EVERY;
    arx_sleep(ARX_MS / 2);
    read_letters(s);
  }
  if (s->current.last.type == ACCEPT) {
    measure(s, lane, invitation.window_us);
  } else {
    uint64_t retry_at = arx_now() + (claim >= 0 && s->current.last.type == INVITE ? ARX_SECOND : ASK_EVERY);
    for (int i = 0; i < s->cabling->lane_count; i++)
      if (s->cabling->lanes[i].peer == lane->peer) s->cabling->lanes[i].retry_at = retry_at;
  }
  end_meeting(s, claim);
}

/* ---- The loop ---- */

static bool box_declines(const survey *s, int box) {
  for (size_t i = 0; i < s->colleague_count; i++)
    if (s->colleagues[i].declines && box_of(s, s->colleagues[i].node) == box) return true;
  return box == 0 && !s->plan->measures;
}

/* Returns whether any lane anywhere is still to be measured, and the one that this doctor should lead. */
static bool find_work(survey *s, uint64_t now, doctor_lane **next) {
  doctor_standard standard = doctor_standard_of(s->cabling, s->least_gbps);
  bool any = false, first_pass = false;
  *next = NULL;
  for (doctor_lane *lane = s->cabling->lanes; lane < s->cabling->lanes + s->cabling->lane_count; lane++) {
    if (!lane->measurable || !doctor_wants_attempt(&standard, &lane->figures) ||
        box_declines(s, lane->ends[0].box) || box_declines(s, lane->ends[1].box))
      continue;
    any = true;
    first_pass |= !lane->figures.attempts && now + ASK_EVERY >= lane->retry_at && lane->peer;
    if (lane->peer > arx_fabric_node() && now >= lane->retry_at &&
        (!*next || lane->figures.attempts < (*next)->figures.attempts))
      *next = lane;
  }
  if (*next && (*next)->figures.attempts && first_pass) *next = NULL;
  return any;
}

static void look(survey *s, uint64_t now) {
  int lanes = s->cabling->lane_count;
  arx_fabric_map(&s->map);
  doctor_cabling_update(s->cabling, &s->map);
  s->looked_at = now;
  if (s->cabling->lane_count > lanes) s->grew_at = now;
}

static bool expects_a_lane(const survey *s, uint64_t now) {
  const arx_ports *ports = s->plan->ports;
  if (!ports->rdma || s->cabling->box_count < 2 || now >= earlier(s->grew_at + PATIENCE, s->plan->wait_until))
    return false;
  for (size_t i = 0; i < ports->count; i++)
    if (arx_port_usable(&ports->ports[i]) && !doctor_has_lane(s->cabling, &ports->ports[i]) &&
        !doctor_lacks_a_partner(s->cabling, ports, s->plan->adapters, i))
      return true;
  return false;
}

/* Returns whether a connection to or from a doctor on another box has no result yet. */
static bool try_bootstraps(survey *s) {
  bool pending = false;
  for (int node = 1; node < s->map.count; node++) {
    if (s->map.nodes[node].box == s->map.nodes[0].box || !doctor_is_present(&s->map, node)) continue;
    colleague *other = colleague_of(s, s->map.nodes[node].id);
    if (other->bootstrap.port) doctor_probe_advance(&other->probe, &other->bootstrap);
    if (doctor_is_reached(other->probe.reach)) settle(s, other);
    pending |= (other->bootstrap.port && !other->outward.tried) ||
               (s->plan->card.bootstrap.port && !other->inward.tried);
  }
  return pending;
}

/* One that has seen fewer lanes said so too early. The one with the fewest waits for no other count. */
static bool is_done(survey *s, uint64_t node) {
  const colleague *other = colleague_of(s, node);
  return other->done && other->lanes >= s->cabling->lane_count;
}

static bool may_leave(survey *s, uint64_t now) {
  const doctor_survey_plan *plan = s->plan;
  bool waited = now >= plan->wait_until || (plan->boxes && s->cabling->box_count >= plan->boxes);
  if (!s->done || !waited || !s->cabling->box_count || now < s->grew_at + QUIET) return false;
  for (int node = 1; node < s->map.count; node++)
    if (doctor_is_present(&s->map, node) && !is_done(s, s->map.nodes[node].id)) return false;
  return true;
}

/* A colleague may have said that it is done after the last look, and the map may have grown in between. */
static bool leaves(survey *s, uint64_t now) {
  if (!may_leave(s, now)) return false;
  look(s, now);
  return may_leave(s, now);
}

arx_status doctor_survey(const doctor_survey_plan *plan, doctor_cabling *cabling, arx_error *error) {
  /* A doctor ends on time, even if ranks have come to relay through it. */
  setenv(arx_setting_describe(ARX_SET_LINGER_S)->name, "0", 1);
  if (arx_fabric_start(error) || arx_service_open(1, error)) return error->status;
  survey *s = calloc(1, sizeof *s);
  if (!s) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  s->plan = plan;
  s->cabling = cabling;
  s->least_gbps = plan->least_gbps;
  for (uint64_t now = s->grew_at = arx_now(); now < plan->deadline; now = arx_now()) {
    read_letters(s);
    /* An invitation can come before its lane has been seen, and that lane may not outlast its test. */
    if (s->held.peer || now >= s->looked_at + LOOK_EVERY) look(s, now);
    doctor_lane *next;
    bool was_done = s->done, trying = try_bootstraps(s);
    s->done = !find_work(s, now, &next) && !expects_a_lane(s, now) && !trying;
    if (s->done != was_done || now >= s->told_at + TELL_EVERY) tell(s);
    if (s->held.peer)
      follow(s);
    else if (next)
      lead(s, next);
    else if (leaves(s, now))
      break;
    else
      arx_sleep(2 * ARX_MS);
  }
  for (size_t i = 0; i < s->colleague_count; i++) doctor_probe_abandon(&s->colleagues[i].probe);
  free(s);
  return ARX_OK;
}
