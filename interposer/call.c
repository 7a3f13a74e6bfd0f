#include "interposer/call.h"

#include "interposer/events.def"
#include "interposer/libraries.h"
#include "interposer/real.h"
#include "interposer/report.h"

static const unsigned char type_bytes[NCCL_TYPE_COUNT] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

static atomic_ulong calls_by_arx[ARX_CALL_ALL_TO_ALL + 1], calls_by_nccl, sums_by_nccl;

/* Logs at exit how many calls took each path. A forked child inherits the counts, and must not log them. */
__attribute__((destructor)) static void report_counts(void) {
  if (!arx_has_made_shadows()) return;
  arx_emit(ARX_EVENT(CALLS_COUNTED, .all_reduce = calls_by_arx[ARX_CALL_ALL_REDUCE],
                     .reduce_scatter = calls_by_arx[ARX_CALL_REDUCE_SCATTER],
                     .all_gather = calls_by_arx[ARX_CALL_ALL_GATHER], .reduce = calls_by_arx[ARX_CALL_REDUCE],
                     .broadcast = calls_by_arx[ARX_CALL_BROADCAST],
                     .all_to_all = calls_by_arx[ARX_CALL_ALL_TO_ALL], .by_nccl = calls_by_nccl,
                     .off_rule = sums_by_nccl));
}

/* In nccl/api.h, the types from F16 on are the floats, and the operators after AVG are PreMulSums. */
static bool is_float_sum(const arx_call *call) {
  bool reduces = call->function == ARX_CALL_ALL_REDUCE || call->function == ARX_CALL_REDUCE_SCATTER ||
                 call->function == ARX_CALL_REDUCE;
  return reduces && call->type >= NCCL_TYPE_F16 && (call->op == NCCL_OP_SUM || call->op >= NCCL_OP_AVG);
}

/* Whether arx has a kernel for the call that moves bytes unchanged, and so takes every type. */
static bool only_moves(const arx_call *call) {
  return call->function == ARX_CALL_ALL_GATHER || call->function == ARX_CALL_BROADCAST ||
         call->function == ARX_CALL_ALL_TO_ALL;
}

typedef enum obstacle { NONE, UNKNOWN_COMM, NO_KERNELS, PREMULTIPLIED, FP64, FP8, OBSTACLES } obstacle;

/* Returns what keeps a float sum off arx's kernels, or NONE. */
static obstacle obstacle_to(const arx_call *call, const arx_shadow *shadow) {
  if (!shadow) return UNKNOWN_COMM;
  if (!atomic_load(&shadow->arx)) return NO_KERNELS;
  if (call->op >= NCCL_OP_USER) return PREMULTIPLIED;
  if (call->type == NCCL_TYPE_F64) return FP64;
  return call->type >= NCCL_TYPE_E4M3 ? FP8 : NONE; /* E4M3 or E5M2 */
}

/* Sets `*by_arx` for a float sum. An obstacle is an error under --strict; otherwise each kind warns once. */
static nccl_result route_sum(const arx_call *call, const arx_shadow *shadow, bool *by_arx) {
  static const char *const reasons[OBSTACLES] = {
      [UNKNOWN_COMM] = "its communicator was not made through the interposer",
      [PREMULTIPLIED] = "its operator is a PreMulSum; scale first and use sum, or use avg",
      [FP64] = "it is in fp64, and the rule covers bf16, fp16 and fp32",
      [FP8] = "it is in fp8, and the rule covers bf16, fp16 and fp32"};
  static atomic_bool warned[OBSTACLES];
  obstacle kind = obstacle_to(call, shadow);
  *by_arx = kind == NONE;
  if (*by_arx) return NCCL_SUCCESS;
  const char *why = kind == NO_KERNELS ? shadow->no_kernels.text : reasons[kind];
  if (shadow ? shadow->strict : arx_strict())
    return arx_report(NCCL_INVALID_USAGE,
                      "a float sum cannot follow arx's sum rule, and --strict is in force: %s", why);
  atomic_fetch_add_explicit(&sums_by_nccl, 1, memory_order_relaxed);
  if (!atomic_exchange(&warned[kind], true)) arx_emit(ARX_EVENT(SUM_OFF_RULE, .why = why));
  return NCCL_SUCCESS;
}

/* Copies what applies to arx's kernels from a per-call config into call->options. The config's choice of
 * algorithm, like NCCL_ALGO, applies only to NCCL's kernels. */
static nccl_result read_config(arx_call *call) {
  const nccl_call_config *config = call->config;
  if (!call->configured) return NCCL_SUCCESS;
  if (!arx_real()->ncclAllReduceConfig) return arx_real_lacks("a collective that takes a config");
  if (!config) return NCCL_SUCCESS;
  if (config->magic != NCCL_CONFIG_MAGIC || config->size < offsetof(nccl_call_config, launched))
    return arx_report(NCCL_INVALID_ARGUMENT, "the call's config was not made by NCCL_COLLCONFIG_INITIALIZER");
  if (config->max_blocks > 0) call->options.max_blocks = (unsigned)config->max_blocks;
  if (config->size >= sizeof *config) call->options.launched = config->launched;
  return NCCL_SUCCESS;
}

