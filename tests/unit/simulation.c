#include "tests/unit/simulation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "transport/flow.h"
#include "transport/gossip.h"
#include "transport/memory.h"
#include "transport/progress.h"
#include "transport/relay.h"

enum { NODES = 16, ENDS = 512, DEPTH = 8 };
#define STEP (20 * ARX_US)

typedef struct packet {
  arx_packet sent;
  char head[ARX_SMALL_BYTES];
  void *kept; /* the body, once its sender has closed */
} packet;

/* Ends 2n and 2n + 1 make lane n. */
typedef struct end {
  arx_lane *lane; /* NULL once closed */
  uint64_t fails_at;
  struct {
    packet *packets;
    uint64_t posted, moved, finished;
  } queues[ARX_QUEUES];
} end;

struct simulation {
  int nodes, end_count, damage;
  arx_fabric *fabrics[NODES];
  bool paused[NODES];
  end ends[ENDS];
  uint64_t now, random;
};

static simulation *current; /* a link's functions are given no context */

static uint32_t below(uint32_t limit) {
  current->random = current->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (uint32_t)(current->random >> 33) % limit;
}

static end *end_of(const arx_lane *lane) { return &current->ends[lane->candidate]; }
static end *far_end(const arx_lane *lane) { return &current->ends[lane->candidate ^ 1]; }

static bool has_room(const arx_lane *lane, arx_queue queue) {
  return end_of(lane)->queues[queue].posted - end_of(lane)->queues[queue].finished < DEPTH;
}

static void post(arx_lane *lane, arx_queue queue, const arx_packet *sent) {
  packet *copy = &end_of(lane)->queues[queue].packets[end_of(lane)->queues[queue].posted++ % DEPTH];
  copy->sent = *sent;
  if (sent->head.iov_len) memcpy(copy->head, sent->head.iov_base, sent->head.iov_len);
}

static void restock(arx_slot *slot) { arx_stream_link.restock(slot); }

static void deliver(arx_lane *lane, arx_queue queue, const packet *p) {
  static _Alignas(8) char frame[ARX_BULK_BYTES];
  size_t head = p->sent.head.iov_len, body = p->sent.body.iov_len;
  if (queue == ARX_WRITES) {
    if (body)
      memcpy((void *)(uintptr_t)p->sent.far_address, p->sent.body.iov_base,
             body); /* NOLINT(performance-no-int-to-ptr) */
    lane->writes_seen++;
    arx_receiver_write(lane, arx_write_tag_unpack(p->sent.immediate), (uint32_t)body);
    return;
  }
  memcpy(frame, p->head, head);
  if (body) memcpy(frame + head, p->sent.body.iov_base, body);
  if ((int)below(100) < current->damage)
    frame[below(sizeof(arx_frame) + 12)] = (char)below(below(2) ? 256 : 4);
  arx_relay_arrived(lane, queue, p->sent.immediate, frame, (uint32_t)(head + body), NULL);
}

/* The three queues move independently, and a sender hears late that a packet has arrived. */
static bool poll_lane(arx_lane *lane) {
  end *own = end_of(lane), *far = far_end(lane);
  for (arx_queue queue = 0; queue < ARX_QUEUES; queue++) {
    for (uint32_t n = below(4); n && far->queues[queue].moved < far->queues[queue].posted; n--)
      deliver(lane, queue, &far->queues[queue].packets[far->queues[queue].moved++ % DEPTH]);
    for (uint32_t n = below(4); n && own->queues[queue].finished < own->queues[queue].moved; n--)
      arx_lane_return_ticket(&own->queues[queue].packets[own->queues[queue].finished++ % DEPTH].sent.ticket,
                             true);
  }
  return false;
}

/* What is on the wire stays there, and may still land after this end has given it up. */
static void close_lane(arx_lane *lane) {
  end *own = end_of(lane);
  for (arx_queue queue = 0; queue < ARX_QUEUES; queue++) {
    while (own->queues[queue].finished < own->queues[queue].posted) {
      packet *p = &own->queues[queue].packets[own->queues[queue].finished++ % DEPTH];
      arx_ticket ticket = p->sent.ticket;
      void *kept = p->sent.body.iov_len ? malloc(p->sent.body.iov_len) : NULL;
      if (kept) memcpy(kept, p->sent.body.iov_base, p->sent.body.iov_len);
      p->kept = p->sent.body.iov_base = kept;
      arx_lane_return_ticket(&ticket, false);
    }
  }
  for (arx_memory *memory = lane->fabric->memories; memory; memory = memory->next)
    memory->on_lane[lane->label % ARX_MAX_LANES] = NULL;
  own->lane = NULL;
  if (!far_end(lane)->fails_at) far_end(lane)->fails_at = current->now + below(300) * ARX_MS;
}

