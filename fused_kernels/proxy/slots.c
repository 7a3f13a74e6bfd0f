#include "fused_kernels/proxy/slots.h"

#include <string.h>
#include <wchar.h>

/* ---- Messages ---- */

bool arx_carries_chunk(const arx_proxy *proxy, const arx_round *round, const arx_transfer *transfer) {
  uint64_t kernel = arx_signature_kernel(round->tag.signature);
  int root = (int)(round->tag.signature >> ARX_ROOTS_AT);
  if (kernel == ARX_KERNEL_BROADCAST) return transfer->origin == root;
  return kernel != ARX_KERNEL_CHAINED_BROADCAST ||
         (transfer->destination == proxy->chain.next[transfer->origin] && transfer->destination != root);
}

size_t arx_staged_bytes(const arx_proxy *proxy, const arx_round *round, const arx_transfer *transfer) {
  int destination = transfer->destination == ARX_EVERYONE ? 0 : transfer->destination;
  size_t length =
      arx_is_uneven(round->tag.signature) ? (size_t)round->packs[destination] * ARX_PACK : round->length;
  return (arx_carries_chunk(proxy, round, transfer) ? length : 0) + sizeof(arx_call_tag);
}

/* ---- Doorbells ---- */

static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

/* Whether `bytes` at `start` hold no empty word, while the kernel may be writing them. Each aligned word of a
 * vector is loaded whole, on aarch64 (Arm ARM, B2.2.1) as on x86-64. ThreadSanitizer needs atomic loads. */
static bool is_filled(const char *start, size_t bytes) {
#ifdef __SANITIZE_THREAD__
  for (const uint32_t *word = (const uint32_t *)start; (const char *)word < start + bytes; word++)
    if (__atomic_load_n(word, __ATOMIC_ACQUIRE) == ARX_EMPTY) return false;
  return true;
#else
  typedef int32_t pack __attribute__((vector_size(ARX_PACK), may_alias));
  pack empty = {0};
  for (size_t at = 0; at < bytes; at += ARX_PACK)
    empty |= *(const volatile pack *)(start + at) == (int32_t)ARX_EMPTY;
  return !(empty[0] | empty[1] | empty[2] | empty[3]);
#endif
}

bool arx_has_begun(const arx_proxy *proxy, const arx_exchange_state *state) {
  const arx_doorbell *doorbell = arx_doorbell_of(proxy, state, state->rung);
  /* Pairs with the release in the kernel's ring(). */
  if (state->exchange != ARX_FLAGLESS) return load(&doorbell->ready) == state->rung + 1;
  return state->rung < state->cleared + ARX_SLOTS && load(&doorbell->length) && load(&doorbell->first) &&
         load(&doorbell->tag.call) && load(&doorbell->tag.signature);
}

/* Every round has its own doorbell, so none is lost while this thread is descheduled. */
bool arx_read_doorbell(const arx_proxy *proxy, arx_exchange_state *state) {
  if (!arx_has_begun(proxy, state)) return false;
  const arx_doorbell *doorbell = arx_doorbell_of(proxy, state, state->rung);
  arx_round round = {doorbell->tag, doorbell->length};
  if (arx_is_uneven(round.tag.signature))
    memcpy(round.packs, doorbell->packs, (size_t)proxy->dev_comm.world * sizeof *round.packs);
  /* Without `ready`, a flagless round is staged once the one slot that its sends share is filled. */
  const arx_live_transfer *send = state->transfers;
  if (load(&doorbell->ready) != state->rung + 1 &&
      !is_filled(arx_slot_of(proxy, state, send, state->rung),
                 arx_staged_bytes(proxy, &round, &send->transfer)))
    return false;
  uint64_t first = doorbell->first - 1; /* all rounds before the launch's first have been consumed */
  state->consumed = arx_max(state->consumed, first);
  state->launches[arx_signature_kernel(round.tag.signature)] += first == state->rung;
  state->rounds[state->rung++ % ARX_SLOTS] = round;
  return true;
}

bool arx_read_consumed(const arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t before = state->consumed;
  /* Pairs with the kernel's release of a Spent round. */
  while (state->consumed < state->arrived &&
         load(&arx_doorbell_of(proxy, state, state->consumed)->consumed) > state->consumed)
    state->consumed++;
  return state->consumed != before;
}

/* ---- Clearing ---- */

static void clear(char *start, size_t bytes) {
  static_assert(sizeof(wchar_t) == sizeof ARX_EMPTY, "wmemset writes words");
  wmemset((wchar_t *)start, (wchar_t)ARX_EMPTY, bytes / sizeof(wchar_t));
}

void arx_clear_all(const arx_proxy *proxy, const arx_exchange_state *state) {
  const arx_device_comm *dev_comm = &proxy->dev_comm;
  clear(dev_comm->fifos[ARX_FLAGLESS], (size_t)dev_comm->world * ARX_SLOTS * dev_comm->strides[ARX_FLAGLESS]);
  arx_tell_kernel(&dev_comm->signals->cleared, (state->cleared + ARX_SLOTS) << ARX_ROUND_AT);
}

/* A slot is cleared only after its receive has completed, although the kernel may have read it long before.
 * Until then a failover can repeat the write, which would land on the cleared slot. */
bool arx_clear_next(const arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t number = state->cleared;
  if (number >= arx_min(state->arrived, state->consumed)) return false;
  EACH_TRANSFER(live, state) {
    if (live->done <= number) return false;
  }
  while (state->clearing < state->transfer_count) {
    const arx_live_transfer *live = &state->transfers[state->clearing++];
    if (live != state->transfers && !live->transfer.delivers) continue; /* it shares another's slot */
    clear(arx_slot_of(proxy, state, live, number),
          live->transfer.sends ? arx_staged_bytes(proxy, &state->rounds[number % ARX_SLOTS], &live->transfer)
                               : live->received[number % ARX_SLOTS]);
    return true; /* a chunk may be waiting to be forwarded */
  }
  memset(arx_doorbell_of(proxy, state, number), 0, offsetof(arx_doorbell, ready));
  state->clearing = 0;
  arx_tell_kernel(&proxy->dev_comm.signals->cleared, (++state->cleared + ARX_SLOTS) << ARX_ROUND_AT);
  return true;
}
