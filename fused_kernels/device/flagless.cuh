// The collectives in their flagless form, for small calls (schedule/geometry.h). A round is cut into slices, so
// that many CUDA blocks read its chunks at once. A block claims slices until none is left, stages them, and
// only then waits. So one resident block is enough, whatever else the GPU is running.
#ifndef ARX_FUSED_KERNELS_DEVICE_FLAGLESS_CUH
#define ARX_FUSED_KERNELS_DEVICE_FLAGLESS_CUH

#include "fused_kernels/device/round.cuh"

namespace arx {

ARX_DEVICE bool has_empty_word(Pack pack) {
  return pack.word[0] == ARX_EMPTY || pack.word[1] == ARX_EMPTY || pack.word[2] == ARX_EMPTY ||
         pack.word[3] == ARX_EMPTY;
}

// The same range of each of a round's chunks. The launch's slices are numbered through.
class Slice : public Round {
 public:
  static constexpr int kEach = ARX_SLICE / ARX_PACK / kSliceThreads;  // packs for each thread: 1 on a GPU

  ARX_DEVICE Slice(const arx_launch &launch, Numbers numbers, unsigned number)
      : Round(launch, numbers, number / launch.slices_in_round),
        place_(static_cast<int>(number % launch.slices_in_round)) {}

  // Calls visit(i, offset) for this thread's packs of the slice.
  template <typename Visit>
  ARX_DEVICE void each_pack(Visit visit) const {
    ARX_UNROLL
    for (int i = 0; i < kEach; i++) {
      const int at = place_ * launch().xslice + static_cast<int>(i * kSliceThreads + thread_index()) * ARX_PACK;
      if (at < length()) visit(i, at);
    }
  }

  // Stages the slice. fill(put) must call put(address, pack) for this thread's packs. The host takes a slice
  // that has no empty word as staged, so there is a fence only if the data holds one, or is too long to scan.
  template <typename Fill>
  ARX_DEVICE void send(arx_exchange exchange, Fill fill) const {
    if (place_ == 0 && thread_index() == 0) describe(exchange, launch().all_fenced ? ARX_ALL_FENCED : 0, false);
    bool fenced = launch().all_fenced;
    fill([&](char *to, Pack pack) {
      store_to_host(to, pack);
      fenced |= has_empty_word(pack);
    });
    fenced = block_any(fenced);
    stamp(exchange, ARX_STAGED);
    if (fenced && thread_index() == 0)
      release_to_host(&doorbell(exchange)->fenced[place_], number(exchange) + 1);  // pairs with is_staged
    stamp(exchange, ARX_RUNG);
  }

  // Calls use(i, offset, rank, pack) with the peers' packs, in rank order, until all have landed; the last
  // calls count. begin(i) comes before each pack's. Returns false if the communicator has failed.
  //
  // The packs have landed if none has an empty word, and each peer's tag shows that it makes the same call. In
  // every other case the host has the last word: the data holds an empty word, a peer is late, or calls differ.
  // Waiting for the tags first spares the memory bus, but reading blindly saves a round trip.
  template <typename Begin, typename Use>
  ARX_DEVICE bool receive(arx_exchange exchange, bool is_last_wait, Begin begin, Use use) const {
    constexpr unsigned kReadsAfterTags = 4;
    const unsigned blind_reads = launch().blind_reads;
    for (unsigned reads = 0;; reads++) {
      const bool blind = reads < blind_reads;
      const bool asks_host = !blind && (reads == blind_reads + kReadsAfterTags || !await_tags(exchange));
      if (asks_host && !await_host(exchange)) return false;
      if (!blind && is_last_wait) launch_dependents();  // see Round::allow_next_kernel
      stamp(exchange, ARX_FLAGGED);
      const Tags tags = load_tags(exchange, blind);
      bool missing = false;
      each_pack([&](int i, int at) {
        begin(i);
        read_peers<1>(*this, exchange, at, [&](int rank, int /*sweep*/, Pack pack) {
          missing |= has_empty_word(pack);
          use(i, at, rank, pack);
        });
      });
      if (!block_any(missing || !are_mine(tags)) || asks_host) return true;
    }
  }

