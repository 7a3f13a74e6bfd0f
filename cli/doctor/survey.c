/* Meets the other doctors, and measures the lanes with them.
 *
 * Of the two doctors on a lane, the one with the lower node id leads: it invites the other to a test. A box
 * tests one lane at a time, so no PCIe root ever carries two tests. While a doctor waits for an answer, it
 * leaves an incoming invitation unanswered. That cannot deadlock, since a doctor waits only for one with a
 * higher id.
 *
 * Each doctor also repeats a STATE message to all others, with its box's facts and its lanes' figures. "The
 * map" is the fabric's view of all nodes (topology/map.h), where node 0 is this process. An "edge" is a lane
 * as one node lists it, and a "window" is the length of one phase of a test. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/doctor/doctor.h"

#define INVITE_EVERY (25 * ARX_MS)
#define ANSWER_TIMEOUT (500 * ARX_MS)
#define FAIR_TEST (3 * ARX_SECOND)     /* a timeout is no failure if the deadline left less than this */
#define NEW_LANE_WAIT (3 * ARX_SECOND) /* how long after the last new lane to wait for another */
#define LONGEST_WINDOW (25 * ARX_MS)
#define SHORTEST_WINDOW (3 * ARX_MS)

enum { RESULTS_PER_MESSAGE = 8 };
typedef enum message_type { STATE, INVITE, ACCEPT, REFUSE } message_type;

typedef struct result {
  uint64_t boxes[2];           /* the ids of the boxes at the lane's ends 0 and 1 */
  char device[ARX_NAME_BYTES]; /* the device at the lane's end 0 */
  arx_lane_figures figures;
  uint32_t unused;
} result;

typedef struct message {
  uint16_t type, lane_id;      /* INVITE: the lane's id at the invited end */
  uint32_t attempt, window_us; /* the invitation's number, and the test's window */
  uint8_t done, measures;      /* STATE: the sender has all figures that it expects; it takes part in tests */
  uint16_t lanes;              /* STATE: how many lanes the sender has seen */
  cluster_reach reach;         /* STATE: whether the sender can connect to the receiver's bootstrap */
  float min_gbps;              /* STATE: the sender's --min-gbps */
  union {
    char handle[ARX_HANDLE_BYTES]; /* INVITE, ACCEPT: the sender's listener for the test's flow */
    doctor_box_info info;          /* STATE */
  };
  result results[RESULTS_PER_MESSAGE]; /* STATE; unused ones are zero */
} message;
static_assert(sizeof(message) == 840 && sizeof(message) <= CLUSTER_MESSAGE_BYTES, "it crosses the wire");

/* An invitation, as either end keeps it. */
typedef struct invitation {
  uint64_t peer; /* the other doctor's node id; 0 if there is no invitation */
  message last;  /* the INVITE, then the answer to it */
} invitation;

/* Another doctor. A box may run several, one after another or at once. */
typedef struct member {
  uint64_t node, invite_at; /* its node id, and the earliest time to invite it again */
  int lanes;                /* how many lanes it has seen */
  bool done, declines;      /* it has all its figures; it runs with --no-measure */
  doctor_bootstrap bootstrap;
  cluster_probe probe;
  cluster_reach outward, inward; /* as in doctor_peer */
} member;

typedef struct survey {
  doctor_facts *facts;
  arx_cabling *cabling;           /* points into `facts` */
  uint64_t test_timeout, sent_at; /* `sent_at`: when the last STATE went out; 0 to send one now */
  uint32_t attempts;              /* numbers this doctor's invitations */
  float min_gbps;   /* the highest --min-gbps of any doctor, so both ends of a lane want the same tests */
  uint16_t lane_id; /* the lane under test */
  bool done, measuring;
  invitation current, waiting; /* the invitation being acted on, and an incoming one not yet answered */
  size_t member_count;
  member members[4 * ARX_MAX_NODES];
  cluster_view view;
} survey;

const arx_box *doctor_single_root_neighbour(const doctor_facts *facts, size_t port) {
  const arx_cabling *cabling = &facts->cabling;
  const arx_box *far = NULL;
  for (size_t twin = 0; twin < facts->ports.count; twin++) {
    if (!doctor_are_twins(facts, port, twin)) continue;
    for (const arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
      const int end = arx_lane_end_on(lane, THIS_BOX);
      if (end < 0 || strcmp(lane->ends[end].device, facts->ports.ports[twin].device) != 0) continue;
      if (facts->peers[lane->ends[!end].box].info.roots != 1) return NULL;
      far = &cabling->boxes[lane->ends[!end].box];
    }
  }
  return far;
}

