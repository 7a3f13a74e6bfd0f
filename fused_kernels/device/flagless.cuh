// The smallest calls, whose data is its own flag (ARX_FLAGLESS in schedule/geometry.h). One CUDA block does
// one round, with no fence on the way out and no word from the host on the way in. Whatever is unusual falls
// back on both: data that holds ARX_EMPTY, a late peer, calls that differ, a failure.
#ifndef ARX_FUSED_KERNELS_DEVICE_FLAGLESS_CUH
#define ARX_FUSED_KERNELS_DEVICE_FLAGLESS_CUH

#include "fused_kernels/device/round.cuh"

namespace arx {

constexpr int kFlaglessPacks = ARX_FLAGLESS_CHUNK / kSweep;  // for each thread: 1 on a GPU

ARX_DEVICE bool has_empty_word(Pack pack) {
  return pack.word[0] == ARX_EMPTY || pack.word[1] == ARX_EMPTY || pack.word[2] == ARX_EMPTY ||
         pack.word[3] == ARX_EMPTY;
}

ARX_DEVICE bool equal(Pack a, Pack b) {
  return !((a.word[0] ^ b.word[0]) | (a.word[1] ^ b.word[1]) | (a.word[2] ^ b.word[2]) |
           (a.word[3] ^ b.word[3]));
}

// Calls visit(i, offset) for this thread's packs of a chunk.
template <typename Visit>
ARX_DEVICE void each_pack(int length, Visit visit) {
  ARX_UNROLL
  for (int i = 0; i < kFlaglessPacks; i++) {
    if (first_offset() + i * kSweep < length) visit(i, first_offset() + i * kSweep);
  }
}

// Stages `mine` and the tag. The host sends them once it finds no empty word.
template <arx_kernel kKernel>
ARX_DEVICE void send_flagless(const Round &round, const Pack *mine) {
  char *slot = round.outgoing(ARX_FLAGLESS, 0);
  const int length = round.length_for<kKernel>(ARX_FLAGLESS, 0);
  bool looks_empty = false;
  const auto put = [&](int at, Pack pack) {
    store_to_host(slot + at, pack);
    looks_empty |= has_empty_word(pack);
  };
  each_pack(length, [&](int i, int at) { put(at, mine[i]); });
  if (thread_index() == kThreads - 1) {
    put(length, round.tag());
    round.describe(ARX_FLAGLESS);
  }
  round.stamp(ARX_FLAGLESS, ARX_STAGED);
  if (block_any(looks_empty) && thread_index() == 0) round.declare_ready(ARX_FLAGLESS);
  round.stamp(ARX_FLAGLESS, ARX_RUNG);
}

// A tag follows its chunk. In a broadcast, only the root has a chunk.
ARX_DEVICE const char *tag_from(const Round &round, int peer) {
  return round.incoming(ARX_FLAGLESS, peer) + (round.reads_from(peer) ? round.length() : 0);
}

// Returns whether every peer's tag came within kSpins polls, and shows the same call as this rank's.
ARX_DEVICE bool await_tags(const Round &round) {
  unsigned spins = 0;
  for (int peer = static_cast<int>(thread_index()); peer < round.world(); peer += kThreads) {
    const char *tag = tag_from(round, peer);
    ARX_NO_UNROLL
    for (; peer != round.rank() && spins < kSpins && !equal(load_from_host(tag), round.tag()); spins++)
      pause(0);
  }
  return !block_any(spins == kSpins);
}

// Calls begin(i), and then use(i, offset, rank, pack) with the peers' packs in rank order. If some word had
// not landed, it does so again. Returns false if the communicator has failed.
template <typename Begin, typename Use>
ARX_DEVICE bool receive_flagless(const Round &round, Begin begin, Use use) {
  constexpr int kReads = 4;  // a tag may land before its chunk, but hardly long before
  constexpr int kBlindReads = 16;
  const auto read = [&] {
    round.stamp(ARX_FLAGLESS, ARX_FLAGGED);
    bool missing = false;
    each_pack(round.length(), [&](int i, int at) {
      begin(i);
      read_peers<1>(round, ARX_FLAGLESS, at, [&](int rank, int /*sweep*/, Pack pack) {
        missing |= has_empty_word(pack);
        use(i, at, rank, pack);
      });
    });
    return missing;
  };
  if (round.world() == 2) {  // polling the chunk itself saves a round trip; with more, it crowds the bus
    bool missing = true;
    ARX_NO_UNROLL
    for (int reads = 0; missing && reads < kBlindReads; reads++) {
      const Pack tag = thread_index() == 0 ? load_from_host(tag_from(round, 1 - round.rank())) : round.tag();
      missing = read();
      missing |= !equal(tag, round.tag());
    }
    if (!block_any(missing)) return true;
  }
  bool asks_host = !await_tags(round);
  ARX_NO_UNROLL
  for (int reads = 1;; asks_host = reads++ == kReads) {
    if (asks_host && !round.await(ARX_FLAGLESS)) return false;
    round.allow_next_kernel();
    if (!block_any(read()) || asks_host) return true;
  }
}

// Readies the counters for the next launch and, when it is due, finds out for it which slots are empty. One
// thread calls this, while the chunks are on the wire.
ARX_DEVICE void prepare_next_launch(const arx_device_comm &dev_comm, Numbers numbers, uint64_t cleared) {
  dev_comm.counters->launches = numbers.launch;
  dev_comm.counters->next[ARX_FLAGLESS] = numbers.gather + 1;
  if (cleared <= numbers.gather + 1)
    dev_comm.counters->seen[ARX_FLAGLESS] = acquire_from_host(&dev_comm.signals->cleared.word);
}

// A call that fails fills its output with NaN.
template <arx_kernel kKernel, arx_dtype kType>
ARX_DEVICE void run_flagless(const arx_launch &launch) {
  const arx_device_comm &dev_comm = launch.dev_comm;
  await_previous_kernel();
  const uint64_t started_at = launch.stamps ? clock_ns() : 0;
  const Round round(launch, Numbers::read(dev_comm.counters, ARX_FLAGLESS), 0);
  const uint64_t number = round.number(ARX_FLAGLESS),
                 cleared = peek(&dev_comm.counters->seen[ARX_FLAGLESS]) >> ARX_ROUND_AT;
  bool failed = peek(&dev_comm.counters->failed) != 0;
  const Span own = round.own<kKernel>();
  Pack mine[kFlaglessPacks] = {};
  each_pack(round.length(), [&](int i, int at) { mine[i] = own.load(at); });
  round.stamp(ARX_FLAGLESS, ARX_STARTED, started_at);
  if (cleared <= number) {  // usually an earlier launch has found out that this one's slots are empty
    failed = block_any(failed || (thread_index() == 0 &&
                                  !poll_host(dev_comm, dev_comm.signals->cleared, ARX_FLAGLESS, number)));
  }
  if (!failed) {
    send_flagless<kKernel>(round, mine);
    if (thread_index() == kThreads - 1) prepare_next_launch(dev_comm, round.numbers(), cleared);
    if constexpr (kKernel == ARX_KERNEL_ONE_SHOT) {
      round.prefetch(ARX_FLAGLESS);
      const Span out = round.output<kKernel>(0);
      Floats<kType> sums[kFlaglessPacks] = {};
      const auto add_term = [&](int i, int /*at*/, int rank, Pack pack) {
        sums[i].accumulate(rank == round.rank() ? mine[i] : pack);
      };
      failed = !receive_flagless(
          round, [&](int i) { sums[i] = {}; }, add_term);
      if (!failed)
        each_pack(round.length(), [&](int i, int at) { out.store(at, result_of(round, sums[i])); });
    } else {
      static_assert(kOnlyCopies<kKernel>, "every kernel that only gathers has a case here");
      const Span out = round.output<kKernel>(round.rank());
      if (own.bytes && own.start != out.start)
        each_pack(round.length(), [&](int i, int at) { out.store(at, mine[i]); });
      const auto copy = [&](int /*i*/, int at, int rank, Pack pack) {
        if (round.reads_from(rank)) round.output<kKernel>(rank).store(at, pack);
      };
      failed = !receive_flagless(
          round, [](int /*i*/) {}, copy);
    }
    round.stamp(ARX_FLAGLESS, ARX_SUMMED);
  }
  if (!failed) return;
  round.each_output<kKernel>([](Span out) { fill_with_nan(out); });
  if (thread_index() == 0) hold(dev_comm);
}

}  // namespace arx

#endif
