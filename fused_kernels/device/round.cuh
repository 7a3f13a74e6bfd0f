// One round, as seen by the CUDA block that does it: the kernel's half of the protocol. schedule/geometry.h
// defines round, shard, chunk, slot and doorbell. "The host" is the CPU's half, proxy/proxy.c.
#ifndef ARX_FUSED_KERNELS_DEVICE_ROUND_CUH
#define ARX_FUSED_KERNELS_DEVICE_ROUND_CUH

#include "fused_kernels/device/block.cuh"
#include "fused_kernels/device/pack.cuh"

namespace arx {

// Fails this launch and all later ones. The first caller tells the host why; ARX_FAULT_NONE means that the
// host knows already.
ARX_RARE void raise_fault(const arx_device_comm &dev_comm, arx_fault_kind kind, uint64_t where,
                          int64_t what) {
  if (peek(&dev_comm.counters->failed) || increment(&dev_comm.counters->failed) || kind == ARX_FAULT_NONE)
    return;
  dev_comm.signals->fault.where = where;
  dev_comm.signals->fault.what = what;
  release_to_host(&dev_comm.signals->fault.kind, kind);  // pairs with take_fault
}

// Keeps a failed kernel running, so that no later work on its stream uses its output (api/hold.h). Returns
// when the host sets the time limit to 0, and ends the CUDA context if the limit runs out. One thread of a
// failed block calls this last.
ARX_RARE void hold(const arx_device_comm &dev_comm) {
  arx_signals *signals = dev_comm.signals;
  release_to_host(&signals->fault.kernel_failed, 1);  // for arx_log_failed_kernels
  uint64_t since = clock_ns();
  while (const uint64_t limit = acquire_from_host(&signals->hold_ns.word)) {
    const uint64_t now = clock_ns();
    since = arx_min(since, now);  // the clock can be set back
    if (now - since > limit) {
      release_to_host(&signals->fault.ended_context, 1);
      return end_context();
    }
    pause(100000);
  }
}

// Waits until the host's count of arrived or cleared rounds is past `round`. Returns the count with its flag
// ARX_SOME_RAW, or 0 after a failure or a timeout. One thread of the block calls this.
ARX_DEVICE uint64_t poll_host(const arx_device_comm &dev_comm, const arx_host_word *counts,
                              arx_exchange exchange, uint64_t round) {
  constexpr unsigned kPollsPerClockRead = 1024;
  uint64_t seen = 0;
  uint64_t since = 0;  // when `seen` last changed; 0 until the first clock read
  for (unsigned polls = 1;; polls++) {
    const uint64_t word = acquire_from_host(&counts[exchange].word);  // pairs with arx_tell_kernel
    const uint64_t count = word & ~(ARX_FAILED | ARX_SOME_RAW);
    if (count > round) return word & ~ARX_FAILED;
    if (word & ARX_FAILED) {
      raise_fault(dev_comm, ARX_FAULT_NONE, 0, 0);
      return 0;
    }
    pause(since ? 1000 : 0);  // spin at full speed until the first clock read
    if (polls % kPollsPerClockRead) continue;
    const uint64_t now = clock_ns();
    if (!since || count != seen || now < since) since = now;
    seen = count;
    if (peek(&dev_comm.counters->failed) || (dev_comm.timeout_ns && now - since > dev_comm.timeout_ns)) {
      raise_fault(dev_comm, ARX_FAULT_TIMEOUT, round, exchange);
      return 0;
    }
  }
}

template <arx_kernel kKernel>
constexpr bool kOnlyCopies = kKernel == ARX_KERNEL_ALL_GATHER || kKernel == ARX_KERNEL_ALL_TO_ALL ||
                             kKernel == ARX_KERNEL_BROADCAST || kKernel == ARX_KERNEL_CHAINED_BROADCAST;

// The numbers with which a launch begins: its own, and those of its first rounds.
struct Numbers {
  uint64_t launch, gather, scatter;

  static ARX_DEVICE Numbers read(const arx_counters *counters, arx_exchange gather, arx_exchange scatter) {
    return {peek(&counters->launches) + 1, peek(&counters->next[gather]), peek(&counters->next[scatter])};
  }

  ARX_DEVICE uint64_t first(arx_exchange exchange) const { return arx_is_gather(exchange) ? gather : scatter; }

