/* Times and checks one workload. */
#include "bench/statistics.h"
#include "bench/worker.h"

/* Ranks leave a barrier at slightly different times. Calls shorter than this get at least one warm-up call to
 * bring the ranks into step. For longer calls the difference is too small to matter. */
static const double long_call_us = 5000;

/* Calls to make in one go: eagerly, or as launches of a graph. */
typedef struct batch {
  const workload *load;
  int calls, launches;
  gpu_graph *graph;
} batch;

static void enqueue_calls(const workload *load, int calls) {
  while (calls--) {
    const workload call = workload_before(load, calls);
    calls_enqueue(&call);
    watchdog_heartbeat();
  }
}

static batch batch_create(const workload *load, int calls, int graph_launches) {
  batch made = {load, calls, graph_launches ? graph_launches : 1, NULL};
  if (!graph_launches || !load->takes_part) return made;
  gpu_begin_capture();
  enqueue_calls(load, calls);
  made.graph = gpu_end_capture();
  return made;
}

static void batch_run(const batch *calls) {
  for (int i = 0; i < calls->launches; i++) {
    if (calls->graph)
      gpu_replay(calls->graph);
    else
      enqueue_calls(calls->load, calls->calls);
    watchdog_heartbeat();
  }
}

/* Waits for the GPU, and dies if a communicator has failed meanwhile. */
static void drain(void) {
  gpu_wait();
  watchdog_keep_alive(0);
  watchdog_heartbeat();
  calls_check_health();
}

static void batch_free(const batch *calls) {
  drain();
  if (calls->graph) gpu_free_graph(calls->graph);
}

/* Makes two calls, since the first has to set up connections. Returns the second call's microseconds on the
 * slowest rank, or 0 if NCCL does not allow the requested algorithm and protocol. */
static double time_one_call(const workload *load, result *row) {
  enqueue_calls(load, 1);
  gpu_record_event(0);
  enqueue_calls(load, 1);
  gpu_record_event(1);
  drain();
  if (!last_tuning.consulted && !arx_same_choice(row->requested, plan.choices[0]))
    die("this NCCL did not load the benchmark's tuner, so its choices cannot be swept");
  row->used_algorithm = last_tuning.algorithm;
  row->used_protocol = last_tuning.protocol;
  double mine = last_tuning.ruled_out ? -1 : gpu_elapsed_us(0), all[ARX_MAX_RANKS], highest = 1;
  team_gather(&worker.team, &mine, all, sizeof mine);
  for (int rank = 0; rank < worker.team.world; rank++) {
    if (all[rank] < 0) return 0;
    highest = fmax(highest, all[rank]);
  }
  return highest;
}

/* Combines the ranks' times into one, as the option -a asks. */
static double over_ranks(const double *times, size_t stride, int world) {
  double lowest = times[0], highest = times[0], sum = 0;
  for (size_t rank = 0; rank < (size_t)world; rank++) {
    lowest = fmin(lowest, times[rank * stride]);
    highest = fmax(highest, times[rank * stride]);
    sum += times[rank * stride];
  }
  const double answers[] = {times[0], sum / world, lowest, highest};
  return answers[plan.average];
}

/* On all ranks: returns the statistics of the batches' times, each combined over the ranks. */
static statistics combine(const workload *load, double *samples) {
  const size_t repeats = (size_t)plan.repeats;
  static double all[ARX_MAX_RANKS * MAX_REPEATS];
  team_gather(&worker.team, samples, all, repeats * sizeof *all);
  for (size_t i = 0; i < repeats; i++)
    samples[i] = load->timed_rank == ALL_RANKS ? over_ranks(all + i, repeats, worker.team.world)
                                               : all[(size_t)load->timed_rank * repeats + i];
  return statistics_of(samples, (int)repeats);
}

/* On all ranks: returns the bytes that all boxes have sent so far, relayed bytes included. */
static uint64_t sent_bytes(void) {
  arx_lane_report lanes[MAX_LANES];
  uint64_t bytes = 0;
  if (!backend_uses_fabric(worker.backend)) return 0;
  team_barrier(&worker.team); /* a box may still be relaying until all ranks have finished */
  for (size_t count = arx_fabric_lanes(lanes, MAX_LANES); count--;) bytes += lanes[count].sent_bytes;
  return team_sum(&worker.team, bytes);
}

/* Times plan.repeats batches. They run back to back, after warm-up calls that bring the ranks into step. The
 * two calls of time_one_call count as warm-up calls too. */
