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

size_t arx_outgoing_length(const arx_proxy *proxy, const arx_round *round, const arx_transfer *transfer) {
  bool is_root = (int)(round->tag.signature >> ARX_ROOTS_AT) == transfer->origin;
  if (!arx_carries_chunk(proxy, round, transfer) ||
      (arx_signature_kernel(round->tag.signature) == ARX_KERNEL_CHAINED_BROADCAST && !is_root))
    return 0;
  if (!round->uneven) return round->length;
  return (size_t)round->packs[transfer->destination == ARX_EVERYONE ? 0 : transfer->destination] * ARX_PACK;
}

static size_t slices_of(const arx_round *round) { return arx_divide_up(round->length, arx_xslice); }

/* Each slice of a flagless round has a copy of the tag to itself, as loads of one cache line take turns. */
size_t arx_trailer_bytes(const arx_proxy *proxy, const arx_exchange_state *state, const arx_round *round) {
  return (arx_is_flagless(state->exchange) ? (slices_of(round) - 1) * (size_t)proxy->dev_comm.xspacing : 0) + sizeof(arx_call_tag);
}

void arx_write_trailer(const arx_proxy *proxy, const arx_exchange_state *state, const arx_round *round,
                       char *trailer) {
  const arx_call_tag tag = {round->tag.call | (round->raw ? ARX_RAW : 0), round->tag.signature};
  for (size_t at = 0; at < arx_trailer_bytes(proxy, state, round); at += arx_max(16, (size_t)proxy->dev_comm.xspacing)) {
    /* In a gather, several sends share the slot. The first writes the tag. The others find it in place and
     * skip the write, since a NIC may be reading the slot by then. */
    if (!arx_is_gather(state->exchange) || memcmp(trailer + at, &tag, sizeof tag) != 0)
      memcpy(trailer + at, &tag, sizeof tag);
  }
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

/* Whether this is the first of this rank's own sends to use its FIFO. Those of a gather share one. */
static bool has_own_fifo(const arx_exchange_state *state, const arx_live_transfer *live) {
  return arx_is_own_send(live) && (live == state->transfers || !arx_is_gather(state->exchange));
}

/* Whether the kernel has staged all of a flagless round. It goes on where the last call stopped. */
static bool is_staged(const arx_proxy *proxy, arx_exchange_state *state, const arx_round *round) {
  const arx_doorbell *doorbell = arx_doorbell_of(proxy, state, state->rung);
  for (; state->scanned < round->length; state->scanned += arx_xslice) {
    /* Pairs with the release in the kernel's Slice::send(). */
    if (load(&doorbell->fenced[state->scanned / arx_xslice]) == state->rung + 1) continue;
    if (round->all_fenced) return false;
    EACH_TRANSFER(live, state) {
      if (has_own_fifo(state, live) && arx_outgoing_length(proxy, round, &live->transfer) &&
          !is_filled(arx_slot_of(proxy, state, live, state->rung) + state->scanned,
                     arx_min(arx_xslice, round->length - state->scanned)))
        return false;
    }
  }
  state->scanned = 0;
  return true;
}

bool arx_has_begun(const arx_proxy *proxy, const arx_exchange_state *state) {
  const arx_doorbell *doorbell = arx_doorbell_of(proxy, state, state->rung);
  /* Pairs with the release in the kernel's ring(). */
  if (!arx_is_flagless(state->exchange)) return load(&doorbell->ready) == state->rung + 1;
  return state->rung < state->cleared + ARX_SLOTS && load(&doorbell->length) && load(&doorbell->first) &&
         load(&doorbell->tag.call) && load(&doorbell->tag.signature);
}

/* Every round has its own doorbell, so none is lost while this thread is descheduled. */
bool arx_read_doorbell(const arx_proxy *proxy, arx_exchange_state *state) {
  if (!arx_has_begun(proxy, state)) return false;
  const arx_doorbell *doorbell = arx_doorbell_of(proxy, state, state->rung);
  arx_round round = {.tag = {doorbell->tag.call & ~ARX_RAW, doorbell->tag.signature},
                     .length = doorbell->length & ~(ARX_UNEVEN | ARX_ALL_FENCED),
                     .raw = doorbell->tag.call & ARX_RAW,
                     .uneven = doorbell->length & ARX_UNEVEN,
                     .all_fenced = doorbell->length & ARX_ALL_FENCED};
  if (round.uneven) memcpy(round.packs, doorbell->packs, sizeof round.packs);
  if (arx_is_flagless(state->exchange) && !is_staged(proxy, state, &round)) return false;
  uint64_t first = doorbell->first - 1; /* all rounds before the launch's first have been consumed */
  state->consumed = arx_max(state->consumed, first);
  state->launches[arx_signature_kernel(round.tag.signature)] += first == state->rung;
  state->rounds[state->rung++ % ARX_SLOTS] = round;
  return true;
}

bool arx_read_consumed(const arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t before = state->consumed;
  /* Pairs with the release in the kernel's release_slot(). */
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
  EACH_TRANSFER(live, state) {
    if (has_own_fifo(state, live) || live->transfer.delivers)
      clear(arx_slot_of(proxy, state, live, 0), ARX_SLOTS * proxy->dev_comm.strides[state->exchange]);
  }
}

/* A slot is cleared only after its receive has completed, although the kernel may have read it long before.
 * Until then a failover can repeat the write, which would land on the cleared slot. */
bool arx_clear_next(const arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t number = state->cleared;
  if (number >= arx_min(state->arrived, state->consumed)) return false;
  EACH_TRANSFER(live, state) {
    if (live->done <= number) return false;
  }
  const arx_round *round = &state->rounds[number % ARX_SLOTS];
  while (state->clearing < state->transfer_count) {
    const arx_live_transfer *live = &state->transfers[state->clearing++];
    size_t bytes = live->transfer.delivers ? live->received[number % ARX_SLOTS] : 0;
    if (has_own_fifo(state, live)) {
      /* Only what the host may scan must be empty. */
      bytes = arx_outgoing_length(proxy, round, &live->transfer) + arx_trailer_bytes(proxy, state, round);
      bytes = arx_min(bytes, proxy->xscan);
    }
    clear(arx_slot_of(proxy, state, live, number), bytes);
    if (bytes >= ARX_SLICE) return true; /* a chunk may be waiting to be forwarded */
  }
  memset(arx_doorbell_of(proxy, state, number), 0, offsetof(arx_doorbell, ready));
  state->clearing = 0;
  arx_tell_kernel(&proxy->dev_comm.signals->cleared[state->exchange], ++state->cleared + ARX_SLOTS);
  return true;
}