  // Readies the counters for the next launch. One thread calls this, once all blocks have read them and have
  // taken their last tickets.
  template <arx_kernel kKernel>
  ARX_DEVICE void pass_on(const arx_launch &ending, arx_exchange of_gather, arx_exchange of_scatter) const {
    arx_counters *counters = ending.dev_comm.counters;
    poke(&counters->launches, launch);
    if (arx_uses(kKernel, of_gather)) poke(&counters->next[of_gather], gather + ending.plan.rounds);
    if (arx_uses(kKernel, of_scatter)) poke(&counters->next[of_scatter], scatter + ending.plan.rounds);
    poke(&counters->tickets, 0);
    poke(&counters->staged, 0);
  }
};

class Round {
 public:
  ARX_DEVICE Round(const arx_launch &launch, Numbers numbers, uint64_t index)
      : launch_(launch), numbers_(numbers), index_(index), bytes_(chunk_of(launch.plan.shard)) {}

  ARX_DEVICE const arx_launch &launch() const { return launch_; }
  ARX_DEVICE int rank() const { return launch_.dev_comm.rank; }
  ARX_DEVICE int world() const { return launch_.dev_comm.world; }

  ARX_DEVICE bool reads_from(int peer) const { return launch_.sources >> peer & 1; }

  // The length of each chunk of this round, with its padding.
  ARX_DEVICE int length() const { return padded(bytes_); }

  static ARX_DEVICE int padded(int bytes) { return (bytes + ARX_PACK - 1) / ARX_PACK * ARX_PACK; }

  ARX_DEVICE uint64_t offset(int shard) const {
    return static_cast<uint64_t>(shard) * launch_.plan.shard + index_ * launch_.plan.chunk;
  }

  // This round's part of a shard of `buffer`. The last shards of an all-reduce may be short or empty.
  ARX_DEVICE Span part(const char *buffer, int shard) const {
    const uint64_t start = arx_min(offset(shard), launch_.plan.total);
    return span(buffer, start, static_cast<int>(arx_min(bytes_, launch_.plan.total - start)));
  }

  // Where the chunk of `rank` goes. A broadcast has one shard, whoever it comes from.
  template <arx_kernel kKernel>
  ARX_DEVICE Span output(int rank) const {
    return launch_.out ? part(launch_.out, arx_is_broadcast(kKernel) ? 0 : rank) : Span{nullptr, 0};
  }

  // Calls stage(from, slot, destination) for each chunk that this rank sends. In a gather the destination is 0. An
  // MoE finalize computes its chunks, and has no use for `from`.
  template <arx_kernel kKernel, typename Stage>
  ARX_DEVICE void each_outgoing(arx_exchange exchange, Stage stage) const {
    if (world() == 1) return;
    if (arx_is_gather(exchange)) {
      if (kKernel != ARX_KERNEL_BROADCAST || !launch_.sources)
        stage(part(launch_.in, 0), slot(exchange, rank()), 0);
      return;
    }
    ARX_NO_UNROLL
    for (int peer = 0; peer < world(); peer++) {
      if (kKernel == ARX_KERNEL_CHAINED_BROADCAST ? peer != launch_.sink : peer == rank()) continue;
      Span from = {};
      if constexpr (kKernel == ARX_KERNEL_REDUCE) {
        from = rooted_part(peer);
      } else if constexpr (kKernel != ARX_KERNEL_MOE_SCATTER) {
        from = part(launch_.in, kKernel == ARX_KERNEL_CHAINED_BROADCAST ? 0 : peer);
      }
      stage(from, slot(exchange, arx_outgoing_fifo(rank(), peer)), peer);
    }
  }

  // The part of its input that this rank keeps, to sum it or to copy it to the output.
  template <arx_kernel kKernel>
  ARX_DEVICE Span own() const {
    if (kKernel == ARX_KERNEL_MOE_SCATTER) return part(launch_.out, 0);  // its rows wait there for the sum
    if (arx_is_broadcast(kKernel) && launch_.sources) return Span{nullptr, 0};
    const bool scatters_shards = kKernel == ARX_KERNEL_TWO_SHOT || kKernel == ARX_KERNEL_REDUCE_SCATTER ||
                                 kKernel == ARX_KERNEL_ALL_TO_ALL;
    return part(launch_.in, scatters_shards ? rank() : 0);
  }

  // Calls visit(span) for each part of the output that this round writes.
  template <arx_kernel kKernel, typename Visit>
  ARX_DEVICE void each_output(Visit visit) const {
    const bool has_shards = kKernel == ARX_KERNEL_TWO_SHOT || kKernel == ARX_KERNEL_ALL_GATHER ||
                            kKernel == ARX_KERNEL_ALL_TO_ALL;
    ARX_NO_UNROLL
    for (int shard = 0; shard < (has_shards ? world() : 1); shard++) visit(output<kKernel>(shard));
  }

  // Writes the length of one outgoing chunk into the doorbell of an ARX_UNEVEN round. Only thread 0 calls it.
  ARX_DEVICE void announce(arx_exchange exchange, int destination, int length) const {
    doorbell(exchange)->packs[destination] = static_cast<uint16_t>(length / ARX_PACK);
  }

