// The collectives, but for their flagless form. A CUDA block takes a ticket from an atomic counter, and does
// the whole round with that number (schedule/geometry.h defines rounds). A block waits only for the CPU, or
// for rounds with earlier tickets. So one resident block is enough, whatever else the GPU is running.
#ifndef ARX_FUSED_KERNELS_DEVICE_COLLECTIVES_CUH
#define ARX_FUSED_KERNELS_DEVICE_COLLECTIVES_CUH

#include "fused_kernels/device/coded.cuh"
#include "fused_kernels/device/helpers.cuh"
#include "fused_kernels/device/moe.cuh"
#include "fused_kernels/device/round.cuh"

namespace arx {

template <arx_kernel kKernel>
ARX_DEVICE arx_exchange first_exchange() {
  return arx_uses(kKernel, ARX_SCATTER) ? ARX_SCATTER : ARX_GATHER;
}

template <arx_kernel kKernel>
ARX_DEVICE arx_exchange last_exchange() {
  return arx_uses(kKernel, ARX_GATHER) ? ARX_GATHER : ARX_SCATTER;
}

// ---- The start of a round ----

// Copies this rank's outgoing chunks into their slots. Returns false if an MoE `pos` is out of range.
template <arx_kernel kKernel, bool kFp8>
ARX_DEVICE bool stage(const Round &round, arx_exchange exchange) {
  bool good = true;
  round.each_outgoing<kKernel>(exchange, [&](Span from, int to) {
    const Span slot = {round.outgoing(exchange, to), round.length_for<kKernel>(exchange, to)};
    if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER) {
      good &= finalize_span<kFp8>(round.launch(), round.offset(to), slot);
    } else {
      read_span(from, slot.bytes, [&](int at, Pack pack) { store_aligned(slot.start + at, pack); });
    }
  });
  if constexpr (kKernel != ARX_KERNEL_MOE_SCATTER) return true;
  good &= finalize_span<kFp8>(round.launch(), round.offset(round.rank()), round.own<kKernel>());
  return !block_any(!good);
}

// Stages a round and rings its doorbell. Returns false if it could not. A coded call's round goes `raw`
// after a chunk that did not shrink, since coding such data only costs time.
template <arx_kernel kKernel, arx_dtype kType, bool kFp8, bool kCoded>
ARX_DEVICE bool begin(const Round &round, bool raw, Spent spent) {
  const arx_exchange exchange = first_exchange<kKernel>();
  if constexpr (kCoded) {
    if (!raw && !stage_coded<kKernel, kType, kFp8>(round, exchange)) return false;
  }
  if ((!kCoded || raw) && !stage<kKernel, kFp8>(round, exchange)) return false;
  round.ring(exchange, raw, spent, [&](int to) {
    const int length = round.length_for<kKernel>(exchange, to);
    if (!kCoded || raw || !length) return length;
    const int coded = coded_length<kType>(to, length);
    const bool is_typical = length > static_cast<int>(round.launch().plan.chunk / 2);  // not mostly padding
    if (is_typical && !has_shrunk(coded, length)) poke(&round.launch().dev_comm.counters->noisy, 1);
    return coded;
  });
  if constexpr (kCoded) {
    if (raw) try_coding<kKernel, kType>(round, exchange);
  }
  return true;
}

// ---- The rest of a round, once its first doorbell has rung. Each returns whether it finished. ----

// Waits for the peers' chunks, and copies them to the output.
template <arx_kernel kKernel, arx_dtype kType, bool kCoded>
ARX_DEVICE bool collect(const Round &round, arx_exchange exchange) {
  Arrivals<kType> arrivals{round, exchange};
  if (!(kCoded ? arrivals.await() : round.await(exchange))) return false;
  round.allow_next_kernel();
  if (kCoded && !arrivals.are_all_raw()) {
    if (!arrivals.template collect<kKernel>()) return false;
  } else {
    for (int base = first_offset(); base < round.length(); base += kPacks * kSweep) {
      read_peers(round, exchange, base, [&](int rank, int i, Pack pack) {
        if (round.reads_from(rank)) round.output<kKernel>(rank).store(base + i * kSweep, pack);
      });
    }
    round.stamp(exchange, ARX_SUMMED);
  }
  return true;
}

