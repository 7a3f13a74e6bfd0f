/* Pairs of ports that have heard each other, and which of them become lanes. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "topology/pairing.h"
#include "transport/wireup/internal.h"

#define GATHER (5 * ARX_MS) /* for the rest of a neighbour's hellos, before choosing among them */
#define SILENT (2500 * ARX_MS)
#define FORGET (10 * ARX_SECOND)
#define FIRST_RETRY (50 * ARX_MS)
enum { MOST_DOUBLINGS = 9, PATIENCE = 2, SMALL_MTU = 1024 };

static bool same_pair(const arx_candidate *candidate, const arx_port_sockets *sockets,
                      const arx_hello *hello) {
  return candidate->hello.from.node == hello->from.node && candidate->sockets == sockets &&
         (!sockets || (candidate->hello.port.ifindex == hello->port.ifindex &&
                       !strcmp(candidate->hello.port.device, hello->port.device)));
}

bool arx_candidates_heard(arx_wireup *w, arx_candidates *candidates, const arx_port_sockets *sockets,
                          const arx_hello *hello) {
  arx_context *c = w->context;
  if (hello->from.box == c->self.box) sockets = NULL;
  int score =
      sockets ? arx_pair_ports(&sockets->port, &hello->port, sockets->family, 0).score : ARX_BEST_PAIRING;
  arx_candidate *candidate = candidates->all, *end = candidate + candidates->count;
  while (candidate < end && !same_pair(candidate, sockets, hello)) candidate++;
  if (score < 0 || candidate == candidates->all + ARX_MAX_CANDIDATES) return false;
  bool news = candidate == end || c->now > candidate->heard_at + SILENT || score != candidate->score;
  if (candidate == end) {
    candidates->count++;
    *candidate = (arx_candidate){.sockets = sockets};
  }
  if (news) {
    candidate->failures = candidate->failed_tests = 0;
    candidate->first_heard_at = w->lane_news_at = c->now;
    candidate->retry_at = c->now + GATHER * (1 + (unsigned)(ARX_BEST_PAIRING - score));
    arx_remind(c, c->now + GATHER);
  }
  candidate->hello = *hello;
  candidate->score = score;
  candidate->heard_at = c->now;
  return news;
}

void arx_candidates_forget_sockets(arx_candidates *candidates, const arx_port_sockets *sockets) {
  for (size_t i = candidates->count; i-- > 0;)
    if (candidates->all[i].sockets == sockets) candidates->all[i] = candidates->all[--candidates->count];
}

static void back_off(arx_wireup *w, arx_candidate *candidate, const char *why) {
  arx_context *c = w->context;
  unsigned failures = candidate->failures++;
  candidate->retry_at = c->now + (FIRST_RETRY << (failures < MOST_DOUBLINGS ? failures : MOST_DOUBLINGS));
  if (!candidate->sockets) return;
  /* A peer that has just ended is no cause for a warning, and neither is a pair with no subnet in common. */
  bool answers = candidate->heard_at > candidate->failed_at && failures;
  bool alarming = answers && candidate->score > 1 && !candidate->warned;
  const arx_event *event = ARX_EVENT(
      DIAL_FAILED, .device = candidate->sockets->port.device, .peer_device = candidate->hello.port.device,
      .peer_box = candidate->hello.from.name, .why = why, .alarming = alarming);
  if (alarming)
    arx_emit_once(c, event);
  else
    arx_emit(event);
  candidate->warned |= alarming;
  candidate->failed_at = c->now;
}

void arx_candidates_lane_closed(arx_wireup *w, arx_candidates *candidates, const arx_lane *lane) {
  for (size_t i = 0; i < candidates->count; i++) {
    arx_candidate *candidate = &candidates->all[i];
    if (candidate->lane != lane) continue;
    candidate->lane = NULL;
    if (lane->was_up && (lane->loss == ARX_LOSS_MEANT || w->context->now > lane->made_at + ARX_SECOND)) {
      candidate->failures = candidate->failed_tests = 0;
      candidate->retry_at = w->context->now + GATHER;
    } else {
      candidate->failed_tests += lane->was_tested && !lane->was_up;
      back_off(w, candidate, lane->why);
    }
  }
}

static bool shares_a_device(const arx_candidate *candidate, uint64_t peer, const arx_port *own,
                            const arx_port *far) {
  return candidate->hello.from.node == peer &&
         (!candidate->sockets || !own || !strcmp(candidate->sockets->port.device, own->device) ||
          !strcmp(candidate->hello.port.device, far->device));
}

static bool is_free(const arx_wireup *w, const arx_candidates *candidates, const arx_candidate *candidate) {
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state != ARX_CLOSED && !arx_lane_is_stopgap(lane) &&
        shares_a_device(candidate, lane->peer.node, &lane->port, &lane->peer_port))
      return false;
  }
  for (size_t i = 0; i < candidates->count; i++) {
    const arx_candidate *other = &candidates->all[i];
    if (other->claims && shares_a_device(candidate, other->hello.from.node,
                                         other->sockets ? &other->sockets->port : NULL, &other->hello.port))
      return false;
  }
  return true;
}

static void dial(arx_wireup *w, arx_candidate *candidate) {
  const arx_port_sockets *sockets = candidate->sockets;
  const arx_port *far = &candidate->hello.port;
  arx_dial attempt = {.peer = candidate->hello.from, .kind = ARX_LANE_SAME_BOX};
  if (sockets) {
    arx_pairing pairing =
        arx_pair_ports(&sockets->port, far, sockets->family, candidate->failures / PATIENCE);
    attempt.kind = sockets->port.rdma && far->rdma ? ARX_LANE_RDMA : ARX_LANE_TCP;
    attempt.port = &sockets->port;
    attempt.peer_port = far;
    attempt.address = pairing.local;
    attempt.peer_address = pairing.remote;
    attempt.tcp_port = (uint16_t)candidate->hello.tcp_port;
    /* A switch between two jumbo-frame ports may drop large packets, so every other test uses small ones. */
    attempt.mtu =
        candidate->failed_tests % 2 && sockets->port.mtu > SMALL_MTU ? SMALL_MTU : sockets->port.mtu;
  }
  candidate->lane = arx_handshake_dial(w, &attempt);
  if (!candidate->lane) {
    char why[ARX_ERROR_BYTES / 4];
    snprintf(why, sizeof why, "%m");
    back_off(w, candidate, why);
  }
}

void arx_candidates_tick(arx_wireup *w, arx_candidates *candidates) {
  arx_context *c = w->context;
  for (size_t i = candidates->count; i-- > 0;) {
    candidates->all[i].claims = false;
    if (c->now > candidates->all[i].heard_at + FORGET)
      candidates->all[i] = candidates->all[--candidates->count];
  }
  candidates->pending = false;
  for (int score = ARX_BEST_PAIRING; score >= 0; score--) {
    for (size_t i = 0; i < candidates->count; i++) {
      arx_candidate *candidate = &candidates->all[i];
      if (candidate->score != score || c->now > candidate->heard_at + SILENT ||
          (candidate->sockets && !candidate->sockets->port.up) || !is_free(w, candidates, candidate))
        continue;
      candidates->pending |=
          !candidate->failures && score > 1 && c->now < candidate->first_heard_at + c->config.lane_timeout;
      candidate->claims = candidate->failures < PATIENCE;
      if (c->self.node > candidate->hello.from.node) continue;
      if (c->now >= candidate->retry_at && !arx_pass_is_long(c))
        dial(w, candidate);
      else
        arx_remind(c, candidate->retry_at);
    }
  }
}
