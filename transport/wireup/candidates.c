/* Pairs of ports that know of each other, and which of them become lanes. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "topology/pairing.h"
#include "transport/wireup/internal.h"

#define GATHER (5 * ARX_MS) /* for the rest of a neighbour's hellos, before choosing among them */
#define SILENT (2500 * ARX_MS)
#define FORGET (10 * ARX_SECOND)
#define FIRST_RETRY (50 * ARX_MS)
#define FIRST_TRIAL (100 * ARX_MS)
enum {
  MOST_DOUBLINGS = 8,
  MOST_TRIAL_DOUBLINGS = 11,
  SETBACKS_BORNE = 2,
  SMALL_MTU = 1024,
  CLAIM_LISTS = 128,
  ROUNDABOUT_TURN = 2
};

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define ARX_EACH_CANDIDATE(w, candidate)                          \
  for (arx_candidate *candidate = (w)->discovery->candidates.all; \
       (candidate) < (w)->discovery->candidates.all + (w)->discovery->candidates.count; (candidate)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static uint64_t doubled(uint64_t time, unsigned times, unsigned most) {
  return time << (times < most ? times : most);
}

static bool is_rdma(const arx_candidate *candidate) {
  return candidate->sockets && candidate->sockets->port.rdma && candidate->hello.port.rdma;
}

/* An RDMA lane's data does not use its socket, so that may go over the LAN. */
static unsigned ways_of(const arx_candidate *candidate) {
  return is_rdma(candidate) ? 3 : candidate->sockets ? 2 : 1;
}

/* A dial that nobody answers counts once every way has been tried. */
static unsigned setbacks_of(const arx_candidate *candidate) {
  return candidate->failures + candidate->unanswered / ways_of(candidate);
}

/* The lower node goes first. The other dials only if that has led to nothing, as behind its own firewall. */
static void retry_after(const arx_wireup *w, arx_candidate *candidate, uint64_t wait) {
  const arx_context *c = w->context;
  candidate->retry_at = c->now + wait + (c->self.node > candidate->hello.from.node ? ARX_PATIENCE : 0);
}

static void start_afresh(const arx_wireup *w, arx_candidate *candidate, uint64_t wait) {
  candidate->failures = candidate->failed_tests = 0;
  candidate->unanswered =
      candidate->unanswered % ways_of(candidate) % ROUNDABOUT_TURN; /* the way that worked */
  candidate->why[0] = '\0';
  retry_after(w, candidate, wait);
}

static bool same_pair(const arx_candidate *candidate, const arx_port_sockets *sockets,
                      const arx_hello *hello) {
  return candidate->hello.from.node == hello->from.node && candidate->sockets == sockets &&
         (!sockets || (candidate->hello.port.ifindex == hello->port.ifindex &&
                       !strcmp(candidate->hello.port.device, hello->port.device)));
}

bool arx_candidates_heard(arx_wireup *w, const arx_port_sockets *sockets, const arx_hello *hello,
                          bool introduced) {
  arx_context *c = w->context;
  arx_candidates *candidates = &w->discovery->candidates;
  if (hello->from.box == c->self.box) sockets = NULL;
  int score =
      sockets ? arx_pair_ports(&sockets->port, &hello->port, sockets->family, 0).score : ARX_BEST_PAIRING;
  arx_candidate *candidate = candidates->all, *end = candidate + candidates->count;
  while (candidate < end && !same_pair(candidate, sockets, hello)) candidate++;
  if (score < 0) return false;
  if (candidate == candidates->all + ARX_MAX_CANDIDATES) { /* most are of processes that have ended */
    arx_candidate *oldest = candidates->all;
    ARX_EACH_CANDIDATE (w, other) oldest = other->heard_at < oldest->heard_at ? other : oldest;
    *oldest = candidates->all[--candidates->count];
    candidate = --end;
  }
  bool silent = candidate == end || c->now > candidate->heard_at + SILENT;
  if (introduced && !silent && !candidate->introduced) return false;
  bool news = silent || score != candidate->score || introduced != candidate->introduced;
  if (candidate == end) {
    candidates->count++;
    *candidate = (arx_candidate){.sockets = sockets};
  }
  candidate->hello = *hello;
  candidate->score = score;
  candidate->introduced = introduced;
  candidate->heard_at = c->now;
  if (news) {
    candidate->unanswered = 0;
    start_afresh(w, candidate, GATHER * (1 + (unsigned)(ARX_BEST_PAIRING - score)));
    candidate->first_heard_at = w->lane_news_at = c->now;
    arx_remind(c, c->now + GATHER);
  }
  return news;
}

void arx_candidates_forget_sockets(arx_wireup *w, const arx_port_sockets *sockets) {
  arx_candidates *candidates = &w->discovery->candidates;
  for (size_t i = candidates->count; i-- > 0;)
    if (candidates->all[i].sockets == sockets) candidates->all[i] = candidates->all[--candidates->count];
}

/* ---- Dialling ---- */

static arx_dial plan(const arx_wireup *w, const arx_candidate *candidate, unsigned turn) {
  const arx_port_sockets *sockets = candidate->sockets;
  arx_dial dial = {.peer = candidate->hello.from,
                   .kind = ARX_LANE_SAME_BOX,
                   .connect_timeout = doubled(ARX_PATIENCE, setbacks_of(candidate), 3)};
  if (!sockets) return dial;
  dial.kind = is_rdma(candidate) ? ARX_LANE_RDMA : ARX_LANE_TCP;
  dial.port = &sockets->port;
  dial.peer_port = &candidate->hello.port;
  arx_pairing pairing =
      arx_pair_ports(dial.port, dial.peer_port, sockets->family, setbacks_of(candidate) / SETBACKS_BORNE);
  dial.address = pairing.local;
  dial.peer_address = pairing.remote;
  /* A switch between two jumbo-frame ports may drop large packets, so every other test uses small ones. */
  dial.mtu = candidate->failed_tests % 2 && dial.port->mtu > SMALL_MTU ? SMALL_MTU : dial.port->mtu;

  /* listening.c says what each of the first two ways can miss. */
  bool interface_first =
      candidate->score <= 1 || arx_port_shares_subnet(&w->ports, dial.port, sockets->family);
  dial.binding = turn == ROUNDABOUT_TURN          ? ARX_BIND_NONE
                 : interface_first == (turn == 0) ? ARX_BIND_INTERFACE
                                                  : ARX_BIND_ADDRESS;
  dial.to = candidate->hello.hint;
  if (dial.binding == ARX_BIND_NONE) return dial;
  memcpy(dial.to.address, pairing.remote.bytes, sizeof dial.to.address);
  dial.to.tcp_port = candidate->hello.tcp_port;
  return dial;
}

static arx_dial next_dial(const arx_wireup *w, const arx_candidate *candidate) {
  return plan(w, candidate, candidate->unanswered % ways_of(candidate));
}

static void back_off(arx_wireup *w, arx_candidate *candidate, bool unanswered) {
  uint64_t wait = doubled(FIRST_RETRY, setbacks_of(candidate), MOST_DOUBLINGS);
  *(unanswered ? &candidate->unanswered : &candidate->failures) += 1;
  retry_after(w, candidate, unanswered && candidate->unanswered % ways_of(candidate) ? GATHER : wait);
}

/* An introduction is no sign of life: the account that it comes from outlasts its process. */
static bool lives_since(const arx_wireup *w, const arx_candidate *candidate, uint64_t time) {
  if (!candidate->introduced) return candidate->heard_at > time;
  int index = arx_map_find(&w->map, candidate->hello.from.node);
  return index != ARX_NO_NODE && w->map.heard_at[index] > time;
}

static void dial_failed(arx_wireup *w, arx_candidate *candidate, const char *cause, bool unanswered) {
  arx_context *c = w->context;
  arx_dial dial = next_dial(w, candidate);
  back_off(w, candidate, unanswered);
  if (!candidate->sockets) return;
  arx_explain_dial(w, &dial, cause, unanswered, candidate->why, sizeof candidate->why);
  /* A peer that has just ended is no cause for a warning, and neither is a pair with no subnet in common. */
  bool answers = candidate->failed_at && lives_since(w, candidate, candidate->failed_at) &&
                 setbacks_of(candidate) >= SETBACKS_BORNE;
  bool alarming = answers && (candidate->score > 1 || candidate->introduced) && !candidate->warned;
  const arx_event *event = ARX_EVENT(
      DIAL_FAILED, .device = candidate->sockets->port.device, .peer_device = candidate->hello.port.device,
      .peer_box = candidate->hello.from.name, .why = candidate->why, .alarming = alarming);
  if (alarming)
    arx_emit_once(c, event);
  else
    arx_emit(event);
  candidate->warned |= alarming;
  candidate->failed_at = c->now;
}

/* Connecting a queue pair blocks for a second where ARP gets no answer, and a socket over the LAN does not
 * show that. */
static bool wire_answers(const arx_wireup *w, const arx_dial *dial) {
  const arx_context *c = w->context;
  return c->host.next_hop(dial->port, &dial->address, &dial->peer_address, c->config.udp_port).answers;
}

static void dial(arx_wireup *w, arx_candidate *candidate, arx_dial attempt) {
  char cause[ARX_ERROR_BYTES / 8] = "no answer";
  candidate->lane = NULL;
  if (!attempt.port ||
      (attempt.to.tcp_port && (attempt.binding != ARX_BIND_NONE || wire_answers(w, &attempt)))) {
    candidate->lane = arx_handshake_dial(w, &attempt);
    if (!candidate->lane) snprintf(cause, sizeof cause, "%m");
  }
  if (!candidate->lane && !attempt.trial) dial_failed(w, candidate, cause, true);
}

/* ---- Lanes that end ---- */

static bool is_for(const arx_candidate *candidate, const arx_lane *lane) {
  return candidate->hello.from.node == lane->peer.node && candidate->sockets && !arx_lane_is_stopgap(lane) &&
         candidate->sockets->family == arx_address_family(&lane->address) &&
         !strcmp(candidate->sockets->port.device, lane->port.device) &&
         !strcmp(candidate->hello.port.device, lane->peer_port.device);
}

/* Whether the lane was the last to a process that seems to have ended. If not, it will be heard again. */
static bool ends_acquaintance(const arx_wireup *w, const arx_lane *lane) {
  if (!lane->was_up || !(lane->loss == ARX_LOSS_PEER_GONE || arx_gossip_is_leaving(w, lane->peer.node)))
    return false;
  ARX_EACH_LANE (w->links, other) {
    if (other != lane && other->peer.node == lane->peer.node && other->state == ARX_UP) return false;
  }
  return true;
}

/* Both ends count a lane's failure, whichever has dialled, so that they back off in step. */
void arx_candidates_lane_closed(arx_wireup *w, const arx_lane *lane) {
  arx_candidates *candidates = &w->discovery->candidates;
  for (size_t i = ends_acquaintance(w, lane) ? candidates->count : 0; i-- > 0;)
    if (candidates->all[i].hello.from.node == lane->peer.node)
      candidates->all[i] = candidates->all[--candidates->count];
  ARX_EACH_CANDIDATE (w, candidate) {
    if (candidate->lane != lane && !is_for(candidate, lane)) continue;
    if (candidate->lane == lane) candidate->lane = NULL;
    if (lane->was_up && (lane->loss == ARX_LOSS_MEANT || w->context->now > lane->made_at + ARX_SECOND)) {
      start_afresh(w, candidate, GATHER);
      candidate->trials = 0;
      candidate->trial_at = 0;
    } else if (lane->loss == ARX_LOSS_MEANT) {
      retry_after(w, candidate, FIRST_RETRY);
    } else if (!lane->trial || lane->was_up) {
      candidate->failed_tests += lane->was_tested && !lane->was_up;
      if (lane->dialled)
        dial_failed(w, candidate, lane->why, arx_lane_unanswered(lane));
      else
        back_off(w, candidate, false);
    }
  }
}

/* ---- Choosing ---- */

static bool share_a_device(const arx_port *own, const arx_port *far, const arx_port *other_own,
                           const arx_port *other_far) {
  return !own || !other_own || !strcmp(own->device, other_own->device) ||
         !strcmp(far->device, other_far->device);
}

bool arx_pair_is_taken(const arx_wireup *w, const arx_port *own, uint64_t peer, const arx_port *far) {
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state != ARX_CLOSED && lane->peer.node == peer && !arx_lane_is_stopgap(lane) &&
        share_a_device(own, far, &lane->port, &lane->peer_port))
      return true;
  }
  return false;
}

