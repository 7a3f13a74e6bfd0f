/* Candidates are pairs of ports, one here and one on a neighbour, that a lane might join. This file chooses
 * among them, dials them, and retries. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "topology/pairing.h"
#include "transport/wireup/internal.h"

#define GATHER_TIME (5 * ARX_MS)     /* the wait for a neighbour's other hellos, before choosing a pair */
#define SILENT_AFTER (2500 * ARX_MS) /* a candidate not heard for this long is not dialled */
#define FORGET_AFTER (10 * ARX_SECOND)
#define FIRST_RETRY (50 * ARX_MS)
#define FIRST_TRIAL (100 * ARX_MS)
enum {
  MAX_DOUBLINGS = 8,
  MAX_TRIAL_DOUBLINGS = 11,
  TOLERATED_FAILURES = 2, /* after this many, other addresses and worse candidates are tried */
  SMALL_MTU = 1024,
  CLAIM_LISTS = 128,
  OUT_OF_BAND_INDEX = 2, /* the binding_index of a dial over the LAN; 0 and 1 go over the cable */
};

static uint64_t doubled(uint64_t time, unsigned times, unsigned max) {
  return time << (times < max ? times : max);
}

static bool is_rdma(const arx_candidate *candidate) {
  return candidate->sockets && candidate->sockets->port.rdma && candidate->hello.port.rdma;
}

/* How many arx_binding values the candidate's dials try in turn. Only an RDMA lane also tries ARX_BIND_NONE:
 * its data does not use its socket, so the socket may go over the LAN. */
static unsigned binding_count(const arx_candidate *candidate) {
  return is_rdma(candidate) ? 3 : candidate->sockets ? 2 : 1;
}

/* Each full round of unanswered dials, one with each binding, counts as one failure. */
static unsigned failed_attempts(const arx_candidate *candidate) {
  return candidate->failures + candidate->unanswered / binding_count(candidate);
}

/* Schedules the next dial. The node with the lower id dials first. The node with the higher id waits longer,
 * and so dials only if the first dial has failed, as when the higher node's firewall refuses incoming
 * connections. */
static void retry_after(const arx_wireup *w, arx_candidate *candidate, uint64_t wait) {
  const arx_context *c = w->context;
  candidate->retry_at = c->now + wait + (c->self.node > candidate->hello.from.node ? ARX_CONNECT_TIMEOUT : 0);
}

static void reset_attempts(const arx_wireup *w, arx_candidate *candidate, uint64_t wait) {
  candidate->failures = candidate->failed_tests = 0;
  candidate->unanswered = candidate->unanswered % binding_count(candidate) %
                          OUT_OF_BAND_INDEX; /* keeps the binding that worked, unless it is the LAN */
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
                          bool from_map) {
  arx_context *c = w->context;
  if (hello->from.box == c->self.box) sockets = NULL;
  int score =
      sockets ? arx_pair_ports(&sockets->port, &hello->port, sockets->family, 0).score : ARX_BEST_PAIRING;
  arx_candidate *candidate = w->candidates, *end = candidate + w->candidate_count;
  while (candidate < end && !same_pair(candidate, sockets, hello)) candidate++;
  if (score < 0) return false;
  /* A full table drops its stalest candidate, whose process has probably ended. */
  if (candidate == w->candidates + ARX_MAX_CANDIDATES) {
    arx_candidate *oldest = w->candidates;
    ARX_EACH_CANDIDATE (w, other) oldest = other->heard_at < oldest->heard_at ? other : oldest;
    *oldest = w->candidates[--w->candidate_count];
    candidate = --end;
  }
  bool silent = candidate == end || c->now > candidate->heard_at + SILENT_AFTER;
  if (from_map && !silent && !candidate->from_map) return false;
  bool changed = silent || score != candidate->score || from_map != candidate->from_map;
  if (candidate == end) {
    w->candidate_count++;
    *candidate = (arx_candidate){.sockets = sockets};
  }
  candidate->hello = *hello;
  candidate->score = score;
  candidate->from_map = from_map;
  candidate->heard_at = c->now;
  if (changed) {
    candidate->unanswered = 0;
    reset_attempts(w, candidate, GATHER_TIME * (1 + (unsigned)(ARX_BEST_PAIRING - score)));
    candidate->first_heard_at = w->last_change_at = c->now;
    arx_tick_by(c, c->now + GATHER_TIME);
  }
  return changed;
}