  ARX_DEVICE void stamp(arx_exchange exchange, arx_stamp moment, uint64_t at = 0) const {
    if (launch().stamps && index() == 0 && place_ == 0 && thread_index() == 0)
      poke(&doorbell(exchange)->stamps[moment], at ? at : clock_ns());
  }

 private:
  // A thread for each peer loads that peer's copy of the tag for this slice.
  static constexpr int kTagsEach = (ARX_MAX_RANKS + kSliceThreads - 1) / kSliceThreads;
  struct Tags {
    Pack of[kTagsEach];
  };

  ARX_DEVICE Pack own_tag() const {
    const uint64_t call = tag().call, signature = tag().signature;
    return Pack{{static_cast<uint32_t>(call), static_cast<uint32_t>(call >> 32),
                 static_cast<uint32_t>(signature), static_cast<uint32_t>(signature >> 32)}};
  }

  // Gives this rank's own tag for a thread that has no peer, or if `wanted` is false.
  ARX_DEVICE Tags load_tags(arx_exchange exchange, bool wanted = true) const {
    Tags tags;
    ARX_UNROLL
    for (int i = 0; i < kTagsEach; i++) {
      const auto peer = static_cast<int>(i * kSliceThreads + thread_index());
      tags.of[i] = own_tag();
      if (!wanted || peer >= world() || peer == rank()) continue;
      const int after = reads_from(peer) ? length() : 0;  // in a broadcast, most chunks are empty
      tags.of[i] = load_from_host(incoming(exchange, peer) + after + place_ * launch().dev_comm.xspacing);
    }
    return tags;
  }

  ARX_DEVICE bool are_mine(const Tags &tags) const {
    const Pack mine = own_tag();
    uint32_t difference = 0;
    ARX_UNROLL
    for (int i = 0; i < 4 * kTagsEach; i++) difference |= tags.of[i / 4].word[i % 4] ^ mine.word[i % 4];
    return !difference;
  }

  // Returns whether the tags came within kSpins polls.
  ARX_DEVICE bool await_tags(arx_exchange exchange) const {
    unsigned spins = 0;
    for (; spins < kSpins && !are_mine(load_tags(exchange)); spins++) pause(0);
    return !block_any(spins == kSpins);
  }

  ARX_DEVICE bool await_host(arx_exchange exchange) const {
    const arx_device_comm &dev_comm = launch().dev_comm;
    return !block_any(thread_index() == 0 &&
                      !poll_host(dev_comm, dev_comm.signals->arrived, exchange, number(exchange)));
  }

