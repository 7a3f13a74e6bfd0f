/* A flow's timers: following changes of route, repeating control messages, and giving up. */
#include <inttypes.h>

#include "transport/flow/internal.h"

static bool time_to_retry(arx_flow *flow) {
  arx_context *c = flow->context;
  if (c->now < flow->retry_at) return false;
  if (flow->retry_gap < c->config.timeout / 16)
    flow->retry_gap = flow->retry_gap ? 2 * flow->retry_gap : ARX_FIRST_RETRY;
  flow->retry_at = c->now + flow->retry_gap;
  return true;
}

static void finish_closing(arx_flow *flow) {
  arx_context *c = flow->context;
  if (c->now > flow->heard_at + c->config.timeout) flow->owes_close = false;
  if (flow->owes_close && c->now >= flow->retry_at) arx_flow_send_close(flow);
  if (flow->state == ARX_FLOW_RELEASED && !flow->owes_close && !flow->active && !arx_flow_in_flight(flow))
    arx_flow_free(flow);
}

static void time_out(arx_flow *flow) {
  arx_flows *flows = flow->flows;
  char why[ARX_ERROR_BYTES] = "";
  uint64_t seconds = flows->context->config.timeout / ARX_SECOND;
  bool frozen = flow->peer && arx_wireup_frozen(flows->wireup, flow->peer, &flow->peer_address);
  if (flow->state == ARX_FLOW_LISTENING)
    arx_append(why, sizeof why, "no peer could connect for %" PRIu64 " s (ARX_TIMEOUT_S).", seconds);
  else if (frozen)
    arx_append(why, sizeof why,
               "%s, or a relay on the way to it, has been frozen for %" PRIu64 " s (ARX_ACCEPT_TIMEOUT_S).",
               flow->peer_address.box, flows->context->config.accept_timeout / ARX_SECOND);
  else if (!arx_route_to(flows->wireup, flow->peer)->path_count)
    arx_append(why, sizeof why, "no route from %s to %s for %" PRIu64 " s (ARX_TIMEOUT_S).",
               flows->context->self.name, flow->peer_address.box, seconds);
  else
    arx_append(why, sizeof why, "%s has not answered for %" PRIu64 " s (ARX_TIMEOUT_S).",
               flow->peer_address.box, seconds);
  if (!frozen) arx_explain_no_route(flows->wireup, flow->peer, why, sizeof why);
  flow->lost = true;
  arx_flow_fail(flow, ARX_ERROR_REMOTE, "%s", why);
}

/* Applies a listener's time limits. A healthy sender can be minutes late: NCCL connects at first use, and may
 * wait for a third rank. Returns whether the listener seems isolated. */
static bool await_sender(arx_flow *flow) {
  arx_flows *flows = flow->flows;
  arx_context *c = flow->context;
  if (!flow->waiting_since) return false; /* the limits start at the first call of arx_flow_ready */
  bool isolated = arx_wireup_is_isolated(flows->wireup, flow->made_at);
  /* A listener has no peer to hear from. So `heard_at` is when the listener last seemed reachable. */
  if (!isolated || flow->heard_at < flow->waiting_since) flow->heard_at = c->now;
  if (c->now > flow->waiting_since + c->config.timeout) arx_advise_on_silent_ports(flows->wireup);
  if (c->now > flow->heard_at + c->config.timeout)
    time_out(flow);
  else if (c->now > flow->waiting_since + c->config.accept_timeout)
    arx_flow_fail(flow, ARX_ERROR_TIMEOUT,
                  "no peer connected within %" PRIu64 " s (ARX_ACCEPT_TIMEOUT_S); see the other ranks' logs",
                  c->config.accept_timeout / ARX_SECOND);
  return isolated;
}

/* Keeps a sender on the best route. `settled` is false while lanes are still coming up. */
static void follow_map(arx_flow *flow, bool settled) {
  arx_flows *flows = flow->flows;
  arx_context *c = flow->context;
  const arx_route *route = arx_route_to(flows->wireup, flow->peer);
  arx_route one_lane;
  if (flow->only_lane >= 0) {
    arx_route_over_lane(&flows->wireup->map, (uint16_t)flow->only_lane, &one_lane);
    route = &one_lane;
  }
  /* A new flow waits for lanes that are still coming up, so that it need not change its route at once. */
  if (flow->epoch || settled || c->now > flow->waiting_since + c->config.timeout / 4)
    arx_sender_set_route(flow, route);
  if (!route->path_count &&
      (flow->peer == c->self.node || c->now > flow->waiting_since + ARX_BROADCAST_GRACE))
    arx_wireup_dial_node(flows->wireup, flow->peer, &flow->peer_address);
  if (!flow->epoch) arx_tick_by(c, c->now + (route->path_count ? 2 * ARX_MS : 20 * ARX_MS));
}