static void time_batches(workload *load, double call_us, result *row) {
  const int launches = row->graph ? plan.graph_launches : 0;
  int warm_ups = plan.warm_ups > 2 ? plan.warm_ups - 2 : call_us < long_call_us;
  row->iterations = plan.iterations;
  row->repeats = plan.repeats;
  if (plan.batch_ms) {
    double affordable = 1e3 * plan.batch_ms / call_us;
    row->iterations = (int)fmax(1, fmin(row->iterations, affordable / (launches ? launches : 1)));
    warm_ups = (int)fmin(warm_ups, fmax(affordable, call_us < long_call_us));
  }
  if (load->op == OP_BROADCAST) /* whole turns of the roots */
    row->iterations = (row->iterations + row->world - 1) / row->world * row->world;
  const batch calls = batch_create(load, row->iterations, launches);
  const double count = (double)calls.calls * calls.launches;
  double device_us[MAX_REPEATS], host_us[MAX_REPEATS];
  workload_fill(load);
  drain();
  const uint64_t sent_before = sent_bytes();
  team_barrier(&worker.team);
  watchdog_keep_alive(call_us * (warm_ups + count * (plan.repeats + 1)));
  enqueue_calls(load, warm_ups);
  if (calls.graph) gpu_replay(calls.graph); /* untimed, since the first launch uploads the graph */
  gpu_record_event(0);
  for (int i = 0; i < plan.repeats; i++) {
    uint64_t start = arx_now();
    batch_run(&calls);
    host_us[i] = (double)(arx_now() - start) / ARX_US / count;
    gpu_record_event(i + 1);
  }
  batch_free(&calls);
  const uint64_t sent_after = sent_bytes(); /* a lost lane can make this less than sent_before */
  const double all_calls = warm_ups + (row->graph ? calls.calls : 0) + count * plan.repeats;
  row->sent = sent_after > sent_before
                  ? (int64_t)((double)(sent_after - sent_before) / all_calls / worker.team.world)
                  : UNCHECKED;
  for (int i = 0; i < plan.repeats; i++) device_us[i] = gpu_elapsed_us(i) / count;
  statistics device = combine(load, device_us);
  row->median_us = fmax(device.median, 1e-3), row->p95_us = device.p95, row->cv = device.cv;
  row->host_us = combine(load, host_us).median;
}

/* Returns the number of wrong elements on all ranks: in the timed calls' output, and in single calls on fresh
 * data. Timed in-place calls are not checked, since each changes the next one's input. */
static int64_t count_wrong(workload *load, bool as_graph) {
  if (!plan.checks) return UNCHECKED;
  uint64_t wrong = load->in_place ? 0 : workload_check(load).wrong;
  const batch call = batch_create(load, 1, as_graph);
  for (int i = 0; i < plan.checks; i++) {
    workload_fill(load);
    batch_run(&call);
    drain();
    wrong += workload_check(load).wrong;
  }
  batch_free(&call);
  return (int64_t)team_sum(&worker.team, wrong);
}

/* ---- Rates ---- */

/* The bytes that a box sends for each byte of the buffer, if data for another rank crosses `hops` cables on
 * average. `hops` does not affect gathering, since every box on the way needs the data too. With `hops` = 1,
 * this is nccl-tests' factor for the bus bandwidth. */
static double wire_factor(op_id op, int world, double hops) {
  const double others = (double)(world - 1) / world;
  switch (op) {
    case OP_ALL_REDUCE:
    case OP_NORM: return others * (hops + 1);
    case OP_ALL_TO_ALL:
    case OP_REDUCE_SCATTER:
    case OP_FINALIZE_REDUCE_SCATTER: return others * hops;
    case OP_ALL_GATHER: return others;
    case OP_SENDRECV: return hops;
    default: return 1;
  }
}

/* The mean number of cables that data crosses between two ranks, for a send or one of arx's kernels. For
 * NCCL's collectives it is taken as 1, since they can sum at every box and so need no relay. An all-to-all
 * is made of sends. */
static double mean_hops(const result *row) {
  const layout *links = &worker.this_world->links;
  if (!links->world || !(row->distance || row->op == OP_ALL_TO_ALL || backend_is_exact(worker.backend)))
    return 1;
  double hops = 0, pairs = 0;
  for (int from = 0; from < row->world; from++)
    for (int distance = 1; distance < row->world; distance++)
      if (!row->distance || distance == row->distance)
        hops += links->hops[from][(from + distance) % row->world], pairs++;
  return hops / pairs;
}

static void compute_rates(const workload *load, result *row) {
  row->algbw = (double)row->bytes / row->median_us / 1e3;
  if (!op_is_single_gpu(load->op)) {
    const double gbps = worker.this_world->limit_gbps;
    row->busbw = row->algbw * wire_factor(load->op, row->world, 1);
    if (gbps > 0) row->share = row->algbw * wire_factor(load->op, row->world, mean_hops(row)) / (gbps / 8);
    return;
  }
  result like = *row;
  like.op = OP_COPY;
  const result *copy = fastest(&like, row->backend, row->bytes);
  row->busbw = (double)load->traffic / row->median_us / 1e3;
  if (copy) row->share = row->busbw / copy->busbw;
}

bool measure(workload *load, result *row) {
  workload_prepare(load, row->in_place);
  double call_us = time_one_call(load, row);
  if (call_us <= 0) return false;
  /* That time may include a peer's setting up of connections, and would then make the batches too short. */
  if (plan.batch_ms && call_us < long_call_us) call_us = fmin(call_us, time_one_call(load, row));
  time_batches(load, call_us, row);
  row->wrong = count_wrong(load, row->graph);
  compute_rates(load, row);
  return true;
}
