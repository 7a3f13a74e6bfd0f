/* The life of lanes: making them, their time limits, and closing them. */
#include <stdlib.h>

#include "transport/link/internal.h"

arx_lane *arx_lane_new(arx_links *links, int fd) {
  arx_context *c = links->context;
  for (int tries = 0; tries < ARX_MAX_LANES && links->lane_at[++links->last_lane_id % ARX_MAX_LANES];)
    tries++;
  uint16_t lane_id = links->last_lane_id;
  arx_lane *lane = links->lane_at[lane_id % ARX_MAX_LANES] ? NULL : calloc(1, sizeof *lane);
  if (!lane || !c->host.watch(fd, (arx_watch){ARX_ON_LANE, lane_id}, false) ||
      !arx_socket_open(&lane->socket, &c->host, fd)) {
    c->host.close(fd);
    free(lane);
    return NULL;
  }
  lane->context = c;
  lane->links = links;
  lane->id = lane_id;
  lane->bulk_by_socket = links->bulk_by_socket;
  lane->heartbeat_gap = c->config.lane_timeout / ARX_HEARTBEATS;
  lane->made_at = lane->heard_at = lane->heartbeat_at = c->now;
  links->lane_at[lane_id % ARX_MAX_LANES] = lane;
  arx_lane **end = &links->lanes;
  while (*end) end = &(*end)->next;
  *end = lane;
  return lane;
}

bool arx_lane_open(arx_lane *lane) {
  arx_error error;
  bool rdma = lane->kind == ARX_LANE_RDMA;
  arx_status status = rdma ? arx_verbs_open_lane(lane, &error) : ARX_OK;
  if (!rdma || lane->qps) lane->ops = rdma ? &arx_verbs_ops : &arx_stream_ops;
  if (rdma && !status) arx_verbs_expect_writes(lane);
  if (status || lane->links->callbacks.opened(lane, &error))
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%.380s", error.text);
  return lane->state == ARX_JOINING;
}

bool arx_lane_connect(arx_lane *lane, const arx_verbs_end *far) {
  arx_error error;
  if (far->mtu < lane->mtu) lane->mtu = far->mtu;
  if (lane->qps && arx_verbs_connect(lane, far, &error)) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%.380s", error.text);
    return false;
  }
  if (lane->qps && lane->bulk_by_socket) lane->ops = &arx_mixed_ops;
  uint64_t megabits = arx_lane_megabits(lane);
  lane->nominal_ns_per_mib = 1 + (UINT64_C(8000) << 20) / (megabits ? megabits : 1);
  lane->state = ARX_TESTING;
  lane->was_connected = true;
  arx_keep_polling(lane->context);
  return true;
}

void arx_lane_test(arx_lane *lane) {
  if (lane->state != ARX_TESTING) return;
  if (!lane->qps)
    arx_lane_passed_test(lane);
  else if (lane->dialled)
    arx_verbs_send_test(lane);
}

/* Whether to leave an accepted socket unread for now: its JOIN would start to make a lane, and this pass has
 * no time left for that. */
static bool must_wait(const arx_lane *lane) {
  return lane->state == ARX_JOINING && !lane->dialled && arx_pass_is_long(lane->context);
}

void arx_links_ready(arx_links *links, uint32_t lane_id) {
  arx_lane *lane = arx_lane_any(links, lane_id);
  if (!lane || must_wait(lane)) return; /* the socket stays ready, and is reported again */
  arx_socket_flush(&lane->socket);
  arx_lane_read(lane);
}

/* A silent peer is frozen, and not gone, if its kernel still acknowledges this end's heartbeats. To mark a
 * lane as stalled, the acknowledgement must be less than half of ARX_LANE_TIMEOUT_MS old: an older one may
 * have come just before the cable was cut. */
static bool peer_is_frozen(const arx_lane *lane) {
  const arx_context *c = lane->context;
  return (lane->state == ARX_UP || (lane->on_demand && !arx_lane_unanswered(lane))) &&
         c->host.acknowledges(lane->socket.fd, c->config.lane_timeout / (lane->stalled ? 1 : 2));
}

static void check_limits(arx_lane *lane) {
  arx_context *c = lane->context;
  uint64_t limit = c->config.lane_timeout;
  if (arx_lane_unanswered(lane)) arx_socket_flush(&lane->socket);
  if (c->now > lane->heard_at + limit) arx_lane_read(lane); /* this process may have been the slow one */
  bool silent = c->now > lane->heard_at + limit;
  if (arx_lane_unanswered(lane) && c->now >= lane->connect_by)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "no answer");
  else if (silent && peer_is_frozen(lane))
    arx_lane_set_stalled(lane, true);
  else if (silent || (lane->state != ARX_UP && c->now > lane->made_at + 2 * limit))
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%s within %llu ms (ARX_LANE_TIMEOUT_MS)",
                  lane->state == ARX_TESTING ? "no test write crossed it" : "no answer",
                  (unsigned long long)(limit / ARX_MS));
}

void arx_links_tick(arx_links *links) {
  arx_context *c = links->context;
  arx_verbs_destroy_retired(links, c->now);
  ARX_EACH_LANE (links, lane) {
    if (lane->state == ARX_UP) arx_skip_pause(c, &lane->heard_at);
    if (lane->state >= ARX_FAILED || must_wait(lane)) continue;
    check_limits(lane);
    if (lane->state >= ARX_FAILED || (lane->state == ARX_JOINING && !lane->stalled)) continue;
    if (c->now >= lane->heartbeat_at) {
      arx_lane_send_message(lane, ARX_MESSAGE_HEARTBEAT, NULL, 0);
      lane->heartbeat_at =
          c->now - c->now % lane->heartbeat_gap + lane->heartbeat_gap; /* one wake-up serves all lanes */
    }
    arx_tick_by(c, lane->heartbeat_at);
    if (lane->state == ARX_UP && lane->qps) arx_verbs_watch(lane);
  }
}

static void close_lane(arx_lane *lane) {
  if (lane->was_up) {
    arx_lane_read(lane); /* a send can fail before the last frames, or the BYE, have been read */
    if (lane->loss == ARX_LOSS_INTENDED) arx_lane_send_message(lane, ARX_MESSAGE_BYE, NULL, 0);
  }
  if (lane->ops) lane->ops->close(lane);
  if (lane->loss == ARX_LOSS_INTENDED) lane->links->dropped[lane->id % ARX_MAX_LANES] = lane->id;
  lane->links->callbacks.closed(lane);
  arx_socket_close(&lane->socket);
  lane->links->lane_at[lane->id % ARX_MAX_LANES] = NULL;
  lane->state = ARX_CLOSED;
}

void arx_links_reap(arx_links *links) {
  ARX_EACH_LANE (links, lane) {
    if (lane->state == ARX_FAILED) close_lane(lane);
  }
  for (arx_lane **at = &links->lanes; *at;) {
    arx_lane *lane = *at;
    if (lane->state != ARX_CLOSED || !links->callbacks.forget(lane)) {
      at = &lane->next;
      continue;
    }
    *at = lane->next;
    for (int queue = 0; queue < ARX_FRAME_QUEUES; queue++) {
      arx_memory_release(lane->pools[queue].memory);
      free(lane->pools[queue].slots);
    }
    free(lane);
  }
}

void arx_links_close(arx_links *links) {
  ARX_EACH_LANE (links, lane) arx_lane_fail(lane, ARX_LOSS_INTENDED, "this process is exiting");
  arx_links_reap(links);
  arx_verbs_destroy_retired(links, UINT64_MAX);
}
