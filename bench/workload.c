/* The buffers and data of each operation, and the check of its result. */
#include "bench/worker.h"

enum { IN, OUT, EXPERTS, SCALES, POSITIONS, WEIGHTS, RESIDUAL, RESIDUAL_OUT, GAIN, ROW_SCALES, BUFFERS };
enum { FP8_BLOCK = 128, PART_ALIGNMENT = 16 };

static char *buffers[BUFFERS];

/* Returns buffer `which`, grown to at least `bytes`. Call only between measurements, when the GPU is idle. */
static void *reserve(int which, uint64_t bytes) {
  static uint64_t capacities[BUFFERS];
  if (bytes > capacities[which]) {
    gpu_free(buffers[which]);
    buffers[which] = gpu_allocate(bytes);
    capacities[which] = bytes;
  }
  return buffers[which];
}

static bool is_moe(op_id op) { return op == OP_FINALIZE || op == OP_FINALIZE_REDUCE_SCATTER; }
static bool is_scatter(op_id op) { return op == OP_REDUCE_SCATTER || op == OP_FINALIZE_REDUCE_SCATTER; }

static void choose_peers(workload *load, int rank, int world, int distance) {
  load->to = (rank + distance) % world;
  load->from = (rank + world - distance) % world;
  if (load->op != OP_SEND) return;
  if (rank != 0) load->to = -1;
  if (rank != distance) load->from = -1;
  load->takes_part = load->to >= 0 || load->from >= 0;
  load->timed_rank = distance;
}

static uint64_t finalize_traffic(const pattern *data, uint64_t elements) {
  uint64_t expert_bytes = data->fp8 ? elements + elements / FP8_BLOCK * sizeof(float) : 2 * elements;
  return data->topk * expert_bytes + 2 * elements /* shared */ + 2 * elements /* out */;
}

bool workload_shape(op_id op, uint64_t bytes, int distance, workload *load) {
  const int rank = worker.team.rank, world = worker.team.world;
  const arx_dtype dtype = is_moe(op) || op == OP_COPY ? ARX_BF16 : plan.dtype;
  const uint64_t width = dtype_bytes(dtype);
  const uint64_t parts = op == OP_ALL_GATHER || op == OP_ALL_TO_ALL || is_scatter(op) ? (uint64_t)world : 1;
  /* A rank's part is a multiple of `unit` elements. OP_COPY and the later operations work on whole rows. */
  uint64_t unit = parts > 1 ? PART_ALIGNMENT / width : 1;
  if (op >= OP_COPY) unit = (uint64_t)plan.hidden;
  const uint64_t count = bytes / width / parts / unit * unit, total = count * parts;
  *load = (workload){.op = op,
                     .dtype = dtype,
                     .takes_part = !op_is_single_gpu(op) || rank == 0,
                     .timed_rank = op_is_single_gpu(op) ? 0 : ALL_RANKS,
                     .bytes = total * width,
                     .count = count,
                     .in_count = op == OP_ALL_GATHER ? count : total,
                     .out_count = is_scatter(op) ? count : total,
                     .data = {.type = (element)dtype,
                              .row_type = (element)dtype,
                              .rank = rank,
                              .world = world,
                              .shard = count,
                              .hidden = (uint64_t)plan.hidden,
                              .topk = (uint64_t)plan.topk,
                              .expert_rows = total / (uint64_t)plan.hidden * (uint64_t)plan.topk,
                              .fp8 = plan.fp8,
                              .any_order = !backend_is_exact(worker.backend),
                              .data = is_moe(op) || op == OP_COPY ? DATA_OWN : (data_kind)plan.data}};
  if (op_has_peer(op)) choose_peers(load, rank, world, distance);
  if (op_is_single_gpu(op)) load->traffic = finalize_traffic(&load->data, total);
  /* A copy reads half of its traffic, and writes the other half. */
  if (op == OP_COPY) load->in_count = load->out_count = load->traffic / 2 / width;
  return count > 0;
}

static void place_moe(workload *load) {
  const pattern *data = &load->data;
  const uint64_t elements = data->expert_rows * data->hidden, tokens = data->expert_rows / data->topk;
  load->moe = (arx_moe){.experts = reserve(EXPERTS, data->fp8 ? elements : 2 * elements),
                        .scales = data->fp8 ? reserve(SCALES, elements / FP8_BLOCK * sizeof(float)) : NULL,
                        .pos = reserve(POSITIONS, data->expert_rows * sizeof(int32_t)),
                        .weights = reserve(WEIGHTS, data->expert_rows * sizeof(float)),
                        .shared = load->in,
                        .expert_rows = data->expert_rows,
                        .tokens = tokens,
                        .padded_tokens = tokens,
                        .hidden = data->hidden,
                        .topk = data->topk};
}

static void place_norm(workload *load) {
  const uint64_t hidden = load->data.hidden;
  load->norm = (arx_norm){.in = load->in,
                          .out = load->out,
                          .residual = reserve(RESIDUAL, load->bytes),
                          .residual_out = reserve(load->in_place ? RESIDUAL : RESIDUAL_OUT, load->bytes),
                          .weight = reserve(GAIN, hidden * dtype_bytes(load->dtype)),
                          .rows = load->count / hidden,
                          .hidden = hidden,
                          .epsilon = NORM_EPSILON};
  load->data.rows = load->norm.residual_out;
  load->data.row_scales = reserve(ROW_SCALES, load->norm.rows * sizeof(float));
}

