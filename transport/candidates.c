#include "transport/candidates.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "topology/pairing.h"
#include "transport/advice.h"
#include "transport/handshake.h"

#define GATHER (5 * ARX_MS) /* for the rest of a neighbour's hellos, before choosing among them */
#define SILENT (2500 * ARX_MS)
#define FORGET (10 * ARX_SECOND)
#define FIRST_RETRY (50 * ARX_MS)
enum { MOST_DOUBLINGS = 9, PATIENCE = 2, SMALL_MTU = 1024 };

static bool same_pair(const arx_candidate *candidate, const arx_gate *gate, const arx_hello *hello) {
  return candidate->hello.from.node == hello->from.node && candidate->gate == gate &&
         (!gate || (candidate->hello.port.ifindex == hello->port.ifindex &&
                    !strcmp(candidate->hello.port.device, hello->port.device)));
}

bool arx_candidates_heard(arx_fabric *f, arx_candidates *candidates, const arx_gate *gate,
                          const arx_hello *hello) {
  if (hello->from.box == f->self.box) gate = NULL;
  int score = gate ? arx_pair_ports(&gate->port, &hello->port, gate->family, 0).score : ARX_BEST_PAIRING;
  arx_candidate *candidate = candidates->all, *end = candidate + candidates->count;
  while (candidate < end && !same_pair(candidate, gate, hello)) candidate++;
  if (score < 0 || candidate == candidates->all + ARX_MAX_CANDIDATES) return false;
  bool news = candidate == end || f->now > candidate->heard_at + SILENT || score != candidate->score;
  if (candidate == end) {
    candidates->count++;
    *candidate = (arx_candidate){.number = ++candidates->last_number, .gate = gate};
  }
  if (news) {
    candidate->failures = candidate->failed_tests = 0;
    candidate->first_heard_at = f->lane_news_at = f->now;
    candidate->retry_at = f->now + GATHER * (1 + (unsigned)(ARX_BEST_PAIRING - score));
    arx_remind(f, f->now + GATHER);
  }
  candidate->hello = *hello;
  candidate->score = score;
  candidate->heard_at = f->now;
  return news;
}

void arx_candidates_forget_gate(arx_candidates *candidates, const arx_gate *gate) {
  for (size_t i = candidates->count; i-- > 0;)
    if (candidates->all[i].gate == gate) candidates->all[i] = candidates->all[--candidates->count];
}

static void back_off(arx_fabric *f, arx_candidate *candidate, const char *why) {
  unsigned failures = candidate->failures++;
  candidate->retry_at = f->now + (FIRST_RETRY << (failures < MOST_DOUBLINGS ? failures : MOST_DOUBLINGS));
  if (!candidate->gate) return;
  char line[ARX_ERROR_BYTES];
  snprintf(line, sizeof line, "%s hears %s on %s, but no lane came up: %.400s", candidate->gate->port.device,
           candidate->hello.port.device, candidate->hello.from.name, why);
  /* A peer that has just ended is no cause for a warning, and neither is a pair with no subnet in common. */
  bool answers = candidate->heard_at > candidate->failed_at && failures;
  if (answers && candidate->score > 1 && !candidate->warned) {
    arx_advise_once(f, "%s", line);
    candidate->warned = true;
  } else {
    arx_log(ARX_LOG_INFO, "%s", line);
  }
  candidate->failed_at = f->now;
}

void arx_candidates_lane_ended(arx_candidates *candidates, const arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  for (size_t i = 0; i < candidates->count; i++) {
    arx_candidate *candidate = &candidates->all[i];
    if (candidate->number != lane->candidate) continue;
    if (lane->was_up && (lane->loss == ARX_LOSS_MEANT || f->now > lane->made_at + ARX_SECOND)) {
      candidate->failures = candidate->failed_tests = 0;
      candidate->retry_at = f->now + GATHER;
    } else {
      candidate->failed_tests += lane->was_tested && !lane->was_up;
      back_off(f, candidate, lane->why);
    }
  }
}

static bool shares_a_device(const arx_candidate *candidate, uint64_t peer, const arx_port *own,
                            const arx_port *far) {
  return candidate->hello.from.node == peer &&
         (!candidate->gate || !own || !strcmp(candidate->gate->port.device, own->device) ||
          !strcmp(candidate->hello.port.device, far->device));
}

static bool is_free(const arx_fabric *f, const arx_candidates *candidates, const arx_candidate *candidate) {
  ARX_EACH_LANE (f, lane) {
    if (lane->state != ARX_CLOSED && !arx_lane_is_stopgap(lane) &&
        shares_a_device(candidate, lane->peer.node, &lane->port, &lane->peer_port))
      return false;
  }
  for (size_t i = 0; i < candidates->count; i++) {
    const arx_candidate *other = &candidates->all[i];
    if (other->claims && shares_a_device(candidate, other->hello.from.node,
                                         other->gate ? &other->gate->port : NULL, &other->hello.port))
      return false;
  }
  return true;
}

static void dial(arx_fabric *f, arx_candidate *candidate) {
  const arx_gate *gate = candidate->gate;
  const arx_port *far = &candidate->hello.port;
  arx_dial attempt = {
      .peer = candidate->hello.from, .kind = ARX_LANE_SAME_BOX, .candidate = candidate->number};
  if (gate) {
    arx_pairing pairing = arx_pair_ports(&gate->port, far, gate->family, candidate->failures / PATIENCE);
    attempt.kind = gate->port.rdma && far->rdma ? ARX_LANE_RDMA : ARX_LANE_TCP;
    attempt.port = &gate->port;
    attempt.peer_port = far;
    attempt.address = pairing.local;
    attempt.peer_address = pairing.remote;
    attempt.tcp_port = (uint16_t)candidate->hello.tcp_port;
    /* A switch between two jumbo-frame ports may drop large packets, so every other test uses small ones. */
    attempt.mtu = candidate->failed_tests % 2 && gate->port.mtu > SMALL_MTU ? SMALL_MTU : gate->port.mtu;
  }
  if (!arx_handshake_dial(f, &attempt)) {
    char why[ARX_ERROR_BYTES / 4];
    snprintf(why, sizeof why, "%m");
    back_off(f, candidate, why);
  }
}

void arx_candidates_tick(arx_fabric *f, arx_candidates *candidates) {
  for (size_t i = candidates->count; i-- > 0;) {
    candidates->all[i].claims = false;
    if (f->now > candidates->all[i].heard_at + FORGET)
      candidates->all[i] = candidates->all[--candidates->count];
  }
  candidates->pending = false;
  for (int score = ARX_BEST_PAIRING; score >= 0; score--) {
    for (size_t i = 0; i < candidates->count; i++) {
      arx_candidate *candidate = &candidates->all[i];
      if (candidate->score != score || f->now > candidate->heard_at + SILENT ||
          (candidate->gate && !candidate->gate->port.up) || !is_free(f, candidates, candidate))
        continue;
      candidates->pending |=
          !candidate->failures && score > 1 && f->now < candidate->first_heard_at + f->config.lane_timeout;
      candidate->claims = candidate->failures < PATIENCE;
      if (f->self.node > candidate->hello.from.node) continue;
      if (f->now >= candidate->retry_at && !arx_pass_is_long(f))
        dial(f, candidate);
      else
        arx_remind(f, candidate->retry_at);
    }
  }
}
