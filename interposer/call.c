#include "interposer/call.h"

#include "interposer/libraries.h"
#include "interposer/real.h"
#include "interposer/report.h"

static const unsigned char type_bytes[NCCL_TYPE_COUNT] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

static bool is_float_sum(const arx_call *call) {
  bool reduces = call->function == ARX_CALL_ALL_REDUCE || call->function == ARX_CALL_REDUCE_SCATTER ||
                 call->function == ARX_CALL_REDUCE;
  return reduces && call->type >= NCCL_TYPE_F16 && (call->op == NCCL_OP_SUM || call->op >= NCCL_OP_AVG);
}

static nccl_result route_sum(const arx_call *call, const arx_shadow *shadow, bool *own) {
  if (!shadow)
    return arx_report_off_rule(ARX_OFF_RULE_UNKNOWN_COMM,
                               "its communicator was not made through the interposer", arx_strict());
  if (!atomic_load(&shadow->arx))
    return arx_report_off_rule(ARX_OFF_RULE_COMMUNICATOR, shadow->no_kernels.text, shadow->strict);
  if (call->op >= NCCL_OP_USER)
    return arx_report_off_rule(ARX_OFF_RULE_PREMULTIPLIED,
                               "its operator is a PreMulSum; scale first and use sum, or use avg",
                               shadow->strict);
  if (call->type == NCCL_TYPE_F64)
    return arx_report_off_rule(ARX_OFF_RULE_FP64, "it is in fp64, and the rule covers bf16, fp16 and fp32",
                               shadow->strict);
  if (call->type >= NCCL_TYPE_E4M3)
    return arx_report_off_rule(ARX_OFF_RULE_FP8, "it is in fp8, and the rule covers bf16, fp16 and fp32",
                               shadow->strict);
  *own = true;
  return NCCL_SUCCESS;
}

/* Takes from a per-call config what applies to arx's kernels. Its choice of algorithm is for NCCL's kernels
 * only, as NCCL_ALGO is. */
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

nccl_result arx_call_route(arx_call *call, const arx_shadow *shadow, bool *own) {
  *own = false;
  /* Leave these to NCCL: they are invalid, or there is nothing to sum. */
  if (!call->comm || call->type < 0 || call->type >= NCCL_TYPE_COUNT || !call->count ||
      (shadow && shadow->world == 1))
    return NCCL_SUCCESS;
  if (call->count > SIZE_MAX / sizeof(double) / ARX_MAX_RANKS)
    return arx_report(NCCL_INVALID_ARGUMENT, "a count of %zu is too large for any buffer", call->count);
  *own = call->function == ARX_CALL_ALL_GATHER && shadow && atomic_load(&shadow->arx);
  nccl_result result = is_float_sum(call) ? route_sum(call, shadow, own) : NCCL_SUCCESS;
  return *own ? read_config(call) : result;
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

static arx_status launch(const arx_call *call, const arx_reduction *reductions, size_t count, arx_comm *arx) {
  arx_call_options options = call->options;
  options.skip_coding = call->type != NCCL_TYPE_BF16;
  arx_kernels.arx_comm_set_call_options(arx, options);
  if (call->function == ARX_CALL_ALL_GATHER)
    return arx_kernels.arx_all_gather(arx, call->in, call->out, call->count * type_bytes[call->type],
                                      call->stream);
  arx_dtype dtype = ARX_FP32;
  if (call->type != NCCL_TYPE_F32) dtype = call->type == NCCL_TYPE_F16 ? ARX_FP16 : ARX_BF16;
  arx_op op = call->op == NCCL_OP_AVG ? ARX_AVG : ARX_SUM;
  if (call->function == ARX_CALL_REDUCE)
    return arx_kernels.arx_reduce_each(arx, reductions, count, dtype, op, call->stream);
  return (call->function == ARX_CALL_ALL_REDUCE ? arx_kernels.arx_all_reduce
                                                : arx_kernels.arx_reduce_scatter)(
      arx, call->in, call->out, call->count, dtype, op, call->stream);
}

nccl_result arx_call_kernels(const arx_call *call, const arx_reduction *reductions, size_t count,
                             arx_shadow *shadow) {
  if (arx_has_ended_calls(arx_shadow_advance(shadow, ARX_NEEDS_PEERS)))
    return arx_report(NCCL_INVALID_USAGE, "the communicator has been finalized or revoked");
  arx_stream_info stream_info;
  cuda_context previous = arx_shadow_enter(shadow);
  nccl_result result = arx_begin_ordered_call(shadow, call->stream, &stream_info);
  if (!result) {
    arx_status status = launch(call, reductions, count, atomic_load(&shadow->arx));
    result = arx_end_ordered_call(shadow, &stream_info, arx_report_kernels(status));
  }
  arx_shadow_leave(shadow, previous);
  return result;
}

nccl_result arx_begin_ordered_call(arx_shadow *shadow, arx_stream stream, arx_stream_info *stream_info) {
  nccl_result result = atomic_load(&shadow->order.has_deferred) ? arx_shadow_await(shadow) : NCCL_SUCCESS;
  if (result) return result;
  arx_error error;
  cuda_context previous = arx_shadow_enter(shadow);
  if (arx_order_wait(&shadow->order, stream, stream_info, &error)) result = arx_report_error(&error);
  arx_shadow_leave(shadow, previous);
  return result;
}

nccl_result arx_end_ordered_call(arx_shadow *shadow, const arx_stream_info *stream_info, nccl_result result) {
  if (result == NCCL_IN_PROGRESS) {
    pthread_mutex_lock(&shadow->lock);
    shadow->order.deferred = *stream_info;
    atomic_store(&shadow->order.has_deferred, true);
    pthread_mutex_unlock(&shadow->lock);
  }
  if (result) return result;
  arx_error error;
  cuda_context previous = arx_shadow_enter(shadow);
  if (arx_order_record(&shadow->order, stream_info, &error)) result = arx_report_error(&error);
  arx_shadow_leave(shadow, previous);
  return result;
}
