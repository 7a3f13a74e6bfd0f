/* The proxy's side of the pinned memory (schedule/geometry.h): what the slots hold, the kernel's doorbells,
 * and the words that tell the kernel how far it may go. For the progress thread only. */
#ifndef ARX_FUSED_KERNELS_PROXY_SLOTS_H
#define ARX_FUSED_KERNELS_PROXY_SLOTS_H

#include "fused_kernels/proxy/proxy.h"

static inline char *arx_slot_of(const arx_proxy *proxy, const arx_exchange_state *state,
                                const arx_live_transfer *live, uint64_t round) {
  return arx_slot(&proxy->dev_comm, state->exchange, live->transfer.fifo, round);
}

static inline arx_doorbell *arx_doorbell_of(const arx_proxy *proxy, const arx_exchange_state *state,
                                            uint64_t round) {
  return &proxy->dev_comm.signals->doorbells[state->exchange][round % ARX_SLOTS];
}

/* Pairs with the kernel's poll_host(). */
static inline void arx_tell_kernel(arx_host_word *count, uint64_t value) {
  __atomic_store_n(&count->word, value, __ATOMIC_RELEASE);
}

/* Whether the transfer's message has a chunk in this round. In a broadcast most have only the tag. */
bool arx_carries_chunk(const arx_proxy *proxy, const arx_round *round, const arx_transfer *transfer);

/* The bytes that the kernel has staged for one of this rank's own sends: the chunk, and then the tag. */
size_t arx_staged_bytes(const arx_proxy *proxy, const arx_round *round, const arx_transfer *transfer);

/* Whether the kernel has begun round `state->rung`, even if arx_read_doorbell cannot take it yet. */
bool arx_has_begun(const arx_proxy *proxy, const arx_exchange_state *state);

/* If the kernel has staged round `state->rung`, takes its doorbell, counts the round and returns true. */
bool arx_read_doorbell(const arx_proxy *proxy, arx_exchange_state *state);

/* Takes the kernel's reports of consumed rounds, and returns whether there were any. */
bool arx_read_consumed(const arx_proxy *proxy, arx_exchange_state *state);

/* Empties every slot of ARX_FLAGLESS, before its first round. */
void arx_clear_all(const arx_proxy *proxy, const arx_exchange_state *state);

/* Empties one slot of ARX_FLAGLESS, if one is due, and returns whether it did. */
bool arx_clear_next(const arx_proxy *proxy, arx_exchange_state *state);

#endif