static uint64_t earlier(uint64_t a, uint64_t b) { return a < b ? a : b; }
static void send_to(survey *s, uint64_t to, const message *sent) {
  cluster_send(&s->view, to, sent, sizeof *sent);
}
static void refuse(survey *s, uint64_t to, uint32_t attempt) {
  send_to(s, to, &(message){REFUSE, .attempt = attempt});
}
static int box_of(const survey *s, int node) { return arx_box_find(s->cabling, s->view.map.nodes[node].box); }

static member *member_of(survey *s, int node) {
  const uint64_t id = s->view.map.nodes[node].id;
  for (size_t i = 0; i < s->member_count; i++)
    if (s->members[i].node == id) return &s->members[i];
  if (s->member_count < sizeof s->members / sizeof *s->members) s->member_count++;
  s->members[s->member_count - 1] = (member){id};
  return &s->members[s->member_count - 1];
}

/* ---- States ---- */

static void send_to_all(survey *s, message *state) {
  for (int node = 1; node < s->view.map.count; node++) {
    if (!(s->view.map.nodes[node].flags & ARX_NODE_SERVES(CLUSTER_DOCTORS))) continue;
    state->reach = member_of(s, node)->outward;
    send_to(s, s->view.map.nodes[node].id, state);
  }
}

/* Sends this doctor's STATE to all. Both ends of a lane send its figures, so the figures survive a lost
 * message or a doctor that has left. */
static void send_state(survey *s) {
  const arx_cabling *cabling = s->cabling;
  message state = {STATE,
                   .done = s->done,
                   .measures = !s->facts->options.no_measure,
                   .lanes = (uint16_t)cabling->lane_count,
                   .min_gbps = (float)s->facts->options.min_gbps,
                   .info = s->facts->peers[THIS_BOX].info};
  int count = 0;
  for (const arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
    if (!lane->figures.attempts || arx_lane_end_on(lane, THIS_BOX) < 0) continue;
    if (count && count % RESULTS_PER_MESSAGE == 0) send_to_all(s, &state);
    result *sent = &state.results[count++ % RESULTS_PER_MESSAGE];
    for (int end = 0; end < 2; end++) sent->boxes[end] = cabling->boxes[lane->ends[end].box].id;
    memcpy(sent->device, lane->ends[0].device, sizeof sent->device);
    sent->figures = lane->figures;
  }
  send_to_all(s, &state);
  s->sent_at = arx_now();
}

static bool is_figure(float value) { return value >= 0 && value < 1e9F; }

static void take_result(arx_cabling *cabling, const result *got) {
  const arx_lane_figures *figures = &got->figures;
  if (!figures->attempts || !is_figure(figures->latency_us) || !is_figure(figures->one_way_gbps[0]) ||
      !is_figure(figures->one_way_gbps[1]) || !is_figure(figures->both_ways_gbps))
    return;
  for (arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++)
    if (lane->rdma && cabling->boxes[lane->ends[0].box].id == got->boxes[0] &&
        cabling->boxes[lane->ends[1].box].id == got->boxes[1] &&
        !strncmp(lane->ends[0].device, got->device, sizeof got->device))
      doctor_keep_best(&lane->figures, figures);
}

/* Records whether the bootstrap of `other` could be reached, and makes the next STATE go out at once. */
static void record_probe(survey *s, member *other, int box) {
  if (other->outward.tried || box == ARX_NO_BOX) return;
  s->facts->peers[box].outward = other->outward = other->probe.reach;
  s->sent_at = 0;
}

static void take_state(survey *s, int node, const message *state) {
  const int box = box_of(s, node);
  if (box == ARX_NO_BOX || state->info.transport >= DOCTOR_TRANSPORTS) return;
  member *sender = member_of(s, node);
  if (is_figure(state->min_gbps) && state->min_gbps > s->min_gbps) s->min_gbps = state->min_gbps;
  sender->lanes = state->lanes;
  sender->done = state->done;
  sender->declines = !state->measures;
  for (int i = 0; i < RESULTS_PER_MESSAGE; i++) take_result(s->cabling, &state->results[i]);
  if (box == THIS_BOX) return;
  doctor_peer *peer = &s->facts->peers[box];
  doctor_versions *versions = &peer->info.versions;
  peer->info = state->info;
  peer->has_info = true;
  ARX_CLEAN(versions->model), ARX_CLEAN(versions->firmware), ARX_CLEAN(versions->driver),
      ARX_CLEAN(versions->driver_version);
  ARX_CLEAN(versions->gpu_driver), ARX_CLEAN(peer->info.bootstrap.interface), ARX_CLEAN(peer->info.tuner);
  sender->bootstrap = state->info.bootstrap;
  if (state->reach.tried) peer->inward = sender->inward = state->reach;
  /* Record a failed probe only now: this message shows that the probe's target had not just exited. */
  if (sender->probe.reach.error) record_probe(s, sender, box);
}

