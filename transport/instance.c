/* Joins the four layers into a fabric, and drives them. */
#include <stdio.h>
#include <string.h>

#include "transport/state.h"

/* The longest that an exit waits to notify its peers. An exit with a failure status waits no longer than
 * this. */
#define EXIT_NOTICE_TIME ARX_SECOND

/* ---- Callbacks from each layer to those above ---- */

static arx_fabric *fabric_of(const arx_context *context) { return (arx_fabric *)context; }

void arx_datagram_enqueue(arx_fabric *f, const arx_datagram_header *header, const void *data, size_t bytes) {
  struct arx_datagram_queue *queue = header->service < ARX_SERVICES ? f->queues[header->service] : NULL;
  if (!queue || bytes > ARX_DATAGRAM_BYTES || queue->put - queue->taken == ARX_QUEUED_DATAGRAMS) return;
  struct arx_datagram *slot = &queue->slots[queue->put++ % ARX_QUEUED_DATAGRAMS];
  slot->from = header->from;
  slot->bytes = bytes;
  if (bytes) memcpy(slot->data, data, bytes);
}

static bool on_datagram(arx_context *context, const arx_datagram_header *header, const void *payload,
                        size_t bytes) {
  arx_fabric *f = fabric_of(context);
  switch (header->service) {
    case ARX_SERVICE_FLOWS: return arx_flows_control(&f->flows, header->from, payload, bytes);
    case ARX_SERVICE_STATUS: arx_status_queue_request(f, header); return true;
    default: arx_datagram_enqueue(f, header, payload, bytes); return true;
  }
}

static bool on_message(arx_lane *lane, arx_message_type type, const char *body, size_t bytes) {
  arx_fabric *f = fabric_of(lane->context);
  switch (type) {
    case ARX_MESSAGE_JOIN: return arx_wireup_join(&f->wireup, lane, body, bytes);
    case ARX_MESSAGE_NODE: return arx_wireup_gossip(&f->wireup, lane, body, bytes);
    case ARX_MESSAGE_WANT_BULK: arx_forward_grant_bulk(lane); return true;
    case ARX_MESSAGE_DATAGRAM: return arx_forward_datagram_arrived(&f->forward, lane, body, bytes);
    default: return false;
  }
}

static void on_write(arx_lane *lane, uint32_t immediate, uint32_t bytes) {
  arx_flows_write(&fabric_of(lane->context)->flows, lane, immediate, bytes);
}

static void on_finished(const arx_cookie *cookie, bool sent) {
  if (cookie->request)
    arx_request_finished(cookie->request, cookie->epoch, sent);
  else if (cookie->slot)
    arx_forward_release(cookie->slot);
}

static arx_status on_opened(arx_lane *lane, arx_error *error) {
  return arx_forward_opened(&fabric_of(lane->context)->forward, lane, error);
}

static void on_up(arx_lane *lane) { arx_wireup_lane_up(&fabric_of(lane->context)->wireup, lane); }

static void on_stalled(arx_lane *lane) { arx_wireup_lane_stalled(&fabric_of(lane->context)->wireup, lane); }

static void on_closed(arx_lane *lane) {
  arx_forward_closed(lane);
  arx_status_record_loss(fabric_of(lane->context), lane);
  arx_wireup_lane_closed(&fabric_of(lane->context)->wireup, lane);
}

static void on_frame(arx_context *context, const arx_frame *frame, const char *body, uint32_t bytes) {
  arx_flows_frame(&fabric_of(context)->flows, frame, body, bytes);
}

static void describe(const arx_context *context, arx_node *node) {
  const arx_fabric *f = fabric_of(context);
  if (f->users > 0) node->flags |= ARX_NODE_BUSY;
  for (unsigned service = 0; service < ARX_SERVICES; service++)
    if (f->queues[service]) node->flags |= ARX_NODE_SERVES(service);
  memcpy(node->attributes, f->attributes, sizeof node->attributes);
  arx_flows_describe(&f->flows, node);
}