static const arx_link simulated_link = {has_room, post, restock, poll_lane, close_lane};

/* Marks all memory as registered with the RDMA lanes, so that the product never calls libibverbs. */
static void pretend_registered(arx_fabric *f, bool registered) {
  static struct ibv_mr any;
  ARX_EACH_LANE (f, lane) {
    if (lane->state == ARX_CLOSED || lane->kind != ARX_LANE_RDMA) continue;
    lane->domain = registered ? (struct ibv_pd *)&any : NULL;
    for (arx_memory *memory = f->memories; memory; memory = memory->next)
      memory->on_lane[lane->label % ARX_MAX_LANES] = registered ? &any : NULL;
  }
}

simulation *simulation_new(int nodes, uint64_t seed) {
  simulation *sim = current = calloc(1, sizeof *sim);
  *sim = (simulation){.nodes = nodes, .now = ARX_SECOND, .random = seed};
  for (int i = 0; i < nodes; i++) {
    arx_fabric *f = sim->fabrics[i] = calloc(1, sizeof *f);
    f->config = (arx_config){.timeout = 3600 * ARX_SECOND, .lane_timeout = 3600 * ARX_SECOND};
    f->self.box = f->self.node = f->map.nodes[0].id = (uint64_t)below(1000) << 8 | (uint64_t)(i + 1);
    snprintf(f->self.name, sizeof f->self.name, "box%d", i);
    f->map.count = 1;
    f->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    f->now = sim->now;
  }
  return sim;
}

int simulation_connect(simulation *sim, int a, int b, bool rdma) {
  int fds[2], first = sim->end_count, nodes[2] = {a, b};
  arx_error error;
  if (first == ENDS || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds)) return -1;
  for (int side = 0; side < 2; side++) {
    end *e = &sim->ends[sim->end_count];
    arx_lane *lane = e->lane = arx_lane_new(sim->fabrics[nodes[side]], fds[side]);
    for (int queue = 0; queue < ARX_QUEUES; queue++) e->queues[queue].packets = calloc(DEPTH, sizeof(packet));
    lane->candidate = (uint64_t)sim->end_count++;
    lane->link = &simulated_link;
    lane->kind = rdma ? ARX_LANE_RDMA : ARX_LANE_TCP;
    lane->peer = sim->fabrics[nodes[!side]]->self;
    lane->state = ARX_UP;
    lane->was_up = true;
    arx_relay_open(lane, &error);
  }
  for (int side = 0; side < 2; side++) {
    arx_lane *lane = sim->ends[first + side].lane;
    lane->peer_label = far_end(lane)->lane->label;
    arx_gossip_greet(lane);
    arx_gossip_self_changed(lane->fabric);
  }
  return first / 2;
}

void simulation_cut(simulation *sim, int lane) { sim->ends[2 * lane + (int)below(2)].fails_at = sim->now; }
void simulation_pause(simulation *sim, int node, bool paused) { sim->paused[node] = paused; }
void simulation_damage(simulation *sim, int percent) { sim->damage = percent; }

/* A note that its flow would accept, so that the damage reaches past the check of the token. */
static size_t sound_note(const arx_fabric *f, arx_note *note) {
  const arx_flow *flow = f->flows;
  while (flow->next && below(2)) flow = flow->next;
  *note = (arx_note){.to = flow->peer,
                     .from = f->self.node,
                     .token = {flow->token[0], flow->token[1]},
                     .back = flow->route.back,
                     .epoch = flow->epoch + below(2),
                     .to_flow = flow->peer_index,
                     .from_flow = flow->index,
                     .text_bytes = (uint16_t)below(40),
                     .type = (uint8_t)below(ARX_NOTE_LETTER + 1),
                     .hops_left = ARX_MAX_HOPS};
  return offsetof(arx_note, text) + note->text_bytes;
}