template <arx_kernel kKernel, arx_dtype kType, bool kCoded>
ARX_DEVICE bool finish_copy(const Round &round) {
  const Span from = round.own<kKernel>(), to = round.output<kKernel>(round.rank());
  if (from.start != to.start) read_span(from, from.bytes, [&](int at, Pack pack) { to.store(at, pack); });
  return collect<kKernel, kType, kCoded>(round, first_exchange<kKernel>());
}

template <arx_kernel kKernel, arx_dtype kType, bool kCoded>
ARX_DEVICE bool finish_sum(const Round &round) {
  const arx_exchange exchange = first_exchange<kKernel>();
  const Span own = round.own<kKernel>(), out = round.output<kKernel>(0);
  Arrivals<kType> arrivals{round, exchange};
  if (!(kCoded ? arrivals.await() : round.await(exchange))) return false;
  round.allow_next_kernel();
  if (kCoded && !arrivals.are_all_raw()) {
    if (!arrivals.sum(own, [&](int tile, Lanes<Share<kType>> &sums) { store_tile(out, tile, sums); }))
      return false;
  } else {
    sum_chunks<kType>(round, exchange, own, [&](int at, Pack pack) { out.store(at, pack); });
  }
  return true;
}

template <arx_dtype kType, bool kCoded>
ARX_DEVICE bool finish_two_shot(const Round &round, bool raw) {
  const Span own = round.own<ARX_KERNEL_TWO_SHOT>(), out = round.output<ARX_KERNEL_TWO_SHOT>(round.rank());
  const Span slot = {round.slot(ARX_GATHER, round.rank()), round.length()};
  if constexpr (kCoded) {
    uint32_t *listed_units = begin_coding();
    const auto put = [&](int tile, Lanes<Share<kType>> &sums) {
      if (raw) store_tile(slot, tile, sums);
      if (!raw) code_tile(sums, CodedChunk<kType>(slot.start, slot.bytes), tile, listed_units);
      store_tile(out, tile, sums);
    };
    Arrivals<kType> arrivals{round, ARX_SCATTER};
    if (!arrivals.await() || !arrivals.sum(own, put)) return false;
    round.ring(ARX_GATHER, raw, round.spent(ARX_SCATTER),
               [&](int to) { return raw ? slot.bytes : coded_length<kType>(to, slot.bytes); });
  } else {
    if (!round.await(ARX_SCATTER)) return false;
    sum_chunks<kType>(round, ARX_SCATTER, own, [&](int at, Pack pack) {
      store_aligned(slot.start + at, pack);
      out.store(at, pack);
    });
    round.stamp(ARX_GATHER, ARX_STARTED);
    round.ring(ARX_GATHER, false, round.spent(ARX_SCATTER), [&](int /*to*/) { return slot.bytes; });
  }
  return collect<ARX_KERNEL_TWO_SHOT, kType, kCoded>(round, ARX_GATHER);
}

template <arx_kernel kKernel, arx_dtype kType, bool kCoded>
ARX_DEVICE bool finish(const Round &round, bool raw) {
  if constexpr (kKernel == ARX_KERNEL_ONE_SHOT || kKernel == ARX_KERNEL_TWO_SHOT)
    round.prefetch(first_exchange<kKernel>());
  if constexpr (kKernel == ARX_KERNEL_TWO_SHOT) {
    return finish_two_shot<kType, kCoded>(round, raw);
  } else if constexpr (kKernel == ARX_KERNEL_ONE_SHOT || kKernel == ARX_KERNEL_REDUCE_SCATTER ||
                       kKernel == ARX_KERNEL_MOE_SCATTER || kKernel == ARX_KERNEL_REDUCE) {
    return finish_sum<kKernel, kType, kCoded>(round);
  } else {
    static_assert(kOnlyCopies<kKernel>, "every kernel of kernels.def has a case here or in run_block");
    return finish_copy<kKernel, kType, kCoded>(round);
  }
}

// ---- A launch ----

constexpr uint64_t kUnstaggeredRounds = 4, kFirstToStart = 2;

// Makes the blocks of a launch with more rounds than that start a few at a time. If all blocks staged their
// chunks at once, the wire would stand idle until all were done. This is only pacing: it orders no memory.
ARX_DEVICE void stagger_start(arx_counters *counters, uint64_t index) {
  if (index < kFirstToStart || index >= ARX_MAX_BLOCKS || thread_index() != 0) return;
  while (peek(&counters->staged) < index / 2 && !peek(&counters->failed)) pause(100);
}