void arx_fabric_init(arx_fabric *f, const arx_host *host) {
  pthread_mutex_init(&f->context.lock, NULL);
  pthread_mutex_init(&f->flows.copy_lock, NULL);
  f->context.host = *host;
  f->links.context = f->wireup.context = f->forward.context = f->flows.context = &f->context;
  f->wireup.links = f->forward.links = f->flows.links = &f->links;
  f->forward.wireup = f->flows.wireup = &f->wireup;
  f->flows.forward = &f->forward;
  f->links.callbacks = (arx_link_callbacks){.frame = arx_forward_frame,
                                            .write = on_write,
                                            .finished = on_finished,
                                            .message = on_message,
                                            .opened = on_opened,
                                            .up = on_up,
                                            .stalled = on_stalled,
                                            .closed = on_closed,
                                            .forget = arx_forward_forget};
  f->wireup.describe = describe;
  f->forward.deliver = on_frame;
  f->forward.deliver_datagram = on_datagram;
}

/* ---- Starting ---- */

static arx_status start(arx_fabric *f, const arx_config *config, const arx_ports *ports, arx_error *error) {
  arx_context *c = &f->context;
  ARX_LOCK_SCOPE(c);
  c->config = *config;
  c->self = (arx_identity){ARX_MAGIC, ARX_WIRE_VERSION, config->job, .box = c->host.box_id()};
  snprintf(c->self.name, sizeof c->self.name, "%s", c->host.box_name());
  if (!c->host.random(&c->self.node, sizeof c->self.node))
    return arx_fail(error, ARX_ERROR_SYSTEM, "getrandom failed: %m");
  c->self.node |= 1; /* an id of 0 means no node */
  if (arx_wireup_start(&f->wireup, error)) return error->status;
  arx_wireup_update(&f->wireup, ports);
  return ARX_OK;
}

arx_status arx_fabric_open(arx_fabric *f, const arx_config *config, arx_error *error) {
  arx_ports ports;
  if (f->context.host.scan(&config->ports, config->link, &ports, error) || start(f, config, &ports, error))
    return error->status;
  arx_ports_warn(&config->ports, &ports);
  /* It can take twice ARX_LANE_TIMEOUT_MS to notice a device that has hung, and a cable's two devices can be
   * noticed one after the other. So a failover can take four times that setting. */
  if (config->timeout <= 4 * config->lane_timeout)
    arx_emit(ARX_EVENT(SHORT_TIMEOUT, .timeout_s = config->timeout / ARX_SECOND,
                       .lane_timeout_ms = config->lane_timeout / ARX_MS));
  if (!ports.rdma) arx_emit(ARX_EVENT(USING_TCP, .why = ports.why_tcp));
  return ARX_OK;
}

/* Which kind of port a scan looks for. A process that started before its cables had a carrier is on TCP. It
 * changes to RDMA once a device is usable, but not while it has flows or has lately relayed. */
static arx_link_choice link_to_look_for(const arx_fabric *f) {
  if (f->context.config.link == ARX_LINK_LAN) return ARX_LINK_LAN;
  if (f->wireup.ports.rdma) return ARX_LINK_RDMA;
  uint64_t relayed_at = f->forward.relayed_at;
  bool relays = relayed_at && f->context.now < relayed_at + f->context.config.timeout;
  return f->context.counters.flows || relays ? ARX_LINK_TCP : ARX_LINK_BEST;
}

/* The scan runs without the lock, so a later scan can finish first. The older result is then dropped. */
arx_status arx_fabric_rescan(arx_fabric *f, arx_error *error) {
  arx_ports ports;
  arx_error device_is_gone; /* ignored: the ports that the scan did find are used */
  arx_lock(&f->context);
  arx_link_choice link = link_to_look_for(f);
  uint64_t scan = ++f->scans_begun;
  arx_unlock(&f->context);
  f->context.host.scan(&f->context.config.ports, link, &ports, &device_is_gone);
  ARX_LOCK_SCOPE(&f->context);
  if (f->wireup.running && scan > f->scan_taken) {
    f->scan_taken = scan;
    arx_wireup_update(&f->wireup, &ports);
  }
  return f->wireup.leaving ? arx_fail(error, ARX_ERROR_ABORTED, "the process is exiting") : ARX_OK;
}