  int place_;  // among the round's slices
};

// ---- The steps of a slice. Those that wait return false if the communicator has failed. ----

template <arx_kernel kKernel>
ARX_DEVICE arx_exchange first_flagless_exchange() {
  return arx_uses(kKernel, ARX_SCATTER) ? ARX_FLAGLESS_SCATTER : ARX_FLAGLESS_GATHER;
}

template <arx_kernel kKernel>
ARX_DEVICE void stage_slice(const Slice &slice) {
  const arx_exchange exchange = first_flagless_exchange<kKernel>();
  slice.send(exchange, [&](auto put) {
    slice.each_outgoing<kKernel>(exchange, [&](Span from, char *slot, int /*peer*/) {
      slice.each_pack([&](int /*i*/, int at) { put(slot + at, from.load(at)); });
    });
  });
}

// Sums by the sum rule (docs/bits.md). A two-shot all-reduce then sends the sums on.
template <arx_kernel kKernel, arx_dtype kType>
ARX_DEVICE bool sum_slice(const Slice &slice, bool is_last) {
  constexpr bool kTwoShot = kKernel == ARX_KERNEL_TWO_SHOT;
  const Span own = slice.own<kKernel>(), out = slice.output<kKernel>(kTwoShot ? slice.rank() : 0);
  Pack packs[Slice::kEach] = {};
  Floats<kType> sums[Slice::kEach] = {};
  slice.each_pack([&](int i, int at) { packs[i] = own.load(at); });
  const auto begin = [&](int i) { sums[i] = {}; };
  const auto add_term = [&](int i, int /*at*/, int rank, Pack pack) {
    sums[i].accumulate(rank == slice.rank() ? packs[i] : pack);
  };
  if (!slice.receive(first_flagless_exchange<kKernel>(), is_last && !kTwoShot, begin, add_term)) return false;
  slice.each_pack([&](int i, int /*at*/) { packs[i] = result_of(slice, sums[i]); });
  if constexpr (kTwoShot) {
    slice.stamp(ARX_FLAGLESS_SCATTER, ARX_SUMMED);
    slice.stamp(ARX_FLAGLESS_GATHER, ARX_STARTED);
    char *slot = slice.slot(ARX_FLAGLESS_GATHER, slice.rank());
    slice.send(ARX_FLAGLESS_GATHER,
               [&](auto put) { slice.each_pack([&](int i, int at) { put(slot + at, packs[i]); }); });
  }
  slice.each_pack([&](int i, int at) { out.store(at, packs[i]); });
  return true;
}

// Copies the peers' packs to the output. Packs that had not landed are copied again.
template <arx_kernel kKernel>
ARX_DEVICE bool collect_slice(const Slice &slice, arx_exchange exchange, bool is_last) {
  if constexpr (kOnlyCopies<kKernel>) {
    const Span from = slice.own<kKernel>(), to = slice.output<kKernel>(slice.rank());
    if (from.bytes && from.start != to.start)
      slice.each_pack([&](int /*i*/, int at) { to.store(at, from.load(at)); });
  }
  const auto copy = [&](int /*i*/, int at, int rank, Pack pack) {
    if (slice.reads_from(rank)) slice.output<kKernel>(rank).store(at, pack);
  };
  return slice.receive(
      exchange, is_last, [](int /*i*/) {}, copy);
}

// ---- A launch ----

struct FlaglessStart {
  Numbers numbers;
  uint64_t ticket;
  bool failed;
};

// Takes a block's first ticket and, if that is a slice, waits until the launch's slots are free. Usually an
// earlier launch has found out that they are. One thread calls this.
template <arx_kernel kKernel>
ARX_DEVICE FlaglessStart start_flagless(const arx_launch &launch) {
  const arx_device_comm &dev_comm = launch.dev_comm;
  arx_counters *counters = dev_comm.counters;
  FlaglessStart start = {Numbers::read(counters, ARX_FLAGLESS_GATHER, ARX_FLAGLESS_SCATTER), 0,
                         peek(&counters->failed) != 0};
  const uint64_t cleared[] = {peek(&counters->seen[ARX_FLAGLESS_GATHER]),
                              peek(&counters->seen[ARX_FLAGLESS_SCATTER])};
  if (launch.blocks > 1) start.ticket = increment(&counters->tickets);
  ARX_UNROLL
  for (int i = 0; i < 2; i++) {
    const auto exchange = static_cast<arx_exchange>(ARX_FLAGLESS_GATHER + i);
    const uint64_t last = start.numbers.first(exchange) + launch.plan.rounds - 1;
    if (start.ticket >= launch.slices || start.failed || !arx_uses(kKernel, exchange) || cleared[i] > last)
      continue;
    start.failed = !poll_host(dev_comm, dev_comm.signals->cleared, exchange, last);
  }
  return start;
}

// Readies the counters for the next launch, and finds out for it which slots are free. The thread with the last
// ticket calls this, while the chunks are on the wire.
template <arx_kernel kKernel>
ARX_DEVICE void prepare_next_launch(const arx_launch &launch) {
  arx_counters *counters = launch.dev_comm.counters;
  acquire(&counters->tickets);  // pairs with add_in_order in run_flagless
  const Numbers numbers = Numbers::read(counters, ARX_FLAGLESS_GATHER, ARX_FLAGLESS_SCATTER);
  numbers.pass_on<kKernel>(launch, ARX_FLAGLESS_GATHER, ARX_FLAGLESS_SCATTER);
  ARX_UNROLL
  for (int i = 0; i < 2; i++) {
    const auto exchange = static_cast<arx_exchange>(ARX_FLAGLESS_GATHER + i);
    const uint64_t needed = numbers.first(exchange) + launch.plan.rounds + ARX_FLAGLESS_ROUNDS;
    if (!arx_uses(kKernel, exchange) || peek(&counters->seen[exchange]) >= needed) continue;
    poke(&counters->seen[exchange],
         acquire_from_host(&launch.dev_comm.signals->cleared[exchange].word) & ~ARX_FAILED);
  }
}

// A block that fails fills its slices of the output with NaN.
template <arx_kernel kKernel, arx_dtype kType>
ARX_DEVICE void run_flagless(const arx_launch &launch) {
  static_assert(ARX_FLAGLESS_ROUNDS * ARX_MAX_SLICES <= 64, "a word has a bit for each slice");
  const arx_exchange exchange = first_flagless_exchange<kKernel>();
  await_previous_kernel();
  const uint64_t started_at = launch.stamps ? clock_ns() : 0;
  const FlaglessStart start =
      block_broadcast(thread_index() == 0 ? start_flagless<kKernel>(launch) : FlaglessStart{});
  bool failed = start.failed;
  uint64_t claimed = 0, ticket = start.ticket;
  while (ticket < launch.slices) {
    claimed |= uint64_t{1} << ticket;
    const Slice slice(launch, start.numbers, static_cast<unsigned>(ticket));
    slice.stamp(exchange, ARX_STARTED, started_at);
    if (failed) block_barrier();  // see block_broadcast; staging has one too
    if (!failed) stage_slice<kKernel>(slice);
    ticket = launch.blocks == 1
                 ? ticket + 1
                 : block_broadcast(thread_index() == 0 ? add_in_order(&launch.dev_comm.counters->tickets, 1) : 0);
  }
  if (ticket == launch.slices + launch.blocks - 1 && thread_index() == 0) prepare_next_launch<kKernel>(launch);
  if (!claimed) return;

  // Calls step(slice, is_last) for this block's slices in order, until a step returns false.
  const auto all_slices = [&](auto step) {
    for (uint64_t left = claimed; left; left &= left - 1) {
      if (!step(Slice(launch, start.numbers, lowest_bit(left)), !(left & (left - 1)))) return false;
    }
    return true;
  };
  const arx_exchange last_exchange = arx_uses(kKernel, ARX_GATHER) ? ARX_FLAGLESS_GATHER : ARX_FLAGLESS_SCATTER;
  if constexpr (kKernel == ARX_KERNEL_ONE_SHOT || kKernel == ARX_KERNEL_TWO_SHOT) {
    if (!failed && claimed & 1) Round(launch, start.numbers, 0).prefetch(exchange);
  }
  if constexpr (!kOnlyCopies<kKernel>) {
    static_assert(kKernel == ARX_KERNEL_ONE_SHOT || kKernel == ARX_KERNEL_TWO_SHOT ||
                      kKernel == ARX_KERNEL_REDUCE_SCATTER,
                  "every flagless kernel of kernels.def has a case here");
    failed = failed || !all_slices([](const Slice &slice, bool is_last) {
               return sum_slice<kKernel, kType>(slice, is_last);
             });
  }
  if constexpr (kOnlyCopies<kKernel> || kKernel == ARX_KERNEL_TWO_SHOT) {
    failed = failed || !all_slices([&](const Slice &slice, bool is_last) {
               return collect_slice<kKernel>(slice, last_exchange, is_last);
             });
  }
  if (claimed & 1) Slice(launch, start.numbers, 0).stamp(last_exchange, ARX_SUMMED);
  if (!failed) return;
  all_slices([](const Slice &slice, bool /*is_last*/) {
    slice.each_output<kKernel>(
        [&](Span out) { slice.each_pack([&](int /*i*/, int at) { out.store(at, nan_pack()); }); });
    return true;
  });
  if (thread_index() == 0) hold(launch.dev_comm);
}

}  // namespace arx

#endif
