/* Replies to status requests. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "transport/state.h"

#define COPY(to, from) snprintf(to, sizeof(to), "%.*s", (int)sizeof(to) - 1, from)

void arx_status_queue_request(arx_fabric *f, const arx_datagram_header *request) {
  if (!request->from_client || f->request_count == ARX_PENDING_REQUESTS) return;
  f->requests[f->request_count++] = *request;
  arx_tick_by(&f->context, 0);
}

/* ---- Lanes, and those that have ended ---- */

static bool record_covers(const arx_loss_record *loss, const arx_lane *lane) {
  return loss->peer_box_id == lane->peer.box && !strcmp(loss->device, lane->port.device);
}

void arx_status_record_loss(arx_fabric *f, const arx_lane *lane) {
  /* A fallback lane gets no loss record. It is not dialled again once there is another route, so the record
   * would show a loss that is never repaired. */
  if (!lane->was_up || arx_lane_is_fallback(lane)) return;
  arx_loss_record *loss = f->losses, *oldest = loss, *end = loss + f->loss_count;
  for (; loss < end && !record_covers(loss, lane); loss++)
    if (loss->at < oldest->at) oldest = loss;
  if (loss == end) {
    loss = f->loss_count < ARX_MAX_LOSSES ? &f->losses[f->loss_count++] : oldest;
    *loss = (arx_loss_record){.peer_box_id = lane->peer.box};
    COPY(loss->device, lane->port.device);
    COPY(loss->peer_box, lane->peer.name);
  }
  loss->peer = lane->peer.node;
  loss->at = lane->context->now;
  loss->by_fault = lane->loss == ARX_LOSS_FAULT;
  loss->faults += loss->by_fault;
  loss->megabits = arx_lane_megabits(lane);
  COPY(loss->why, lane->why);
}

/* Lists the lanes that are in use, and brings each loss record's `replaced` up to date. */
size_t arx_status_list_lanes(arx_fabric *f, arx_lane_report *lanes, size_t capacity) {
  size_t count = 0;
  arx_loss_record *losses = f->losses, *end = losses + f->loss_count;
  for (arx_loss_record *loss = losses; loss < end; loss++) loss->replaced = false;
  ARX_EACH_LANE (&f->links, lane) {
    if (!arx_lane_in_use(lane) || count == capacity) continue;
    arx_lane_report *report = &lanes[count++];
    *report = (arx_lane_report){.peer = lane->peer.node,
                                .rdma = lane->kind == ARX_LANE_RDMA,
                                .root = lane->port.root,
                                .gid_index = lane->address.gid_index,
                                .mtu = (int)lane->mtu,
                                .sent_bytes = lane->sent_bytes,
                                .received_bytes = lane->received_bytes,
                                .peer_pid = lane->peer_pid,
                                .megabits = arx_lane_megabits(lane),
                                .lane_id = lane->id,
                                .kind = (uint16_t)lane->kind};
    COPY(report->device, lane->port.device);
    COPY(report->peer_device, lane->peer_port.device);
    COPY(report->peer_box, lane->peer.name);
    for (arx_loss_record *loss = losses; loss < end; loss++)
      if (record_covers(loss, lane)) loss->replaced = true, report->faults = loss->faults;
  }
  return count;
}

/* ---- The reply. Each step writes records at `next`, and returns where they end. ---- */

static void *list_nodes(const arx_map *map, arx_status_reply *reply, arx_node_record *next) {
  for (int i = 0; i < map->count; i++, next++, reply->nodes++) {
    *next = (arx_node_record){map->nodes[i].id, map->nodes[i].box, .liveness = map->liveness[i]};
    COPY(next->name, map->nodes[i].name);
  }
  return next;
}

static void *list_ports(const arx_ports *ports, arx_status_reply *reply, arx_port_record *next) {
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++) {
    if (!port->selected) continue;
    *next = (arx_port_record){.up = port->up, .megabits = port->megabits};
    COPY(next->device, port->device);
    COPY(next->netdev, port->netdev);
    next++, reply->ports++;
  }
  return next;
}

static void *run_callbacks(const arx_fabric *f, arx_status_reply *reply, char *next) {
  for (arx_status_callback *callback = f->status_callbacks; callback; callback = callback->next) {
    if ((size_t)(next - f->reply.bytes) + callback->record_bytes > ARX_STATUS_REPLY_BYTES) {
      reply->records_left_out++;
      continue;
    }
    callback->fill(callback, reply->clock, memset(next, 0, callback->record_bytes));
    next += callback->record_bytes, reply->records++;
  }
  return next;
}

/* Names the program by the first word of argv[0] alone: setproctitle can put a whole command line there,
 * secrets included. The kernel makes the copy, since another thread may be setting the title. */
static void name_program(arx_status_reply *reply) {
  char path[PATH_MAX];
  arx_read_line("/proc/self/cmdline", path, sizeof path);
  const char *end = strchrnul(path, ' ');
  const char *slash = memrchr(path, '/', (size_t)(end - path)), *name = slash ? slash + 1 : path;
  snprintf(reply->program, sizeof reply->program, "%.*s", (int)(end - name), name);
}

void arx_status_send_replies(arx_fabric *f) {
  const arx_wireup *w = &f->wireup;
  const arx_context *c = &f->context;
  while (f->request_count) {
    const arx_datagram_header *request = &f->requests[--f->request_count];
    arx_status_reply *reply = &f->reply.start;
    *reply = (arx_status_reply){.box = c->self.box,
                                .clock = c->now,
                                .pid = (uint32_t)getpid(),
                                .flags = w->map.nodes[0].flags,
                                .counters = c->counters};
    COPY(reply->name, c->self.name);
    name_program(reply);
    void *next = f->reply.bytes + sizeof *reply;
    if (request->from == c->self.node) next = list_nodes(&w->map, reply, next);
    next = list_ports(&w->ports, reply, next);
    reply->lanes = (uint16_t)arx_status_list_lanes(f, next, ARX_MAX_LANES);
    reply->losses = (uint16_t)f->loss_count;
    next = mempcpy((arx_lane_report *)next + reply->lanes, f->losses, f->loss_count * sizeof *f->losses);
    const char *end = run_callbacks(f, reply, next), *payload = f->reply.bytes + sizeof reply->head;
    arx_datagram_header to = {
        .to = request->from, .to_client = request->from_client, .service = ARX_SERVICE_STATUS};
    arx_forward_datagram(&f->forward, to, payload, (size_t)(end - payload));
  }
}