static void place_file(pattern *data) {
  static void *values;
  if (!values) gpu_upload(values = gpu_allocate(given.file_bytes), given.file_values, given.file_bytes);
  data->file = values;
  data->file_count = given.file_bytes / dtype_bytes(plan.dtype);
}

static void place(workload *load) {
  const uint64_t width = dtype_bytes(load->dtype), own_part = (uint64_t)load->data.rank * load->count * width;
  if (load->in_place) {
    char *whole = reserve(IN, load->bytes);
    load->in = whole + (load->op == OP_ALL_GATHER ? own_part : 0);
    load->out = whole + (load->op == OP_REDUCE_SCATTER ? own_part : 0);
  } else {
    load->in = reserve(IN, load->in_count * width);
    load->out = reserve(OUT, load->out_count * width);
  }
  if (load->data.data == DATA_FILE) place_file(&load->data);
  if (is_moe(load->op)) place_moe(load);
  if (load->op == OP_NORM) place_norm(load);
}

static void fill(const workload *load, void *buffer, uint64_t count, pattern_kind kind, element type) {
  pattern data = load->data;
  data.kind = kind, data.type = type;
  if (kind == PATTERN_RESIDUAL || kind == PATTERN_GAIN) data.rank = 0; /* equal on all ranks */
  gpu_fill(buffer, count, &data);
}

static void fill_moe(const workload *load) {
  const arx_moe *moe = &load->moe;
  const uint64_t elements = moe->expert_rows * moe->hidden;
  fill(load, load->in, load->in_count, PATTERN_SHARED, ELEMENT_BF16);
  fill(load, buffers[EXPERTS], elements, PATTERN_EXPERTS, moe->scales ? ELEMENT_FP8 : ELEMENT_BF16);
  if (moe->scales) fill(load, buffers[SCALES], elements / FP8_BLOCK, PATTERN_SCALES, ELEMENT_FP32);
  fill(load, buffers[POSITIONS], moe->expert_rows, PATTERN_POSITIONS, ELEMENT_INT32);
  fill(load, buffers[WEIGHTS], moe->expert_rows, PATTERN_WEIGHTS, ELEMENT_FP32);
}

void workload_fill(workload *load) {
  static uint64_t seed;
  const element type = load->data.type;
  load->data.seed = ++seed;
  if (!load->takes_part) return;
  gpu_poison(load->out, load->out_count * dtype_bytes(load->dtype));
  if (is_moe(load->op))
    fill_moe(load);
  else
    fill(load, load->in, load->in_count, PATTERN_INPUT, type);
  if (load->op != OP_NORM) return;
  gpu_poison(load->norm.residual_out, load->bytes);
  fill(load, buffers[RESIDUAL], load->count, PATTERN_RESIDUAL, type);
  fill(load, buffers[GAIN], load->norm.hidden, PATTERN_GAIN, type);
}

void workload_prepare(workload *load, bool in_place) {
  static unsigned turn; /* so that the checks see every root */
  load->root = (int)(turn++ % (unsigned)worker.team.world);
  load->in_place = in_place;
  if (load->takes_part) place(load);
  workload_fill(load);
}

workload workload_before(const workload *last, int later) {
  const int world = worker.team.world;
  workload earlier = *last;
  earlier.root = (last->root + world - later % world) % world;
  return earlier;
}

static check_result check(const workload *load, const void *buffer, pattern_kind kind) {
  pattern data = load->data;
  data.kind = kind;
  if (is_scatter(load->op)) data.first = (uint64_t)data.rank * load->count;
  if (op_has_peer(load->op)) data.rank = load->from;
  if (load->op == OP_BROADCAST) data.rank = load->root;
  return gpu_check(buffer, load->out_count, &data);
}

check_result workload_check(const workload *load) {
  static const pattern_kind outputs[OP_COUNT] = {
      [OP_ALL_REDUCE] = PATTERN_SUM,       [OP_ALL_GATHER] = PATTERN_GATHERED,
      [OP_REDUCE_SCATTER] = PATTERN_SUM,   [OP_BROADCAST] = PATTERN_INPUT,
      [OP_ALL_TO_ALL] = PATTERN_EXCHANGED, [OP_SENDRECV] = PATTERN_INPUT,
      [OP_SEND] = PATTERN_INPUT,           [OP_COPY] = PATTERN_INPUT,
      [OP_FINALIZE] = PATTERN_FINALIZED,   [OP_FINALIZE_REDUCE_SCATTER] = PATTERN_FINALIZED_SUM};
  if (!load->takes_part || (op_has_peer(load->op) && load->from < 0)) return (check_result){0};
  if (load->op != OP_NORM) return check(load, load->out, outputs[load->op]);
  check_result total = check(load, load->norm.residual_out, PATTERN_RESIDUAL_SUM);
  fill(load, buffers[ROW_SCALES], load->norm.rows, PATTERN_ROW_SCALES, ELEMENT_FP32);
  total.wrong += check(load, load->out, PATTERN_NORMED).wrong;
  return total;
}