static const arx_port *own_port(const arx_candidate *candidate) {
  return candidate->sockets ? &candidate->sockets->port : NULL;
}

/* The candidates that keep their two devices from worse ones, in lists by their node. */
typedef struct claims {
  arx_candidate *first[CLAIM_LISTS];
} claims;

static arx_candidate **claims_near(claims *all, const arx_candidate *candidate) {
  return &all->first[candidate->hello.from.node / 2 % CLAIM_LISTS];
}

static bool is_free(const arx_wireup *w, claims *all, const arx_candidate *candidate) {
  uint64_t peer = candidate->hello.from.node;
  for (const arx_candidate *other = *claims_near(all, candidate); other; other = other->next_claim) {
    if (other->hello.from.node == peer &&
        share_a_device(own_port(candidate), &candidate->hello.port, own_port(other), &other->hello.port))
      return false;
  }
  return !arx_pair_is_taken(w, own_port(candidate), peer, &candidate->hello.port);
}

static bool is_small(const arx_lane *lane) {
  return lane->mtu < lane->port.mtu && lane->mtu < lane->peer_port.mtu;
}

/* It mends one thing at a time, since the other may be beyond mending. */
static arx_dial plan_trial(const arx_wireup *w, const arx_candidate *candidate, const arx_lane *lane) {
  bool mends_mtu = is_small(lane) && (!lane->roundabout || candidate->trials % 3 == ROUNDABOUT_TURN);
  unsigned turn = !lane->roundabout ? candidate->unanswered % ways_of(candidate)
                  : mends_mtu       ? ROUNDABOUT_TURN
                                    : candidate->trials % 3 % ROUNDABOUT_TURN;
  arx_dial trial = plan(w, candidate, turn);
  trial.trial = true;
  trial.mtu = mends_mtu ? trial.port->mtu : lane->mtu;
  return trial;
}