void arx_candidates_forget_sockets(arx_wireup *w, const arx_port_sockets *sockets) {
  for (size_t i = w->candidate_count; i-- > 0;)
    if (w->candidates[i].sockets == sockets) w->candidates[i] = w->candidates[--w->candidate_count];
}

/* ---- Dialling ---- */

static arx_dial plan_dial(const arx_wireup *w, const arx_candidate *candidate, unsigned binding_index) {
  const arx_port_sockets *sockets = candidate->sockets;
  arx_dial dial = {.peer = candidate->hello.from,
                   .kind = ARX_LANE_SAME_BOX,
                   .connect_timeout = doubled(ARX_CONNECT_TIMEOUT, failed_attempts(candidate), 3)};
  if (!sockets) return dial;
  dial.kind = is_rdma(candidate) ? ARX_LANE_RDMA : ARX_LANE_TCP;
  dial.port = &sockets->port;
  dial.peer_port = &candidate->hello.port;
  arx_pairing pairing = arx_pair_ports(dial.port, dial.peer_port, sockets->family,
                                       failed_attempts(candidate) / TOLERATED_FAILURES);
  dial.address = pairing.local;
  dial.peer_address = pairing.remote;
  /* A switch between two jumbo-frame ports may drop large packets, so every other test uses small ones. */
  dial.mtu = candidate->failed_tests % 2 && dial.port->mtu > SMALL_MTU ? SMALL_MTU : dial.port->mtu;

  /* The comment on by_interface in listening.c says when each of the two bindings fails. */
  bool interface_first =
      candidate->score < ARX_SHARED_SUBNET || arx_port_shares_subnet(&w->ports, dial.port, sockets->family);
  dial.binding = binding_index == OUT_OF_BAND_INDEX        ? ARX_BIND_NONE
                 : interface_first == (binding_index == 0) ? ARX_BIND_INTERFACE
                                                           : ARX_BIND_ADDRESS;
  dial.to = candidate->hello.hint;
  if (dial.binding == ARX_BIND_NONE) return dial;
  memcpy(dial.to.address, pairing.remote.bytes, sizeof dial.to.address);
  dial.to.tcp_port = candidate->hello.tcp_port;
  return dial;
}

static arx_dial next_dial(const arx_wireup *w, const arx_candidate *candidate) {
  return plan_dial(w, candidate, candidate->unanswered % binding_count(candidate));
}

static void back_off(arx_wireup *w, arx_candidate *candidate, bool unanswered) {
  uint64_t wait = doubled(FIRST_RETRY, failed_attempts(candidate), MAX_DOUBLINGS);
  *(unanswered ? &candidate->unanswered : &candidate->failures) += 1;
  retry_after(w, candidate,
              unanswered && candidate->unanswered % binding_count(candidate) ? GATHER_TIME : wait);
}

/* Whether the peer has been heard since `time`. For a candidate from the map, that takes a link-state record
 * received after `time`, since a record stays on the map after its process has ended. */
static bool lives_since(const arx_wireup *w, const arx_candidate *candidate, uint64_t time) {
  if (!candidate->from_map) return candidate->heard_at > time;
  int index = arx_map_find(&w->map, candidate->hello.from.node);
  return index != ARX_NO_NODE && w->map.heard_at[index] > time;
}

static void dial_failed(arx_wireup *w, arx_candidate *candidate, const char *cause, bool unanswered) {
  arx_context *c = w->context;
  arx_dial dial = next_dial(w, candidate);
  back_off(w, candidate, unanswered);
  /* An exiting peer stops listening before its last lane closes, which is no fault to explain. */
  if (!candidate->sockets || (unanswered && arx_gossip_is_leaving(w, candidate->hello.from.node))) return;
  arx_explain_dial(w, &dial, cause, unanswered, candidate->why, sizeof candidate->why);
  /* A peer that has just ended is no cause for a warning, and neither is a pair with no subnet in common. */
  bool live_peer_keeps_failing = candidate->failed_at && lives_since(w, candidate, candidate->failed_at) &&
                                 failed_attempts(candidate) >= TOLERATED_FAILURES;
  bool warns = live_peer_keeps_failing && (candidate->score >= ARX_SHARED_SUBNET || candidate->from_map) &&
               !candidate->warned;
  const arx_event *event = ARX_EVENT(
      DIAL_FAILED, .device = candidate->sockets->port.device, .peer_device = candidate->hello.port.device,
      .peer_box = candidate->hello.from.name, .why = candidate->why, .warns = warns);
  if (warns)
    arx_emit_once(c, event);
  else
    arx_emit(event);
  candidate->warned |= warns;
  candidate->failed_at = c->now;
}