  ARX_DEVICE void report_damage(arx_exchange exchange, int peer) const {
    raise_fault(launch_.dev_comm, ARX_FAULT_DAMAGED, number(exchange), peer);
  }

  ARX_DEVICE char *slot(arx_exchange exchange, int fifo) const {
    return arx_slot(&launch_.dev_comm, exchange, fifo, number(exchange));
  }

  ARX_DEVICE const char *incoming(arx_exchange exchange, int peer) const {
    return slot(exchange, arx_incoming_fifo(exchange, world(), rank(), peer));
  }

  // Hands the staged chunks to the host. `flags` may have ARX_UNEVEN.
  ARX_DEVICE void ring(arx_exchange exchange, uint64_t flags = 0, bool raw = false) const {
    if (thread_index() == 0 && world() > 1) describe(exchange, flags, raw);
    block_barrier();
    if (thread_index() != 0 || world() == 1) return;
    release_to_host(&doorbell(exchange)->ready, number(exchange) + 1);  // pairs with arx_read_doorbell
  }

  // Waits for the peers' chunks. Returns false if the communicator has failed.
  ARX_DEVICE bool await(arx_exchange exchange) const {
    return !block_any(thread_index() == 0 && world() > 1 && !poll(exchange));
  }

  // The same for a coded round. It sets a bit in `raw_peers` for each peer whose chunk is uncoded.
  ARX_DEVICE bool await(arx_exchange exchange, uint32_t &raw_peers) const {
    constexpr uint64_t kLost = ~uint64_t{0};
    uint64_t word = 0;
    if (thread_index() == 0) {
      const uint64_t seen = poll(exchange);
      word = !seen ? kLost : seen % 2 ? acquire_from_host(&doorbell(exchange)->raw_peers) : 0;
    }
    word = block_broadcast(word);
    raw_peers = static_cast<uint32_t>(word);
    return word != kLost;
  }

  // Lets the stream's next kernel start early, if this launch has one round. Call this only after the last
  // wait for a peer: if it started earlier, the next kernel could fill the GPU and keep out a third kernel,
  // for which that peer is waiting.
  ARX_DEVICE void allow_next_kernel() const {
    if (launch_.plan.rounds == 1) launch_dependents();
  }

  // In a launch's first round, prefetches the caller's ranges. Stops once the peers' chunks have arrived, so
  // that the sum is hardly delayed.
  ARX_DEVICE void prefetch(arx_exchange exchange) const {
    constexpr uint64_t kStep = 256 << 10;
    if (index_ != 0 || world() == 1) return;
    ARX_NO_UNROLL
    for (int i = 0; i < ARX_MAX_PREFETCH && launch_.prefetch[i].bytes; i++) {
      const arx_range &range = launch_.prefetch[i];
      for (uint64_t at = 0; at < range.bytes; at += kStep) {
        const uint64_t *word = &launch_.dev_comm.signals->arrived[exchange].word;
        if (at && block_any(thread_index() == 0 && acquire_from_host(word) % ARX_SOME_RAW > number(exchange))) return;
        block_prefetch(static_cast<const char *>(range.start) + at,
                       static_cast<unsigned>(arx_min(kStep, range.bytes - at)));
      }
    }
  }

  // Lets the host receive into the slot again. A launch's last rounds skip this: see ARX_LAZY_ROUNDS.
  ARX_DEVICE void release_slot(arx_exchange exchange) const {
    if (index_ + ARX_LAZY_ROUNDS >= launch_.plan.rounds || world() == 1) return;
    block_barrier();
    if (thread_index() != 0) return;
    release_to_host(&doorbell(exchange)->consumed, number(exchange) + 1);  // pairs with read_consumed
  }

 protected:
  ARX_DEVICE uint64_t index() const { return index_; }
  ARX_DEVICE uint64_t number(arx_exchange exchange) const { return numbers_.first(exchange) + index_; }
  ARX_DEVICE arx_call_tag tag() const { return {numbers_.launch, launch_.plan.signature}; }

  ARX_DEVICE arx_doorbell *doorbell(arx_exchange exchange) const {
    return &launch_.dev_comm.signals->doorbells[exchange][number(exchange) % ARX_SLOTS];
  }

  // Writes the doorbell's first four words. One thread calls this.
  ARX_DEVICE void describe(arx_exchange exchange, uint64_t flags, bool raw) const {
    arx_doorbell *bell = doorbell(exchange);
    store_to_host(&bell->tag.call, tag().call | (raw ? ARX_RAW : 0), tag().signature);
    store_to_host(&bell->first, numbers_.first(exchange) + 1, length() | flags);
  }

