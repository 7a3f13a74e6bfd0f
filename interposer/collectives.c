/* NCCL's functions that queue work on a stream. */
#include "interposer/call.h"
#include "interposer/group.h"
#include "interposer/real.h"
#include "interposer/report.h"

static nccl_result forward(const arx_call *call, arx_shadow *shadow) {
  if (!shadow || !atomic_load(&shadow->arx)) return arx_call_nccl(call);
  if (arx_in_group()) {
    nccl_result result = arx_group_add(call, shadow, false);
    return result ? result : arx_call_nccl(call);
  }
  arx_turn turn;
  nccl_result result = arx_turn_begin(shadow, call->stream, &turn);
  return result ? result : arx_turn_end(shadow, &turn, arx_call_nccl(call));
}

static nccl_result dispatch(const arx_call *call, arx_shadow *shadow) {
  bool own = false;
  nccl_result result = shadow ? arx_shadow_refusal(shadow) : NCCL_SUCCESS;
  if (!result) result = arx_call_route(call, shadow, &own);
  if (result) return result;
  static_assert((int)ARX_CALL_ALL_REDUCE == (int)ARX_PATH_ALL_REDUCE &&
                    (int)ARX_CALL_ALL_GATHER == (int)ARX_PATH_ALL_GATHER,
                "arx's three functions are numbered as their paths");
  arx_count_call(own ? (arx_path)call->function : ARX_PATH_NCCL);
  if (!own) return forward(call, shadow);
  return arx_in_group() ? arx_group_add(call, shadow, true) : arx_call_kernels(call, shadow);
}

static nccl_result submit(const arx_call *call) {
  if (arx_real_depth) return arx_call_nccl(call);
  arx_shadow *shadow = arx_shadow_find(call->comm);
  nccl_result result = dispatch(call, shadow);
  arx_shadow_release(shadow);
  return arx_group_note(result);
}

nccl_result ncclAllReduce(const void *in, void *out, size_t count, int type, int op, nccl_comm comm,
                          arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_ALL_REDUCE, comm, stream, in, out, count, type, op});
}

nccl_result ncclReduceScatter(const void *in, void *out, size_t count, int type, int op, nccl_comm comm,
                              arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_REDUCE_SCATTER, comm, stream, in, out, count, type, op});
}

nccl_result ncclAllGather(const void *in, void *out, size_t count, int type, nccl_comm comm,
                          arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_ALL_GATHER, comm, stream, in, out, count, type});
}

nccl_result ncclReduce(const void *in, void *out, size_t count, int type, int op, int root, nccl_comm comm,
                       arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_REDUCE, comm, stream, in, out, count, type, op, root});
}

nccl_result ncclBroadcast(const void *in, void *out, size_t count, int type, int root, nccl_comm comm,
                          arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_BROADCAST, comm, stream, in, out, count, type, .peer = root});
}

nccl_result ncclBcast(void *data, size_t count, int type, int root, nccl_comm comm, arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_BROADCAST, comm, stream, data, data, count, type, .peer = root});
}

nccl_result ncclAlltoAll(const void *in, void *out, size_t count, int type, nccl_comm comm,
                         arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_ALL_TO_ALL, comm, stream, in, out, count, type});
}

nccl_result ncclGather(const void *in, void *out, size_t count, int type, int root, nccl_comm comm,
                       arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_GATHER, comm, stream, in, out, count, type, .peer = root});
}

nccl_result ncclScatter(const void *in, void *out, size_t count, int type, int root, nccl_comm comm,
                        arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_SCATTER, comm, stream, in, out, count, type, .peer = root});
}

nccl_result ncclSend(const void *in, size_t count, int type, int peer, nccl_comm comm, arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_SEND, comm, stream, in, NULL, count, type, .peer = peer});
}

nccl_result ncclRecv(void *out, size_t count, int type, int peer, nccl_comm comm, arx_stream stream) {
  return submit(&(arx_call){ARX_CALL_RECEIVE, comm, stream, NULL, out, count, type, .peer = peer});
}