nccl_result arx_call_route(arx_call *call, const arx_shadow *shadow, bool *by_arx) {
  nccl_result result = NCCL_SUCCESS;
  *by_arx = false;
  /* NCCL gets the calls that are invalid, or in which there is nothing to exchange. */
  if (call->comm && call->type >= 0 && call->type < NCCL_TYPE_COUNT && call->count &&
      !(shadow && shadow->world == 1)) {
    if (call->count > SIZE_MAX / sizeof(double) / ARX_MAX_RANKS)
      return arx_report(NCCL_INVALID_ARGUMENT, "a count of %zu is too large for any buffer", call->count);
    *by_arx = only_moves(call) && shadow && atomic_load(&shadow->arx);
    if (is_float_sum(call)) result = route_sum(call, shadow, by_arx);
    if (*by_arx) result = read_config(call);
  }
  if (!result)
    atomic_fetch_add_explicit(*by_arx ? &calls_by_arx[call->function] : &calls_by_nccl, 1,
                              memory_order_relaxed);
  return result;
}

nccl_result arx_call_nccl(const arx_call *call) {
#define BUFFERS call->in, call->out, call->count, call->type
#define WHERE call->comm, call->stream
#define EITHER(name, ...)                                                          \
  (call->configured ? ARX_REAL(name##Config, (BUFFERS, __VA_ARGS__, call->config)) \
                    : ARX_REAL(name, (BUFFERS, __VA_ARGS__)))
  switch (call->function) {
    case ARX_CALL_ALL_REDUCE: return EITHER(ncclAllReduce, call->op, WHERE);
    case ARX_CALL_REDUCE_SCATTER: return EITHER(ncclReduceScatter, call->op, WHERE);
    case ARX_CALL_ALL_GATHER: return EITHER(ncclAllGather, WHERE);
    case ARX_CALL_REDUCE: return EITHER(ncclReduce, call->op, call->peer, WHERE);
    case ARX_CALL_BROADCAST: return EITHER(ncclBroadcast, call->peer, WHERE);
    case ARX_CALL_ALL_TO_ALL: return EITHER(ncclAlltoAll, WHERE);
    case ARX_CALL_GATHER: return EITHER(ncclGather, call->peer, WHERE);
    case ARX_CALL_SCATTER: return EITHER(ncclScatter, call->peer, WHERE);
    case ARX_CALL_SEND: return ARX_REAL(ncclSend, (call->in, call->count, call->type, call->peer, WHERE));
    case ARX_CALL_RECEIVE: return ARX_REAL(ncclRecv, (call->out, call->count, call->type, call->peer, WHERE));
  }
  return NCCL_INTERNAL_ERROR;
}

static _Thread_local const arx_range *prefetch;
static _Thread_local size_t prefetch_count;

void arx_interposer_prefetch(const arx_range *ranges, size_t count) {
  prefetch = ranges;
  prefetch_count = count;
}

static arx_content content_of(int type) {
  switch (type) {
    case NCCL_TYPE_BF16: return ARX_HOLDS_BF16;
    case NCCL_TYPE_F16: return ARX_HOLDS_FP16;
    case NCCL_TYPE_F32: return ARX_HOLDS_FP32;
    default: return ARX_HOLDS_OTHER;
  }
}

static arx_status launch_move(const arx_call *call, arx_comm *arx) {
  size_t bytes = call->count * type_bytes[call->type];
  if (call->function == ARX_CALL_BROADCAST)
    return arx_kernels.arx_broadcast(arx, call->in, call->out, bytes, call->peer, call->stream);
  return (call->function == ARX_CALL_ALL_GATHER ? arx_kernels.arx_all_gather : arx_kernels.arx_all_to_all)(
      arx, call->in, call->out, bytes, call->stream);
}

static arx_status launch(const arx_call *call, const arx_reduction *reductions, size_t count,
                         arx_shadow *shadow) {
  arx_comm *arx = atomic_load(&shadow->arx);
  arx_call_options options = call->options;
  options.max_blocks = arx_fewer_blocks(options.max_blocks, shadow->max_blocks);
  options.content = content_of(call->type);
  arx_kernels.arx_comm_set_call_options(arx, options);
  if (only_moves(call)) return launch_move(call, arx);
  arx_dtype dtype = (arx_dtype)options.content; /* only the three floats are summed */
  arx_op op = call->op == NCCL_OP_AVG ? ARX_AVG : ARX_SUM;
  if (call->function == ARX_CALL_REDUCE)
    return arx_kernels.arx_reduce_each(arx, reductions, count, dtype, op, call->stream);
  if (call->function == ARX_CALL_REDUCE_SCATTER)
    return arx_kernels.arx_reduce_scatter(arx, call->in, call->out, call->count, dtype, op, call->stream);
  return arx_kernels.arx_all_reduce_prefetch(arx, call->in, call->out, call->count, dtype, op, prefetch,
                                             prefetch_count, call->stream);
}

nccl_result arx_call_kernels(const arx_call *call, const arx_reduction *reductions, size_t count,
                             arx_shadow *shadow) {
  if (arx_has_ended_calls(arx_shadow_advance(shadow, ARX_NEEDS_PEERS)))
    return arx_report(NCCL_INVALID_USAGE, "the communicator has been finalized or revoked");
  arx_stream_info stream_info;
  cuda_context previous = arx_shadow_enter(shadow);
  nccl_result result = arx_begin_ordered_call(shadow, call->stream, &stream_info);
  if (!result) {
    arx_status status = launch(call, reductions, count, shadow);
    result = arx_end_ordered_call(shadow, &stream_info, arx_report_kernels(status));
  }
  arx_shadow_leave(shadow, previous);
  return result;
}