/* Whether ARP gets an answer on the cable. Without one, connecting a queue pair blocks for a second. A socket
 * over the LAN connects even if the cable is dead, so a dial over the LAN checks ARP first. */
static bool arp_is_answered(const arx_wireup *w, const arx_dial *dial) {
  const arx_context *c = w->context;
  return c->host.next_hop(dial->port, &dial->address, &dial->peer_address, c->config.udp_port).resolved;
}

static void dial(arx_wireup *w, arx_candidate *candidate, arx_dial attempt) {
  char cause[ARX_ERROR_BYTES / 8] = "no answer";
  candidate->lane = NULL;
  if (!attempt.port ||
      (attempt.to.tcp_port && (attempt.binding != ARX_BIND_NONE || arp_is_answered(w, &attempt)))) {
    candidate->lane = arx_handshake_dial(w, &attempt);
    if (!candidate->lane) snprintf(cause, sizeof cause, "%m");
  }
  if (!candidate->lane && !attempt.trial) dial_failed(w, candidate, cause, true);
}

/* ---- Lanes that end ---- */

static bool lane_joins_pair(const arx_candidate *candidate, const arx_lane *lane) {
  return candidate->hello.from.node == lane->peer.node && candidate->sockets && !arx_lane_is_fallback(lane) &&
         candidate->sockets->family == arx_address_family(&lane->address) &&
         !strcmp(candidate->sockets->port.device, lane->port.device) &&
         !strcmp(candidate->hello.port.device, lane->peer_port.device);
}

/* Whether this was the last lane to a process that seems to have ended. If the process still runs, its hellos
 * make new candidates. */
static bool peer_has_ended(const arx_wireup *w, const arx_lane *lane) {
  if (!lane->was_up || !(lane->loss == ARX_LOSS_PEER_GONE || arx_gossip_is_leaving(w, lane->peer.node)))
    return false;
  ARX_EACH_LANE (w->links, other) {
    if (other != lane && other->peer.node == lane->peer.node && other->state == ARX_UP) return false;
  }
  return true;
}