// arx_counters.tickets counts the tickets taken and, from this bit up, the helpers that left without one.
constexpr int kLeftAt = 56;
ARX_DEVICE uint64_t tickets_in(uint64_t count) { return count % (uint64_t{1} << kLeftAt); }

// Adds `step` to that counter, and returns its old value; `taken` is how many tickets this block has had. The
// counter is acquire-release, so the block sees every failure and arrival that the takers of earlier tickets
// had seen. Those arrivals show that the previous chunk in the new round's slot has been sent (ARX_SEND_LAG),
// so the slot may be refilled.
ARX_DEVICE uint64_t count_ticket(const arx_launch &launch, uint64_t taken, uint64_t step) {
  if (taken || launch.blocks > 1) block_barrier();
  if (launch.blocks == 1) return taken;
  return block_broadcast(thread_index() == 0 ? add_in_order(&launch.dev_comm.counters->tickets, step) : 0);
}

// A round that fails fills its output with NaN.
template <arx_kernel kKernel, arx_dtype kType, bool kFp8, bool kCoded>
ARX_DEVICE void run_rounds(const arx_launch &launch) {
  arx_counters *counters = launch.dev_comm.counters;
  const Role role = start_block(launch);
  const uint64_t started_at = launch.stamps ? clock_ns() : 0;
  const Numbers numbers = Numbers::read(counters, ARX_GATHER);
  const uint64_t rounds = launch.plan.rounds;
  uint64_t count = 0, ticket = rounds;  // this block's latest round, or `rounds` if it has had none
  bool failed = false;
  for (uint64_t taken = 0;; taken++) {
    count = count_ticket(launch, taken, role == kLeaves ? uint64_t{1} << kLeftAt : 1);
    if (role == kLeaves || tickets_in(count) >= rounds) break;
    const Spent spent = taken ? Round(launch, numbers, ticket).spent(last_exchange<kKernel>()) : Spent{};
    ticket = tickets_in(count);
    if (launch.blocks > 1 && rounds > kUnstaggeredRounds) stagger_start(counters, ticket);
    const Round round(launch, numbers, ticket);
    const bool may_go_raw = kCoded && kKernel != ARX_KERNEL_MOE_SCATTER && !launch.always_codes;
    const bool noisy = may_go_raw && thread_index() == 0 && peek(&counters->noisy);
    failed = block_any(thread_index() == 0 && peek(&counters->failed) != 0);
    const bool raw = may_go_raw && block_any(noisy);
    round.stamp(first_exchange<kKernel>(), ARX_STARTED, started_at);
    // A lead invites once the first rounds are staged. Those with a later ticket have just waited for that.
    if (role == kInvites && !taken && ticket >= kFirstToStart) invite_helpers(launch);
    failed = failed || !begin<kKernel, kType, kFp8, kCoded>(round, raw, spent);
    if (role == kInvites && !taken && ticket < kFirstToStart) invite_helpers(launch);
    if (launch.blocks > 1 && ticket < ARX_MAX_BLOCKS && thread_index() == 0) increment(&counters->staged);
    failed = failed || !finish<kKernel, kType, kCoded>(round, raw);
    if (failed) round.each_output<kKernel>([](Span out) { fill_with_nan(out); });
  }
  if (thread_index() != 0) return;
  if (ticket < rounds && !failed) Round(launch, numbers, ticket).release_last(last_exchange<kKernel>());
  // Every block ends by counting once beyond the work. The block that counts last is the only one left, so it
  // readies the counters for the next launch.
  if (tickets_in(count) + (count >> kLeftAt) == rounds + launch.blocks - 1) {
    counters->launches = numbers.launch;
    if (arx_uses(kKernel, ARX_GATHER)) counters->next[ARX_GATHER] = numbers.gather + rounds;
    if (arx_uses(kKernel, ARX_SCATTER)) counters->next[ARX_SCATTER] = numbers.scatter + rounds;
    counters->tickets = counters->staged = counters->invited_at = 0;
  }
  if (failed) hold(launch.dev_comm);
  if (role == kStays) await_previous_kernel();  // keeps later work behind the leads, and behind their hold
}

}  // namespace arx

#endif