/* ---- Running ---- */

/* One pass over the data path: polls the lanes, sends, relays and delivers. It may release the lock
 * meanwhile. */
static bool work(arx_fabric *f) {
  bool any = arx_links_poll(&f->links);
  bool own_first = f->turn++ & 1; /* own and relayed frames take turns at a busy lane */
  if (own_first && f->flows.first_active) any |= arx_flows_pump(&f->flows);
  if (f->forward.waiting) any |= arx_forward_relay(&f->forward);
  if (!own_first && f->flows.first_active) any |= arx_flows_pump(&f->flows);
  if (arx_flows_may_deliver(&f->flows)) {
    arx_flows_deliver(&f->flows);
    arx_flows_pump(&f->flows);
    any = true;
  }
  return arx_forward_return_credits(&f->forward) | any;
}

bool arx_fabric_try_work(arx_fabric *f, uint64_t now) {
  arx_context *c = &f->context;
  if (atomic_load_explicit(&c->waiters, memory_order_relaxed) || pthread_mutex_trylock(&c->lock))
    return false;
  if (now > c->now) c->now = now;
  bool any = work(f);
  arx_unlock(c);
  return any;
}

bool arx_fabric_serve(arx_fabric *f, const arx_watch *ready, size_t count) {
  arx_context *c = &f->context;
  ARX_LOCK_SCOPE(c);
  for (size_t i = 0; i < count; i++) {
    if (ready[i].source == ARX_ON_LANE)
      arx_links_ready(&f->links, ready[i].index);
    else
      arx_wireup_ready(&f->wireup, ready[i]);
  }
  if (c->now >= atomic_load(&c->due)) {
    atomic_store(&c->due, c->now + ARX_TICK);
    c->paused_for = f->ticked_at && c->now > f->ticked_at + ARX_SECOND ? c->now - f->ticked_at : 0;
    f->ticked_at = c->now;
    arx_links_tick(&f->links);
    arx_links_reap(&f->links);
    arx_flows_tick(&f->flows, arx_wireup_tick(&f->wireup));
    arx_status_send_replies(f);
  }
  return work(f);
}

/* ---- Leaving ---- */

void arx_fabric_leave(arx_fabric *f, bool failed) {
  ARX_LOCK_SCOPE(&f->context);
  f->left_at = f->context.now;
  f->lingers = !failed;
  arx_flows_leave(&f->flows);
  f->wireup.leaving = true;
  arx_wireup_self_changed(&f->wireup);
}

/* Other nodes move their flows away as soon as they hear that this node is leaving. This node stays on for
 * the nodes that have no other route, until it has relayed nothing for ARX_LINGER_S. */
uint64_t arx_fabric_linger(arx_fabric *f) {
  ARX_LOCK_SCOPE(&f->context);
  const arx_context *c = &f->context;
  bool needed = f->wireup.self_changed || arx_relay_needed(&f->wireup.map);
  if (c->now < f->left_at + EXIT_NOTICE_TIME) return needed || arx_flows_owe_close(&f->flows) ? ARX_MS : 0;
  uint64_t last_use = f->forward.relayed_at > f->left_at ? f->forward.relayed_at : f->left_at;
  if (!needed || !f->lingers || c->now >= last_use + c->config.linger) return 0;
  if (!f->reported_lingering)
    arx_emit(ARX_EVENT(STAYING_AS_RELAY, .linger_s = c->config.linger / ARX_SECOND));
  f->reported_lingering = true;
  return 20 * ARX_MS;
}

void arx_fabric_close(arx_fabric *f) {
  ARX_LOCK_SCOPE(&f->context);
  arx_wireup_stop(&f->wireup);
  while (f->forward.first_arrived) arx_forward_release(arx_forward_take_arrived(&f->forward));
  arx_links_close(&f->links);
}