/* What stopped large packets, or the cable's TCP, may have been a passing fault. So they are tried again,
 * ever more seldom, beside the lane that works. */
static void try_better_lane(arx_wireup *w, arx_candidate *candidate) {
  arx_context *c = w->context;
  const arx_lane *worse = NULL;
  if (!is_rdma(candidate)) return;
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state == ARX_CLOSED || !is_for(candidate, lane)) continue;
    if (lane->state != ARX_UP || lane->stalled) return;
    if (lane->dialled && (is_small(lane) || lane->roundabout)) worse = lane;
  }
  if (!worse || c->now < candidate->trial_at) return;
  if (candidate->trial_at) dial(w, candidate, plan_trial(w, candidate, worse));
  candidate->trial_at = c->now + doubled(FIRST_TRIAL, 2 * candidate->trials++, MOST_TRIAL_DOUBLINGS);
}

/* An introduced port is there for as long as its node's account says so. */
static void follow_account(const arx_wireup *w, arx_candidate *candidate) {
  int index = arx_map_find(&w->map, candidate->hello.from.node);
  for (size_t p = 0; index != ARX_NO_NODE && p < w->map.nodes[index].port_count; p++) {
    const arx_port *port = &w->map.nodes[index].ports[p];
    if (port->ifindex == candidate->hello.port.ifindex &&
        !memcmp(port->addresses, candidate->hello.port.addresses, sizeof port->addresses) &&
        w->map.heard_at[index] > candidate->heard_at)
      candidate->heard_at = w->map.heard_at[index];
  }
}