/* ---- Tests ---- */

static void receive_messages(survey *s) {
  message got;
  for (int node; (node = cluster_receive(&s->view, &got, sizeof got)) != ARX_NO_NODE;) {
    const uint64_t from = s->view.map.nodes[node].id;
    message *current =
        s->current.peer == from && s->current.last.attempt == got.attempt ? &s->current.last : NULL;
    const bool is_free =
        !s->measuring && !s->facts->options.no_measure && (!s->waiting.peer || s->waiting.peer == from);
    if (got.type == STATE)
      take_state(s, node, &got);
    else if (current && got.type == INVITE && current->type == ACCEPT)
      send_to(s, from, current); /* a repeated INVITE: the ACCEPT may have been lost */
    else if (current && (got.type == REFUSE || (got.type == ACCEPT && current->type == INVITE)))
      *current = got;
    else if (!current && got.type == INVITE && is_free)
      s->waiting = (invitation){from, got};
    else if (!current && got.type != REFUSE)
      refuse(s, from, got.attempt);
  }
}

/* Returns why the test must stop, or NULL. Reading the map would disturb the figures, so it is read only
 * every CLUSTER_REPEAT_EVERY, which is longer than a normal test. */
static const char *poll_during_test(void *context) {
  survey *s = context;
  receive_messages(s);
  if (s->current.last.type == REFUSE) return "the other doctor called it off";
  if (arx_now() >= s->view.refreshed_at + CLUSTER_REPEAT_EVERY) cluster_refresh(&s->view);
  return arx_node_edge(&s->view.map.nodes[0], s->lane_id) ? NULL : "the lane was lost";
}

/* The window for the next test. This box's untested lanes share a third of the time until the deadline; the
 * rest of the time is for waiting until the other doctors are free. */
static uint32_t window_us(const survey *s) {
  uint64_t lanes = 1, now = arx_now(), left = s->facts->deadline > now ? s->facts->deadline - now : 0;
  for (const arx_box_lane *lane = s->cabling->lanes; lane < s->cabling->lanes + s->cabling->lane_count;
       lane++)
    lanes += lane->rdma && arx_lane_end_on(lane, THIS_BOX) >= 0 && !lane->figures.attempts;
  const uint64_t window = earlier(left / (3 * lanes * CLUSTER_TEST_WINDOWS), LONGEST_WINDOW);
  return (uint32_t)((window < SHORTEST_WINDOW ? SHORTEST_WINDOW : window) / ARX_US);
}

/* Runs the test agreed in s->current, and closes `listener`. Only the leader gets `figures`. */
static bool test_lane(survey *s, int edge, arx_flow *listener, const void *handle,
                      arx_lane_figures *figures) {
  arx_box_lane *lane = s->cabling->lane_of[0][edge];
  arx_error error;
  s->measuring = true;
  s->lane_id = s->view.map.nodes[0].edges[edge].lane_id;
  if (s->waiting.peer) refuse(s, s->waiting.peer, s->waiting.last.attempt);
  s->waiting.peer = 0;
  const cluster_test test = {s->lane_id, earlier(s->current.last.window_us * ARX_US, LONGEST_WINDOW),
                             earlier(arx_now() + s->test_timeout, s->facts->deadline), poll_during_test, s};
  const bool failed = cluster_test_run(&test, listener, handle, figures, &error);
  if (failed) arx_shorten(lane->failure, sizeof lane->failure, error.text);
  s->measuring = false;
  return !failed;
}

/* Takes the box-wide lock that keeps a second doctor on this box from measuring, and listens for the test's
 * flow. Returns the lock's descriptor, or -1 with nothing left open. */
static int prepare_test(char handle[ARX_HANDLE_BYTES], arx_flow **listener) {
  int claim = cluster_claim("arx-doctor");
  if (claim >= 0 && arx_listen(ARX_FLOW_BATCH_CTS, handle, listener, &(arx_error){0})) cluster_close(&claim);
  return claim;
}

