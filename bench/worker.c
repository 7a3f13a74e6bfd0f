#include "bench/worker.h"

#include "bench/outputs.h"

enum { PRUNED_FROM_BYTES = 1 << 20 };
static const double pruned_above = 1.5;

/* --prune: whether the row's choice is so slow, next to the best, that it is not tried at larger sizes. */
static bool is_pruned(const result *row) {
  if (!plan.prunes || row->bytes < PRUNED_FROM_BYTES || arx_same_choice(row->requested, plan.choices[0]))
    return false;
  const result *best = fastest(row, row->backend, row->bytes);
  return best && row->median_us > pruned_above * best->median_us;
}

/* Measures one size in each placement, and prints its line. Returns whether larger sizes are worth
 * measuring. */
static bool measure_size(workload *load, result like, bool is_first) {
  const result *placed[2] = {NULL, NULL};
  for (int in_place = 0; in_place <= (int)op_works_in_place(load->op); in_place++) {
    if (op_works_in_place(load->op) && !list_has(&plan.placements, (uint64_t)in_place)) continue;
    result row = like;
    row.in_place = in_place;
    if (!measure(load, &row)) {
      print_note("%s: %s with %s is left out: NCCL rules it out here (see NCCL_ALGO and NCCL_PROTO)",
                 backend_names[row.backend], op_names[row.op], CHOICE_TEXT(row.requested));
      return false;
    }
    placed[in_place] = results_add(&row);
    if (row.wrong > 0) worker.run->wrong += (uint64_t)row.wrong;
  }
  if (is_first) print_heading(&like, worker.run->network);
  print_line(placed[0], placed[1]);
  return !is_pruned(placed[0] ? placed[0] : placed[1]);
}

/* Measures every size of one series (results.h). like.bytes is the last size measured, so that two sizes that
 * round down to the same one are measured once. */
static void measure_series(result like) {
  const list *sizes = &plan.sizes[like.op];
  bool tries_larger_sizes = true;
  for (int i = 0; i < sizes->count; i++, atomic_fetch_add(&worker.run->sizes_done, 1)) {
    workload load;
    const uint64_t previous = like.bytes;
    const bool fits = workload_shape((op_id)like.op, sizes->at[i], like.distance, &load);
    like.data = (int)load.data.data;
    if (!tries_larger_sizes || !fits || load.bytes == previous) continue;
    like.bytes = load.bytes, like.count = load.count, like.dtype = (int)load.dtype;
    like.comm_channels = calls_choose(like.requested)->channels;
    tries_larger_sizes = measure_size(&load, like, !previous);
  }
  if (!like.bytes)
    print_note("%s: %s is left out: no size is large enough for it", backend_names[like.backend],
               series_title(&like).text);
}

/* Adds to the total that the supervisor shows in its progress line. */
static void count_series(result like) {
  atomic_fetch_add(&worker.run->sizes, (unsigned)plan.sizes[like.op].count);
}

static bool can_run(arx_choice choice, op_id op) {
  if (choice.algorithm == ARX_PAT && choice.protocol != ARX_AUTO && choice.protocol != ARX_SIMPLE)
    return false;
  return choice.algorithm == ARX_AUTO || arx_algorithm_serves(choice.algorithm, op_collective(op));
}

static void for_each_series(void (*visit)(result like)) {
  for (int o = 0; o < plan.ops.count; o++) {
    const op_id op = (op_id)plan.ops.at[o];
    if (!backend_serves(worker.backend, op)) continue;
    int variants = backend_sweeps_choices(worker.backend) && op_collective(op) >= 0 ? plan.choice_count : 1;
    if (op_has_peer(op)) variants = plan.distances.count;
    for (int v = 0; v < variants; v++) {
      result like = {.world = worker.team.world,
                     .backend = (int)worker.backend,
                     .op = (int)op,
                     .distance = op_has_peer(op) ? (int)plan.distances.at[v] : 0,
                     .requested = plan.choices[op_has_peer(op) ? 0 : v]};
      if (like.distance >= like.world || !can_run(like.requested, op)) continue;
      for (int l = 0; l < plan.launches.count; l++) {
        like.graph = (int)plan.launches.at[l];
        visit(like);
      }
    }
  }
}

static void measure_collectives(void) {
  for_each_series(count_series);
  results->gpu = gpu_open(local_rank);
  watchdog_heartbeat();
  calls_open();
  watchdog_heartbeat();
  for_each_series(measure_series);
  if (plan.traces_ring && worker.backend == BACKEND_PLUGIN) trace_ring();
  if (plan.checks_determinism) check_determinism();
}

void worker_main(void) {
  die_through(watchdog_fail);
  environment_prepare();
  watchdog_start();
  if (worker.backend == BACKEND_WIRE)
    measure_wire();
  else
    measure_collectives();
  watchdog_stop();
  team_barrier(&worker.team);
  if (worker.backend != BACKEND_WIRE) calls_close();
  team_barrier(&worker.team); /* a box may be needed as a relay until all ranks have closed */
  exit(EXIT_SUCCESS);
}
