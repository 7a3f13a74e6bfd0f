/* A flow's timers: following the map, repeating notes, and giving up. */
#include <inttypes.h>

#include "transport/advice.h"
#include "transport/discovery.h"
#include "transport/flow.h"
#include "transport/gossip.h"
#include "transport/note.h"

#define FIRST_RETRY (100 * ARX_MS)
#define BROADCAST_GRACE (200 * ARX_MS) /* before a handle's addresses are tried */

bool arx_flow_in_flight(const arx_flow *flow) {
  for (size_t i = 0; i < ARX_FLOW_DEPTH; i++)
    if (flow->requests[i].in_flight) return true;
  return false;
}

static bool time_to_retry(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  if (f->now < flow->retry_at) return false;
  if (flow->retry_gap < f->config.timeout / 16)
    flow->retry_gap = flow->retry_gap ? 2 * flow->retry_gap : FIRST_RETRY;
  flow->retry_at = f->now + flow->retry_gap;
  return true;
}

void arx_flow_send_farewell(arx_flow *flow) {
  arx_note note = {.type = ARX_NOTE_CLOSE, .completed = arx_flow_completed(flow)};
  note.flags = (arx_flow_in_flight(flow) ? 0 : ARX_NOTE_STILL) | (flow->lost ? ARX_NOTE_LOST : 0);
  note.flags |= flow->farewell_kind;
  arx_note_set_reason(&note, &flow->farewell);
  arx_note_to_peer(flow, &note);
  flow->said_farewell = true;
  flow->retry_at = flow->fabric->now + FIRST_RETRY;
}

static void wind_up(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  if (f->now > flow->heard_at + f->config.timeout) flow->owes_farewell = false;
  if (flow->owes_farewell && f->now >= flow->retry_at) arx_flow_send_farewell(flow);
  if (flow->closed && !flow->owes_farewell && !flow->active && !arx_flow_in_flight(flow)) arx_flow_free(flow);
}

static void give_up(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  char why[ARX_ERROR_BYTES] = "";
  uint64_t seconds = f->config.timeout / ARX_SECOND;
  if (!flow->peer)
    arx_append(why, sizeof why, "no peer could connect for %" PRIu64 " s (ARX_TIMEOUT_S).", seconds);
  else if (!arx_route_to(f, flow->peer)->path_count)
    arx_append(why, sizeof why, "no route from %s to %s for %" PRIu64 " s (ARX_TIMEOUT_S).", f->self.name,
               flow->peer_name, seconds);
  else
    arx_append(why, sizeof why, "%s has not answered for %" PRIu64 " s (ARX_TIMEOUT_S).", flow->peer_name,
               seconds);
  arx_explain_no_route(f, why, sizeof why);
  flow->lost = true;
  arx_flow_fail(flow, ARX_ERROR_REMOTE, "%s", why);
}

/* RDMA lanes come up unasked. A TCP lane may come only once a sender has the handle, so there it is a bad
 * sign only to have lost one. */
static bool is_cut_off(const arx_fabric *f) {
  return !f->map.nodes[0].edge_count && (f->ports.rdma || f->lost_a_lane || !arx_ports_any_usable(&f->ports));
}

/* A sender can be minutes late and well: NCCL connects at first use, and it may wait for a third rank. */
static void await_sender(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  if (!flow->waiting_since) return;
  if (!is_cut_off(f) || flow->heard_at < flow->waiting_since) flow->heard_at = f->now;
  if (f->now > flow->waiting_since + f->config.timeout) arx_advise_on_silent_ports(f);
  if (f->now > flow->heard_at + f->config.timeout)
    give_up(flow);
  else if (f->now > flow->waiting_since + f->config.accept_timeout)
    arx_flow_fail(flow, ARX_ERROR_TIMEOUT,
                  "no peer connected within %" PRIu64 " s (ARX_ACCEPT_TIMEOUT_S); see the other ranks' logs",
                  f->config.accept_timeout / ARX_SECOND);
}

static void follow_map(arx_flow *flow, bool settled) {
  arx_fabric *f = flow->fabric;
  const arx_route *route = arx_route_to(f, flow->peer);
  arx_route one_lane;
  if (flow->only_lane >= 0) {
    arx_route_over_lane(&f->map, (uint16_t)flow->only_lane, &one_lane);
    route = &one_lane;
  }
  /* A new flow waits for lanes that are coming up, so that it starts on its lasting route. */
  if (flow->epoch || settled || f->now > flow->waiting_since + f->config.timeout / 4)
    arx_sender_adopt(flow, route);
  if (!route->path_count && (flow->peer == f->self.node || f->now > flow->waiting_since + BROADCAST_GRACE))
    arx_discovery_follow(f, &flow->handle);
  if (!flow->epoch) arx_remind(f, f->now + (route->path_count ? 2 * ARX_MS : 20 * ARX_MS));
}

/* A peer that is slow to post is not dead: its progress thread still answers probes. None goes out before
 * the first epoch, because a listener knows its sender only from the SYNC, and refuses a stranger. */
static void watch(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  bool waits =
      flow->posted > arx_flow_completed(flow) || !atomic_load_explicit(&flow->met, memory_order_relaxed);
  uint64_t silence = waits ? f->now - flow->heard_at : 0;
  if (silence > f->config.timeout) {
    give_up(flow);
  } else if (flow->sends && flow->syncing) {
    if (flow->route.path_count && time_to_retry(flow)) arx_sender_sync(flow);
  } else if (flow->epoch && silence > f->config.timeout / 8 && time_to_retry(flow)) {
    arx_note_to_peer(flow, &(arx_note){.type = ARX_NOTE_PROBE});
  }
}

void arx_flows_tick(arx_fabric *f) {
  bool settled = arx_discovery_settled(f), routes_changed = f->routes_changed;
  f->routes_changed = false;
  for (arx_flow *flow = f->flows, *next; flow; flow = next) {
    next = flow->next;
    if (flow->polled_at && f->now > flow->polled_at + f->config.accept_timeout) arx_flow_let_go(flow, NULL);
    if (arx_flow_failed(flow)) {
      wind_up(flow);
    } else if (!flow->peer) {
      await_sender(flow);
    } else {
      if (flow->sends && (routes_changed || !flow->route.path_count)) follow_map(flow, settled);
      watch(flow);
    }
  }
}