static void answer_invitation(survey *s) {
  const invitation invited = s->current = s->waiting;
  const arx_node *self = &s->view.map.nodes[0];
  const arx_edge *edge = arx_node_edge(self, invited.last.lane_id);
  message *answer = &s->current.last;
  arx_flow *listener;
  int claim =
      edge && s->cabling->lane_of[0][edge - self->edges] ? prepare_test(answer->handle, &listener) : -1;
  s->waiting.peer = 0;
  answer->type = claim < 0 ? REFUSE : ACCEPT;
  send_to(s, invited.peer, answer);
  if (claim >= 0) test_lane(s, (int)(edge - self->edges), listener, invited.last.handle, NULL);
  cluster_close(&claim);
}

static void test_as_leader(survey *s, int edge, arx_flow *listener) {
  arx_box_lane *lane = s->cabling->lane_of[0][edge];
  arx_lane_figures figures = {0};
  const uint64_t began = arx_now();
  arx_log(ARX_LOG_INFO, "testing the lane %s", arx_box_lane_show(s->cabling, lane).text);
  const bool passed = test_lane(s, edge, listener, s->current.last.handle, &figures);
  if (!passed && arx_now() >= s->facts->deadline && began + FAIR_TEST > s->facts->deadline) return;
  /* The test puts this box's sending rate first; the lane's figures are indexed by the lane's ends. */
  const int near = arx_lane_end_on(lane, THIS_BOX);
  const arx_lane_figures found = {figures.latency_us,
                                  {figures.one_way_gbps[near], figures.one_way_gbps[!near]},
                                  figures.both_ways_gbps,
                                  lane->figures.attempts + 1,
                                  passed ? lane->figures.successes + 1 : 0};
  doctor_keep_best(&lane->figures, &found);
  send_state(s);
}

static void invite_and_test(survey *s, int edge) {
  member *other = member_of(s, s->view.map.far_end[0][edge]);
  message invite = {INVITE, s->view.map.nodes[0].edges[edge].peer_lane_id, ++s->attempts, window_us(s)};
  arx_flow *listener;
  int claim = prepare_test(invite.handle, &listener);
  other->invite_at = arx_now() + INVITE_EVERY;
  if (claim < 0) return;
  const uint64_t until = earlier(arx_now() + ANSWER_TIMEOUT, s->facts->deadline);
  s->current = (invitation){other->node, invite};
  for (uint64_t now, send_at = 0; s->current.last.type == INVITE && (now = arx_now()) < until;) {
    if (now >= send_at) send_to(s, other->node, &invite), send_at = now + INVITE_EVERY;
    arx_sleep(ARX_MS / 2);
    receive_messages(s);
  }
  if (s->current.last.type == ACCEPT) {
    test_as_leader(s, edge, listener);
  } else {
    arx_flow_close(listener, NULL);
    other->invite_at = arx_now() + (s->current.last.type == INVITE ? ARX_SECOND : INVITE_EVERY);
  }
  cluster_close(&claim);
}

/* ---- The loop ---- */

/* Returns whether any lane anywhere is still to be measured. `next` is the edge whose test this doctor should
 * lead now, or -1. This box's untested lanes go first, unless their other doctor has stopped answering. */
static bool find_work(survey *s, uint64_t now, int *next) {
  const arx_map *map = &s->view.map;
  const doctor_baseline baseline = doctor_baseline_of(s->cabling, s->min_gbps);
  bool present[ARX_MAX_NODES], declines[ARX_MAX_BOXES] = {s->facts->options.no_measure}, any = false,
                               untested = false;
  for (int node = 0; node < map->count; node++)
    if ((present[node] = cluster_is_member(&s->view, node) && box_of(s, node) != ARX_NO_BOX))
      declines[box_of(s, node)] |= member_of(s, node)->declines;
  int fewest_attempts = UINT16_MAX;
  *next = -1;
  for (int node = 0; node < map->count; node++)
    for (int e = 0; present[node] && e < map->nodes[node].edge_count; e++) {
      const arx_box_lane *lane = s->cabling->lane_of[node][e];
      const int far = (int)map->far_end[node][e];
      if (!lane || !lane->rdma || !present[far] || !doctor_wants_attempt(&baseline, &lane->figures) ||
          declines[lane->ends[0].box] || declines[lane->ends[1].box])
        continue;
      any = true;
      if (node != 0) continue;
      const member *other = member_of(s, far);
      untested |= !lane->figures.attempts && now + INVITE_EVERY >= other->invite_at;
      if (other->node > map->nodes[0].id && now >= other->invite_at &&
          lane->figures.attempts < fewest_attempts)
        *next = e, fewest_attempts = lane->figures.attempts;
    }
  if (fewest_attempts && untested) *next = -1; /* no second test while a lane here awaits its first */
  return any;
}

