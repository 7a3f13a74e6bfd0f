/* What a communicator tells `arx status`. */
#include <stdio.h>

#include "fused_kernels/api/comm.h"

/* Counts each launch in one exchange only, since a two-shot all-reduce rings doorbells in two. */
static uint64_t launches_of(const arx_proxy *proxy, arx_kernel kernel) {
  if (arx_uses(kernel, ARX_SCATTER)) return proxy->exchanges[ARX_SCATTER].launches[kernel];
  return proxy->exchanges[ARX_GATHER].launches[kernel] + proxy->exchanges[ARX_FLAGLESS].launches[kernel];
}

static void count_calls(const arx_comm *comm, uint64_t calls[ARX_CALL_PATHS]) {
#define KERNEL(id, name, uses, cut, variants, path) calls[path] += launches_of(&comm->proxy, id);
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
  calls[ARX_BY_NCCL] = atomic_load_explicit(&comm->nccl_calls, memory_order_relaxed);
}

/* Records which call is waiting, for how long and for which ranks. */
static void describe_wait(const arx_proxy *proxy, uint64_t now, arx_rank_record *record) {
  const arx_exchange_state *state = arx_oldest_wait(proxy);
  if (!state) return;
  arx_describe_signature(state->rounds[state->arrived % ARX_SLOTS].tag.signature, record->call,
                         sizeof record->call);
  if (state->waiting_since && now > state->waiting_since) record->waited = now - state->waiting_since;
  EACH_TRANSFER(live, state) {
    int rank = arx_awaited_on(state, live);
    if (rank >= 0) record->awaits |= UINT32_C(1) << rank;
  }
}

void arx_comm_fill_status(arx_status_callback *status_callback, uint64_t now, void *out) {
  arx_rank_record *record = out;
  const arx_comm *comm = (arx_comm *)((char *)status_callback - offsetof(arx_comm, status_callback));
  const arx_proxy *proxy = &comm->proxy;
  record->communicator = comm->id;
  record->rank = (uint32_t)comm->info.rank;
  record->world = (uint32_t)comm->info.world;
  for (int rank = 0; rank < comm->info.world; rank++) {
    record->members[rank] = proxy->members[rank].node;
    arx_shorten(record->boxes[rank], sizeof *record->boxes, proxy->members[rank].box);
  }
  const arx_tuning tuning = comm->tuning;
  record->one_shot_bytes = tuning.one_shot_bytes == ARX_MAX_CALL_BYTES ? UINT64_MAX : tuning.one_shot_bytes;
  record->chunk_bytes = arx_max_chunk(&tuning);
  record->slot_bytes = tuning.capacity;
  record->coded_shard_bytes = tuning.min_coded_shard;
  record->coded_bytes = proxy->coded_bytes;
  record->decoded_bytes = proxy->decoded_bytes;
  count_calls(comm, record->calls);
  record->failed = atomic_load_explicit(&proxy->failed, memory_order_acquire);
  if (record->failed) {
    record->aborted = proxy->aborted;
    snprintf(record->failure, sizeof record->failure, "%.511s", proxy->failure.text);
  } else {
    describe_wait(proxy, now, record);
  }
}

void arx_comm_count_nccl_call(arx_comm *comm) {
  arx_hold_notify(&comm->hold, ARX_CALL_QUEUED);
  atomic_fetch_add_explicit(&comm->nccl_calls, 1, memory_order_relaxed);
}