void simulation_garble(simulation *sim) {
  arx_lane *lane = sim->ends[below((uint32_t)sim->end_count)].lane;
  if (!lane || lane->state != ARX_UP) return;
  union {
    arx_note note;
    arx_node node;
    uint8_t bytes[sizeof(arx_node)];
  } body = {.node = lane->fabric->map.nodes[0]};
  bool is_note = below(2) && lane->fabric->flows;
  body.node.version++;
  size_t bytes = is_note ? sound_note(lane->fabric, &body.note) : arx_node_bytes(&body.node);
  for (uint32_t n = 1 + below(3); n; n--)
    body.bytes[below((uint32_t)bytes)] = (uint8_t)below(below(2) ? 256 : 5);
  if (!below(20)) bytes = below((uint32_t)bytes);
  arx_message_type type = is_note ? ARX_MESSAGE_NOTE : ARX_MESSAGE_NODE;
  arx_lane_say(lane, below(20) ? type : (arx_message_type)below(ARX_MESSAGE_BULK + 2), &body, bytes);
}

void simulation_step(simulation *sim) {
  uint32_t node = below((uint32_t)sim->nodes);
  arx_fabric *f = sim->fabrics[node];
  sim->now += STEP;
  if (sim->paused[node]) return;
  f->now = sim->now;
  ARX_EACH_LANE (f, lane) {
    if (lane->state != ARX_UP) continue;
    uint64_t own = end_of(lane)->fails_at;
    if (own && sim->now >= own) arx_lane_fail(lane, ARX_LOSS_PEER_GONE, "it was cut");
    if (own || far_end(lane)->fails_at || below(4)) continue; /* a cut socket is silent */
    arx_socket_flush(&lane->socket);
    arx_lane_read(lane);
  }
  arx_lanes_reap(f);
  arx_gossip_tick(f);
  arx_flows_tick(f);
  pretend_registered(f, true);
  arx_work(f);
  pretend_registered(f, false);
}

void simulation_flow(simulation *sim, int from, int to, arx_flow **sender, arx_flow **receiver) {
  arx_error error;
  arx_flow *out = *sender = arx_flow_new(sim->fabrics[from], &error);
  arx_flow *in = *receiver = arx_flow_new(sim->fabrics[to], &error);
  out->token[0] = in->token[0] = below(UINT32_MAX);
  out->sends = true;
  out->peer = sim->fabrics[to]->self.node;
  out->peer_index = in->index;
  out->heard_at = out->fabric->now;
  in->batches_offers = below(2);
}

arx_region *simulation_register(arx_flow *flow, void *start, size_t bytes) {
  arx_error error;
  arx_region *region = NULL;
  arx_region_add(flow, start, bytes, &region, &error);
  return region;
}

arx_status simulation_post(arx_flow *flow, void *data, size_t bytes, arx_region *region,
                           arx_request **request) {
  return arx_flow_post(flow, data, bytes, region, request);
}

uint64_t simulation_sent(const simulation *sim, int lane) {
  return sim->ends[2 * (size_t)lane].lane->sent_bytes;
}

unsigned simulation_held(const simulation *sim) {
  unsigned held = 0;
  for (int i = 0; i < sim->nodes; i++)
    ARX_EACH_LANE (sim->fabrics[i], lane)
      held += lane->channels[ARX_SMALL].held + lane->channels[ARX_BULK].held;
  return held;
}

void simulation_free(simulation *sim) {
  for (int i = 0; i < sim->nodes; i++) {
    arx_fabric *f = sim->fabrics[i];
    ARX_EACH_LANE (f, lane) arx_lane_fail(lane, ARX_LOSS_PEER_GONE, "the simulation ends");
    f->exiting = true;
    arx_lanes_reap(f);
    while (f->flows) {
      while (f->flows->regions) arx_region_remove(f->flows, f->flows->regions);
      arx_flow_free(f->flows);
    }
    close(f->epoll_fd);
    free(f);
  }
  for (int i = 0; i < sim->end_count; i++) {
    for (int queue = 0; queue < ARX_QUEUES; queue++) {
      for (int at = 0; at < DEPTH; at++) free(sim->ends[i].queues[queue].packets[at].kept);
      free(sim->ends[i].queues[queue].packets);
    }
  }
  free(sim);
}