/* An idle flow fails over too, so that the user hears of the fault and `arx status` reaches all ranks. But a
 * relay that has exited is more likely the job's end. */
static bool needs_the_lan(const arx_flow *flow) {
  if (flow->state == ARX_FLOW_DRAINING || flow->only_lane >= 0) return false;
  if (flow->route.path_count)
    return !flow->flows->wireup->ports.rdma || arx_route_has(&flow->route, ARX_LANE_LAN);
  return !flow->relay_has_left || flow->posted > arx_flow_completed(flow);
}

/* Whether to go on waiting because the peer is frozen. A connected flow waits without limit. A flow that is
 * still connecting waits for ARX_ACCEPT_TIMEOUT_S, as it would for a late peer. */
static bool waits_for_frozen_peer(arx_flow *flow, bool connected) {
  arx_context *c = flow->context;
  return arx_wireup_frozen(flow->flows->wireup, flow->peer, &flow->peer_address) &&
         (connected || c->now < flow->waiting_since + c->config.accept_timeout);
}

/* Whether the flow's receives have no time limit for now: they were posted ahead of need
 * (ARX_FLOW_PREPOSTED), no caller waits for one (arx_await), and the peer has not closed the flow. */
static bool is_idle_preposted(const arx_flow *flow) {
  return flow->preposted && flow->state != ARX_FLOW_DRAINING &&
         atomic_load_explicit(&flow->awaited, memory_order_relaxed) <= arx_flow_completed(flow);
}

/* Probes a silent peer, and fails the flow at the time limit. A peer that is only slow to post still answers,
 * from its progress thread. No probe is sent before the flow has had a route (epoch 0): a listener learns
 * who its sender is from the sender's first control message, SYNC, and refuses a probe from anyone else. */
static void check_silence(arx_flow *flow) {
  arx_context *c = flow->context;
  bool connected = atomic_load_explicit(&flow->connected, memory_order_relaxed);
  if (connected && is_idle_preposted(flow)) flow->heard_at = c->now;
  uint64_t silence = flow->posted > arx_flow_completed(flow) || !connected ? c->now - flow->heard_at : 0;
  if (silence > c->config.timeout / 8 && waits_for_frozen_peer(flow, connected)) {
    flow->heard_at = c->now;
    return;
  }
  if (silence > c->config.timeout) {
    time_out(flow);
  } else if (flow->is_sender && flow->state == ARX_FLOW_SYNCING) {
    if (flow->route.path_count && time_to_retry(flow)) arx_sender_sync(flow);
  } else if (flow->epoch && silence > c->config.timeout / 8 && time_to_retry(flow)) {
    arx_flow_send_control(flow, &(arx_control){.type = ARX_CONTROL_PROBE});
  }
}

void arx_flows_tick(arx_flows *flows, bool routes_changed) {
  arx_context *c = flows->context;
  bool settled = arx_wireup_settled(flows->wireup), any_isolated = false;
  if (routes_changed) arx_incast_set_shares(flows);
  for (arx_flow *flow = LIST_FIRST(&flows->all), *next; flow; flow = next) {
    next = LIST_NEXT(flow, in_all);
    if (c->paused_for) {
      arx_skip_pause(c, &flow->heard_at);
      arx_skip_pause(c, &flow->waiting_since);
      arx_skip_pause(c, &flow->polled_at);
    }
    /* Closes an attempt to connect whose caller has stopped calling arx_connect_poll. */
    if (flow->polled_at && c->now > flow->polled_at + c->config.accept_timeout) arx_flow_release(flow, NULL);
    if (arx_flow_failed(flow)) {
      finish_closing(flow);
    } else if (flow->state == ARX_FLOW_LISTENING) {
      any_isolated |= await_sender(flow);
    } else {
      if (flow->is_sender && flow->state != ARX_FLOW_DRAINING && (routes_changed || !flow->route.path_count))
        follow_map(flow, settled);
      if (flow->is_sender && needs_the_lan(flow)) arx_wireup_fail_over(flows->wireup, flow->peer);
      check_silence(flow);
    }
  }
  if (any_isolated) arx_wireup_fail_over_all(flows->wireup);
}