void arx_candidates_tick(arx_wireup *w) {
  arx_context *c = w->context;
  arx_candidates *candidates = &w->discovery->candidates;
  for (size_t i = candidates->count; i-- > 0;) {
    if (candidates->all[i].introduced) follow_account(w, &candidates->all[i]);
    if (c->now > candidates->all[i].heard_at + FORGET)
      candidates->all[i] = candidates->all[--candidates->count];
  }
  candidates->pending = false;
  claims all = {0};
  for (int score = ARX_BEST_PAIRING; score >= 0; score--) {
    ARX_EACH_CANDIDATE (w, candidate) {
      if (candidate->score != score || c->now > candidate->heard_at + SILENT ||
          (candidate->sockets && !candidate->sockets->port.up))
        continue;
      if (!is_free(w, &all, candidate)) {
        try_better_lane(w, candidate);
        continue;
      }
      unsigned setbacks = setbacks_of(candidate);
      candidates->pending |= !setbacks && (score > 1 || candidate->introduced) &&
                             c->now < candidate->first_heard_at + c->config.lane_timeout;
      if (setbacks < SETBACKS_BORNE) {
        candidate->next_claim = *claims_near(&all, candidate);
        *claims_near(&all, candidate) = candidate;
      }
      if (!candidate->sockets && c->self.node > candidate->hello.from.node) continue;
      if (c->now >= candidate->retry_at && !arx_pass_is_long(c)) dial(w, candidate, next_dial(w, candidate));
      if (!candidate->lane) arx_remind(c, candidate->retry_at);
    }
  }
}