/* Both ends count a lane's failure, whichever has dialled, so that they back off at the same rate. */
void arx_candidates_lane_closed(arx_wireup *w, const arx_lane *lane) {
  for (size_t i = peer_has_ended(w, lane) ? w->candidate_count : 0; i-- > 0;)
    if (w->candidates[i].hello.from.node == lane->peer.node)
      w->candidates[i] = w->candidates[--w->candidate_count];
  ARX_EACH_CANDIDATE (w, candidate) {
    if (candidate->lane != lane && !lane_joins_pair(candidate, lane)) continue;
    if (candidate->lane == lane) candidate->lane = NULL;
    if (lane->was_up && (lane->loss == ARX_LOSS_INTENDED || w->context->now > lane->made_at + ARX_SECOND)) {
      reset_attempts(w, candidate, GATHER_TIME);
      candidate->trials = 0;
      candidate->trial_at = 0;
    } else if (lane->loss == ARX_LOSS_INTENDED) {
      retry_after(w, candidate, FIRST_RETRY);
    } else if (!lane->trial || lane->was_up) {
      candidate->failed_tests += lane->was_connected && !lane->was_up;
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
    if (lane->state != ARX_CLOSED && lane->peer.node == peer && !arx_lane_is_fallback(lane) &&
        share_a_device(own, far, &lane->port, &lane->peer_port))
      return true;
  }
  return false;
}

static const arx_port *own_port(const arx_candidate *candidate) {
  return candidate->sockets ? &candidate->sockets->port : NULL;
}

/* Whether both of the candidate's devices are free. A device is taken if it has a lane between these two
 * nodes. It is also taken if a candidate in `claims` for the same peer uses it. `claims` lists the candidates
 * that come first and are still being dialled. */
static bool is_free(const arx_wireup *w, const arx_candidate *claims, const arx_candidate *candidate) {
  uint64_t peer = candidate->hello.from.node;
  for (const arx_candidate *other = claims; other; other = other->next_claim) {
    if (other->hello.from.node == peer &&
        share_a_device(own_port(candidate), &candidate->hello.port, own_port(other), &other->hello.port))
      return false;
  }
  return !arx_pair_is_taken(w, own_port(candidate), peer, &candidate->hello.port);
}

static bool has_reduced_mtu(const arx_lane *lane) {
  return lane->mtu < lane->port.mtu && lane->mtu < lane->peer_port.mtu;
}

/* Plans a trial (see try_better_lane). Each trial either raises the MTU or moves the socket to the cable, not
 * both: one of the two may be possible without the other. */
static arx_dial plan_trial(const arx_wireup *w, const arx_candidate *candidate, const arx_lane *lane) {
  bool raises_mtu =
      has_reduced_mtu(lane) && (!lane->out_of_band || candidate->trials % 3 == OUT_OF_BAND_INDEX);
  unsigned binding_index = !lane->out_of_band ? candidate->unanswered % binding_count(candidate)
                           : raises_mtu       ? OUT_OF_BAND_INDEX
                                              : candidate->trials % 3 % OUT_OF_BAND_INDEX;
  arx_dial trial = plan_dial(w, candidate, binding_index);
  trial.trial = true;
  trial.mtu = raises_mtu ? trial.port->mtu : lane->mtu;
  return trial;
}

/* Dials a *trial*: a second lane beside one that has a reduced MTU or a socket over the LAN. The fault that
 * forced the worse lane may have passed. Trials come at growing intervals, and one that comes up replaces the
 * old lane. */
static void try_better_lane(arx_wireup *w, arx_candidate *candidate) {
  arx_context *c = w->context;
  const arx_lane *worse = NULL;
  if (!is_rdma(candidate)) return;
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state == ARX_CLOSED || !lane_joins_pair(candidate, lane)) continue;
    if (lane->state != ARX_UP || lane->stalled) return;
    if (lane->dialled && (has_reduced_mtu(lane) || lane->out_of_band)) worse = lane;
  }
  if (!worse || c->now < candidate->trial_at) return;
  /* `trial_at` is 0 on the first call, which only schedules the first trial. */
  if (candidate->trial_at) dial(w, candidate, plan_trial(w, candidate, worse));
  candidate->trial_at = c->now + doubled(FIRST_TRIAL, 2 * candidate->trials++, MAX_TRIAL_DOUBLINGS);
}

/* A candidate from the map counts as heard whenever a record of its node arrives that lists its port. */
static void refresh_from_map(const arx_wireup *w, arx_candidate *candidate) {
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
  for (size_t i = w->candidate_count; i-- > 0;) {
    if (w->candidates[i].from_map) refresh_from_map(w, &w->candidates[i]);
    if (c->now > w->candidates[i].heard_at + FORGET_AFTER)
      w->candidates[i] = w->candidates[--w->candidate_count];
  }
  w->first_dial_pending = false;
  const arx_candidate *claims_by_node[CLAIM_LISTS] = {0}; /* a hash table, chained by next_claim */
  for (int score = ARX_BEST_PAIRING; score >= 0; score--) {
    ARX_EACH_CANDIDATE (w, candidate) {
      if (candidate->score != score || c->now > candidate->heard_at + SILENT_AFTER ||
          (candidate->sockets && !candidate->sockets->port.up))
        continue;
      const arx_candidate **claims = &claims_by_node[candidate->hello.from.node / 2 % CLAIM_LISTS];
      if (!is_free(w, *claims, candidate)) {
        try_better_lane(w, candidate);
        continue;
      }
      /* The peer has changed to RDMA since its hello, and has taken this dial as a fallback lane. */
      if (candidate->lane) continue;
      unsigned failed = failed_attempts(candidate);
      w->first_dial_pending |= !failed && (score >= ARX_SHARED_SUBNET || candidate->from_map) &&
                               c->now < candidate->first_heard_at + c->config.lane_timeout;
      if (failed < TOLERATED_FAILURES) {
        candidate->next_claim = *claims;
        *claims = candidate;
      }
      /* Within a box, only the node with the lower id dials. */
      if (!candidate->sockets && c->self.node > candidate->hello.from.node) continue;
      if (c->now >= candidate->retry_at && !arx_pass_is_long(c)) dial(w, candidate, next_dial(w, candidate));
      if (!candidate->lane) arx_tick_by(c, candidate->retry_at);
    }
  }
}
