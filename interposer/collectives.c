/* NCCL's functions that queue work on a stream. shadow.h defines a communicator's shadow. */
#include "interposer/call.h"
#include "interposer/group.h"
#include "interposer/libraries.h"
#include "interposer/real.h"
#include "interposer/report.h"
#include "interposer/watcher.h"

/* Keeps a call from reaching NCCL if arx's communicator has failed, since NCCL would wait for the failed
 * peer. The call does reach NCCL if NCCL has seen the failure too, and so will return its own error, or if
 * the program has given up on the peers (ARX_GIVES_UP_PEERS). */
static nccl_result refuse_if_broken(arx_shadow *shadow, arx_comm *arx) {
  if (arx_has_given_up_peers(atomic_load(&shadow->phase)) || !arx_kernels.arx_comm_is_broken(arx) ||
      arx_nccl_failed(arx_shadow_poll(shadow)))
    return NCCL_SUCCESS;
  arx_shadow_notify(shadow, ARX_CALL_REFUSED);
  return arx_report_kernels(arx_kernels.arx_comm_peek_status(arx));
}

static nccl_result give_to_nccl(const arx_call *call, arx_shadow *shadow) {
  arx_comm *arx = shadow ? atomic_load(&shadow->arx) : NULL;
  if (!arx) return arx_call_nccl(call);
  arx_kernels.arx_comm_count_nccl_call(arx);
  nccl_result result = refuse_if_broken(shadow, arx);
  if (!result) result = arx_watch(shadow);
  if (result) return result;
  if (arx_in_group()) {
    result = arx_group_add(call, shadow, false);
    return result ? result : arx_call_nccl(call);
  }
  arx_stream_info stream_info;
  result = arx_begin_ordered_call(shadow, call->stream, &stream_info);
  return result ? result : arx_end_ordered_call(shadow, &stream_info, arx_call_nccl(call));
}

static nccl_result dispatch(arx_call *call, arx_shadow *shadow) {
  bool by_arx = false;
  nccl_result result = shadow ? arx_shadow_check_ready(shadow) : NCCL_SUCCESS;
  if (!result) result = arx_call_route(call, shadow, &by_arx);
  if (result) return result;
  if (!by_arx) return give_to_nccl(call, shadow);
  if (arx_in_group()) return arx_group_add(call, shadow, true);
  arx_reduction alone = {call->in, call->out, call->count, call->peer};
  atomic_fetch_add(&shadow->launching, 1);
  result = arx_call_kernels(call, &alone, 1, shadow);
  atomic_fetch_sub(&shadow->launching, 1);
  return result;
}

static nccl_result submit(arx_call *call) {
  if (arx_real_depth) return arx_call_nccl(call);
  arx_shadow *shadow = arx_shadow_find(call->comm);
  nccl_result result = dispatch(call, shadow);
  arx_shadow_release(shadow);
  return arx_group_note(result);
}

/* COLLECTIVE defines a collective and its nccl*Config variant. `members` is a list in parentheses: the value
 * of arx_call.function, then the values of `op` and the later fields. The remaining arguments are the
 * collective's parameters after NCCL_DATA. */
#define MEMBERS(function, ...) function, comm, stream, in, out, count, type, __VA_ARGS__
#define COLLECTIVE(name, members, ...)                                                      \
  nccl_result name(NCCL_DATA, __VA_ARGS__) { return submit(&(arx_call){MEMBERS members}); } \
  nccl_result name##Config(NCCL_DATA, __VA_ARGS__, const nccl_call_config *config) {        \
    return submit(&(arx_call){MEMBERS members, .configured = true, .config = config});      \
  }

COLLECTIVE(ncclAllReduce, (ARX_CALL_ALL_REDUCE, op), int op, NCCL_WHERE)
COLLECTIVE(ncclReduceScatter, (ARX_CALL_REDUCE_SCATTER, op), int op, NCCL_WHERE)
COLLECTIVE(ncclAllGather, (ARX_CALL_ALL_GATHER, 0), NCCL_WHERE)
COLLECTIVE(ncclReduce, (ARX_CALL_REDUCE, op, root), int op, int root, NCCL_WHERE)
COLLECTIVE(ncclBroadcast, (ARX_CALL_BROADCAST, .peer = root), int root, NCCL_WHERE)
COLLECTIVE(ncclAlltoAll, (ARX_CALL_ALL_TO_ALL, 0), NCCL_WHERE)
COLLECTIVE(ncclGather, (ARX_CALL_GATHER, .peer = root), int root, NCCL_WHERE)
COLLECTIVE(ncclScatter, (ARX_CALL_SCATTER, .peer = root), int root, NCCL_WHERE)

nccl_result ncclBcast(void *data, size_t count, int type, int root, nccl_comm comm, arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_BROADCAST, comm, stream, data, data, count, type, .peer = root});
}

nccl_result ncclSend(const void *in, size_t count, int type, int peer, nccl_comm comm, arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_SEND, comm, stream, in, NULL, count, type, .peer = peer});
}

nccl_result ncclRecv(void *out, size_t count, int type, int peer, nccl_comm comm, arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_RECEIVE, comm, stream, NULL, out, count, type, .peer = peer});
}
