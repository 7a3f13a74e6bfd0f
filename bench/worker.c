#include "bench/worker.h"

#include <stdlib.h>

#include "bench/calls.h"
#include "bench/outputs.h"
#include "bench/watchdog.h"

enum { PRUNED_FROM_BYTES = 1 << 20 };
static const double pruned_above = 1.5;

static bool is_pruned(const worker *self, const result *row) {
  if (!self->plan->prunes || row->bytes < PRUNED_FROM_BYTES ||
      arx_same_choice(row->requested, self->plan->choices[0]))
    return false;
  const result *best = fastest(self->results, row, row->backend, row->bytes);
  return best && row->median_us > pruned_above * best->median_us;
}

/* One line of the table. Returns whether larger sizes are worth measuring. */
static bool measure_size(const worker *self, workload *load, result like, bool is_first) {
  const plan *requested = self->plan;
  const result *placed[2] = {NULL, NULL};
  result rows[2];
  like.bytes = load->bytes, like.count = load->count, like.dtype = (int)load->dtype;
  for (int in_place = 0; in_place <= (int)op_works_in_place(load->op); in_place++) {
    if (op_works_in_place(load->op) && !list_has(&requested->placements, (uint64_t)in_place)) continue;
    result *row = &rows[in_place];
    *row = like;
    row->in_place = in_place;
    if (!measure(self, load, row)) {
      if (self->prints) print_ruled_out(row);
      return false;
    }
    results_add(self->results, row);
    if (row->wrong > 0) self->run->wrong += (uint64_t)row->wrong;
    placed[in_place] = row;
  }
  const result *main_row = placed[0] ? placed[0] : placed[1];
  if (self->prints && is_first) print_heading(&like, self->run);
  if (self->prints) print_line(&like, placed[0], placed[1]);
  return main_row && !is_pruned(self, main_row);
}

static void measure_series(const worker *self, result like) {
  const list *sizes = &self->plan->sizes[like.op];
  const unsigned points_before = atomic_load(&self->results->points_done);
  uint64_t last = 0;
  for (int i = 0; i < sizes->count; i++, atomic_fetch_add(&self->results->points_done, 1)) {
    workload load;
    const bool fits = workload_shape(self, (op_id)like.op, sizes->at[i], like.distance, &load);
    like.data = (int)load.data.data;
    if (!fits || load.bytes == last) continue;
    like.comm_channels = calls_choose(like.requested)->channels;
    if (!measure_size(self, &load, like, !last)) {
      last = load.bytes;
      break;
    }
    last = load.bytes;
  }
  if (!last && self->prints) print_too_small(&like);
  atomic_store(&self->results->points_done, points_before + (unsigned)sizes->count);
}

static void count_series(const worker *self, result like) {
  atomic_fetch_add(&self->results->points, (unsigned)self->plan->sizes[like.op].count);
}

static bool can_run(arx_choice choice, op_id op) {
  if (choice.algorithm == ARX_PAT && choice.protocol != ARX_AUTO && choice.protocol != ARX_SIMPLE)
    return false;
  return choice.algorithm == ARX_AUTO || arx_algorithm_serves(choice.algorithm, op_collective(op));
}

static void for_each_series(const worker *self, void (*visit)(const worker *self, result like)) {
  const plan *requested = self->plan;
  for (int o = 0; o < requested->ops.count; o++) {
    const op_id op = (op_id)requested->ops.at[o];
    if (!backend_serves(self->backend, op)) continue;
    int variants =
        backend_sweeps_choices(self->backend) && op_collective(op) >= 0 ? requested->choice_count : 1;
    if (op_has_peer(op)) variants = requested->distances.count;
    for (int v = 0; v < variants; v++) {
      result like = {.world = self->team.world,
                     .backend = (int)self->backend,
                     .op = (int)op,
                     .distance = op_has_peer(op) ? (int)requested->distances.at[v] : 0,
                     .requested = requested->choices[op_has_peer(op) ? 0 : v]};
      for (int l = 0;
           l < requested->launches.count && like.distance < like.world && can_run(like.requested, op); l++) {
        like.graph = (int)requested->launches.at[l];
        visit(self, like);
      }
    }
  }
}

static void run_backend(const worker *self) {
  for_each_series(self, count_series);
  self->results->gpu = gpu_open(self->local_rank);
  watchdog_heartbeat();
  calls_open(self);
  watchdog_heartbeat();
  for_each_series(self, measure_series);
  if (self->plan->traces_ring && self->backend == BACKEND_PLUGIN) trace_ring(self);
  if (self->plan->checks_determinism) check_determinism(self);
}

void worker_main(worker *self) {
  watchdog_catch(self);
  environment_prepare(self);
  watchdog_start();
  if (self->backend == BACKEND_WIRE)
    measure_wire(self);
  else
    run_backend(self);
  watchdog_stop();
  team_barrier(&self->team);
  if (self->backend != BACKEND_WIRE) calls_close();
  team_barrier(&self->team); /* until all have closed, a box may still be needed as a relay */
  exit(EXIT_SUCCESS);
}