 private:
  ARX_DEVICE int chunk_of(uint64_t shard) const {
    const uint64_t chunk = launch_.plan.chunk;
    return static_cast<int>(arx_min(chunk, shard - arx_min(shard, index_ * chunk)));
  }

  // This round's part of a reduce's input for `root`.
  ARX_DEVICE Span rooted_part(int root) const {
    const int bytes = chunk_of(launch_.rooted.bytes[root]);
    return span(launch_.rooted.in[root], bytes ? offset(0) : 0, bytes);
  }

  // Waits for this round. Returns what arx_counters.seen holds then, or 0 on failure. Polling host memory
  // slows every other access to it, so a block polls it only once all earlier rounds have arrived. That block
  // then tells the others, through device memory, which rounds have arrived.
  ARX_DEVICE uint64_t poll(arx_exchange exchange) const {
    const uint64_t round = number(exchange);
    arx_counters *counters = launch_.dev_comm.counters;
    if (index_) {
      while (peek(&counters->seen[exchange]) / 2 < round) {
        if (peek(&counters->failed)) return 0;
        pause(100);
      }
      const uint64_t seen = acquire(&counters->seen[exchange]);
      if (seen / 2 > round) return seen;
    }
    const uint64_t word = poll_host(launch_.dev_comm, launch_.dev_comm.signals->arrived, exchange, round);
    const uint64_t seen = word % ARX_SOME_RAW * 2 + word / ARX_SOME_RAW;
    if (launch_.plan.rounds > 1) release_if_more(&counters->seen[exchange], seen);  // pairs with the acquire
    return seen;
  }

  const arx_launch &launch_;
  Numbers numbers_;
  uint64_t index_;
  int bytes_;
};

// Reads of host memory are slow, so a thread keeps kPacks loads from each of kRanksAtOnce peers in flight.
constexpr int kPacks = 2;
constexpr int kRanksAtOnce = 4;

// Calls use(rank, i, pack) in rank order, with each peer's pack at `base` + i x kSweep. For a rank that this
// one does not read from, such as itself, and past the chunk's end, the pack is zeros.
template <int kCount = kPacks, typename Use>
ARX_DEVICE void read_peers(const Round &round, arx_exchange exchange, int base, Use use) {
  ARX_NO_UNROLL
  for (int lowest = 0; lowest < round.world(); lowest += kRanksAtOnce) {
    Pack packs[kRanksAtOnce][kCount] = {};
    ARX_UNROLL
    for (int r = 0; r < kRanksAtOnce; r++) {
      const int peer = lowest + r;
      ARX_UNROLL
      for (int i = 0; i < kCount; i++) {
        if (!round.reads_from(peer) || base + i * kSweep >= round.length()) continue;
        const char *from = round.incoming(exchange, peer) + base + i * kSweep;
        packs[r][i] = arx_is_flagless(exchange) ? load_from_host(from) : load_slot(from);
      }
    }
    ARX_UNROLL
    for (int r = 0; r < kRanksAtOnce; r++) {
      ARX_UNROLL
      for (int i = 0; i < kCount; i++) {
        if (lowest + r < round.world()) use(lowest + r, i, packs[r][i]);
      }
    }
  }
}

template <arx_dtype kType>
ARX_RARE Pack average(Floats<kType> sum, int world) {
  ARX_UNROLL
  for (float &value : sum.value) value = divide(value, static_cast<float>(world));
  return sum.rounded();
}

template <arx_dtype kType>
ARX_DEVICE Pack result_of(const Round &round, const Floats<kType> &sum) {
  return round.launch().op == ARX_AVG ? average(sum, round.world()) : sum.rounded();
}

// Adds `own` and the peers' chunks by the sum rule (docs/bits.md), and calls put(offset, pack) with the sums.
template <arx_dtype kType, typename Put>
ARX_DEVICE void sum_chunks(const Round &round, arx_exchange exchange, Span own, Put put) {
  for (int base = first_offset(); base < round.length(); base += kPacks * kSweep) {
    Floats<kType> sums[kPacks] = {};
    Pack mine[kPacks];
    ARX_UNROLL
    for (int i = 0; i < kPacks; i++) mine[i] = own.load(base + i * kSweep);
    read_peers(round, exchange, base, [&](int rank, int i, Pack pack) {
      if (rank == round.rank()) pack = mine[i];
      sums[i].accumulate(pack);
    });
    ARX_UNROLL
    for (int i = 0; i < kPacks; i++) {
      if (base + i * kSweep >= round.length()) break;
      put(base + i * kSweep, result_of(round, sums[i]));
    }
  }
}

}  // namespace arx

#endif