/* Whether a usable port has no lane yet, and it is too early to give up on it. */
static bool expects_a_lane(const survey *s, uint64_t now) {
  const arx_ports *ports = &s->facts->ports;
  if (!ports->rdma || s->cabling->box_count < 2 ||
      now >= earlier(s->view.new_lane_at + NEW_LANE_WAIT, s->facts->wait_until))
    return false;
  for (size_t i = 0; i < ports->count; i++)
    if (arx_port_usable(&ports->ports[i]) && !arx_port_has_lane(s->cabling, &ports->ports[i]) &&
        !doctor_single_root_neighbour(s->facts, i))
      return true;
  return false;
}

/* Returns whether a connection to or from a doctor on another box has no result yet. */
static bool probe_bootstraps(survey *s) {
  bool pending = false;
  for (int node = 1; node < s->view.map.count; node++) {
    if (box_of(s, node) == THIS_BOX || !cluster_is_member(&s->view, node)) continue;
    member *other = member_of(s, node);
    arx_endpoint far;
    arx_address_to(&other->bootstrap.address, other->bootstrap.port, other->bootstrap.scope, &far);
    if (other->bootstrap.port) cluster_probe_advance(&other->probe, &far, NULL, 0);
    if (cluster_is_reached(other->probe.reach)) record_probe(s, other, box_of(s, node));
    pending |= (other->bootstrap.port && !other->outward.tried) ||
               (s->facts->peers[THIS_BOX].info.bootstrap.port && !other->inward.tried);
  }
  return pending;
}

static bool may_leave(survey *s, uint64_t now) {
  const int boxes = s->facts->options.boxes;
  const bool waited = now >= s->facts->wait_until || (boxes && s->cabling->box_count >= boxes);
  if (!s->done || !waited || !cluster_is_settled(&s->view)) return false;
  /* Waits until all doctors are done. A doctor that has seen fewer lanes than this one has more to do, even
   * if it says that it is done. */
  for (int node = 1; node < s->view.map.count; node++)
    if (cluster_is_member(&s->view, node) &&
        (!member_of(s, node)->done || member_of(s, node)->lanes < s->cabling->lane_count))
      return false;
  return true;
}

static void run(survey *s) {
  for (uint64_t now; (now = arx_now()) < s->facts->deadline;) {
    receive_messages(s);
    /* Reads the map early in two cases: an invitation may name a lane that this doctor has not seen yet, and
     * a doctor that is about to leave may have missed new nodes. */
    if (s->waiting.peer || now >= s->view.refreshed_at + CLUSTER_REFRESH_EVERY || may_leave(s, now))
      cluster_refresh(&s->view);
    int next;
    const bool was_done = s->done, probing = probe_bootstraps(s);
    s->done = !find_work(s, now, &next) && !expects_a_lane(s, now) && !probing;
    if (s->done != was_done || now >= s->sent_at + CLUSTER_REPEAT_EVERY) send_state(s);
    if (s->waiting.peer)
      answer_invitation(s);
    else if (next >= 0)
      invite_and_test(s, next);
    else if (s->view.refreshed_at >= now && may_leave(s, now))
      return;
    else
      arx_sleep(2 * ARX_MS);
    s->current.peer = 0;
  }
}

arx_status doctor_survey(doctor_facts *facts, uint64_t test_timeout, arx_error *error) {
  survey *s = calloc(1, sizeof *s);
  if (!s) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  s->facts = facts;
  s->cabling = &facts->cabling;
  s->test_timeout = test_timeout;
  s->min_gbps = (float)facts->options.min_gbps;
  if (arx_ports_all_quiet(&facts->ports)) arx_fabric_use_open_lan(); /* or no other doctor would be found */
  const arx_status status = cluster_join(&s->view, CLUSTER_DOCTORS, s->cabling, error);
  if (!status) run(s);
  for (size_t i = 0; i < s->member_count; i++) cluster_probe_reset(&s->members[i].probe);
  free(s);
  return status;
}
