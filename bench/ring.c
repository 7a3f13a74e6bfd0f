/* --ring: for one Ring all-reduce, compares the bytes expected on each lane with the bytes counted. */
#include "bench/worker.h"

/* Each rank's chunk of the all-reduce, large enough that messages are striped over the lanes. */
enum { BYTES_FOR_A_RANK = 2 << 20 };

/* Adds `bytes` to the prediction, along the shortest routes from `from` to `to`. Each box splits its bytes
 * evenly among the neighbours that are one hop nearer to `to`, and then among its lanes to each neighbour. */
static void predict_hop(ring_trace *trace, int from, int to, double bytes) {
  const layout *links = &trace->links;
  double passing[ARX_MAX_RANKS] = {0};
  passing[from] = bytes;
  for (int left = links->hops[from][to]; left > 0; left--)
    for (int at = 0; at < links->world; at++) {
      if (links->hops[at][to] != left) continue;
      const box_lanes *lanes = &links->lanes[at];
      int next[MAX_LANES], lanes_to[ARX_MAX_RANKS] = {0}, ways = 0;
      for (int lane = 0; lane < lanes->count; lane++) {
        next[lane] = layout_rank(links, lanes->at[lane].peer);
        if (next[lane] >= 0 && links->hops[next[lane]][to] == left - 1 && !lanes_to[next[lane]]++) ways++;
      }
      for (int lane = 0; lane < lanes->count; lane++) {
        if (next[lane] < 0 || !lanes_to[next[lane]]) continue;
        double part = passing[at] / ways / lanes_to[next[lane]];
        trace->predicted[at][lane] += part;
        passing[next[lane]] += part;
      }
    }
}

static void subtract_earlier_bytes(box_lanes *after, const box_lanes *before) {
  for (arx_lane_report *lane = after->at; lane < after->at + after->count; lane++)
    for (const arx_lane_report *old = before->at; old < before->at + before->count; old++)
      if (old->peer == lane->peer && !strcmp(old->device, lane->device) &&
          !strcmp(old->peer_device, lane->peer_device))
        lane->sent_bytes -= old->sent_bytes;
}

static void call_and_count(const workload *load, layout *links) {
  calls_enqueue(load);
  gpu_wait();
  gather_links(links);
}

void trace_ring(void) {
  const int world = worker.team.world;
  ring_trace *trace = &worker.this_world->ring;
  const nccl_setup *setup = calls_choose((arx_choice){ARX_RING, ARX_SIMPLE, 1});
  if (!setup->channels) die("NCCL's log does not give the order of its ring");
  workload load;
  workload_shape(OP_ALL_REDUCE, (uint64_t)BYTES_FOR_A_RANK * (uint64_t)world, 0, &load);
  workload_prepare(&load, false);
  static layout before;
  call_and_count(&load, &before); /* not counted: the first call also sets up connections */
  if (last_tuning.algorithm != ARX_RING)
    die("--ring needs Ring/Simple, which NCCL_ALGO or NCCL_PROTO rules out");
  call_and_count(&load, &trace->links);
  worker.run->wrong += team_sum(&worker.team, workload_check(&load).wrong);
  for (int i = 0; i < world; i++) {
    trace->order[i] = setup->order[i];
    subtract_earlier_bytes(&trace->links.lanes[i], &before.lanes[i]);
    predict_hop(trace, setup->order[i], setup->order[(i + 1) % world], 2.0 * (world - 1) * BYTES_FOR_A_RANK);
  }
  trace->bytes = load.bytes;
}
