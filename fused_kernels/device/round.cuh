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

// Waits until the number in the host's word `told` is past `round`. Returns the word, or 0 after a failure or
// a timeout. One thread of the block calls this.
ARX_DEVICE uint64_t poll_host(const arx_device_comm &dev_comm, const arx_host_word &told,
                              arx_exchange exchange, uint64_t round) {
  constexpr unsigned kPollsPerClockRead = 1024;
  uint64_t seen = 0;
  uint64_t since = 0;  // when `seen` last changed; 0 until the first clock read
  for (unsigned polls = 1;; polls++) {
    const uint64_t word = acquire_from_host(&told.word);  // pairs with arx_tell_kernel
    const uint64_t count = word >> ARX_ROUND_AT;
    if (count > round) return word;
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

// The numbers with which a launch begins: its own, and those of its first rounds. A flagless launch has its
// round's number in `gather`.
struct Numbers {
  uint64_t launch, gather, scatter;

  static ARX_DEVICE Numbers read(const arx_counters *counters, arx_exchange gather) {
    return {peek(&counters->launches) + 1, peek(&counters->next[gather]), peek(&counters->next[ARX_SCATTER])};
  }

  ARX_DEVICE uint64_t first(arx_exchange exchange) const {
    return exchange == ARX_SCATTER ? scatter : gather;
  }
};

// The incoming slots of a round that a block has read. The host receives into them again once they are
// released. That takes a fence, which is slow, so they wait for the fence of the block's next doorbell.
struct Spent {
  arx_exchange exchange;
  uint64_t end;  // the round's number + 1, or 0 for no slots
};

class Round {
 public:
  ARX_DEVICE Round(const arx_launch &launch, Numbers numbers, uint64_t index)
      : launch_(launch), numbers_(numbers), index_(index), bytes_(chunk_of(launch.plan.shard)) {}

  ARX_DEVICE const arx_launch &launch() const { return launch_; }
  ARX_DEVICE Numbers numbers() const { return numbers_; }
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

  // Whether this rank has a chunk for `destination`. A gather has one for all ranks, with the destination 0.
  template <arx_kernel kKernel>
  ARX_DEVICE bool sends_to(arx_exchange exchange, int destination) const {
    if (kKernel == ARX_KERNEL_CHAINED_BROADCAST) return destination == launch_.sink;
    if (exchange == ARX_SCATTER) return destination != rank();
    return world() > 1 && (kKernel != ARX_KERNEL_BROADCAST || !launch_.sources);
  }

  // The length of that chunk before any coding, with its padding.
  template <arx_kernel kKernel>
  ARX_DEVICE int length_for(arx_exchange exchange, int destination) const {
    if (!sends_to<kKernel>(exchange, destination)) return 0;
    return kKernel == ARX_KERNEL_REDUCE ? padded(rooted_part(destination).bytes) : length();
  }

  ARX_DEVICE char *outgoing(arx_exchange exchange, int destination) const {
    return slot(exchange, exchange == ARX_SCATTER ? arx_outgoing_fifo(rank(), destination) : rank());
  }

  // Calls stage(from, destination) for each chunk that this rank sends. An MoE finalize computes its chunks,
  // and has no use for `from`.
  template <arx_kernel kKernel, typename Stage>
  ARX_DEVICE void each_outgoing(arx_exchange exchange, Stage stage) const {
    ARX_NO_UNROLL
    for (int destination = 0; destination < (exchange == ARX_SCATTER ? world() : 1); destination++) {
      if (!sends_to<kKernel>(exchange, destination)) continue;
      Span from = {};
      if constexpr (kKernel == ARX_KERNEL_REDUCE) {
        from = rooted_part(destination);
      } else if constexpr (kKernel != ARX_KERNEL_MOE_SCATTER) {
        from = part(launch_.in, kKernel == ARX_KERNEL_CHAINED_BROADCAST ? 0 : destination);
      }
      stage(from, destination);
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

  ARX_DEVICE void report_damage(arx_exchange exchange, int peer) const {
    raise_fault(launch_.dev_comm, ARX_FAULT_DAMAGED, number(exchange), peer);
  }

  ARX_DEVICE char *slot(arx_exchange exchange, int fifo) const {
    return arx_slot(&launch_.dev_comm, exchange, fifo, number(exchange));
  }

  ARX_DEVICE const char *incoming(arx_exchange exchange, int peer) const {
    return slot(exchange, arx_incoming_fifo(exchange, world(), rank(), peer));
  }

  ARX_DEVICE void stamp(arx_exchange exchange, arx_stamp moment, uint64_t at = 0) const {
    if (launch_.stamps && index_ == 0 && thread_index() == 0)
      poke(&doorbell(exchange)->stamps[moment], at ? at : clock_ns());
  }

  // Puts the tag after each staged chunk, whose bytes length_of(destination) gives, and hands them to the
  // host. Releases `spent` too.
  template <typename Length>
  ARX_DEVICE void ring(arx_exchange exchange, bool raw, Spent spent, Length length_of) const {
    if (world() == 1) return;
    for (int to = static_cast<int>(thread_index()); to < (exchange == ARX_SCATTER ? world() : 1);
         to += kThreads) {
      if (exchange == ARX_SCATTER && to == rank()) continue;
      const int bytes = length_of(to);
      store_aligned(outgoing(exchange, to) + bytes, tag(raw));
      if (launch_.uneven) doorbell(exchange)->packs[to] = static_cast<uint16_t>(bytes / ARX_PACK);
    }
    if (thread_index() == 0) describe(exchange);
    block_barrier();
    stamp(exchange, ARX_STAGED);
    if (thread_index() == 0) declare_ready(exchange, spent);
    stamp(exchange, ARX_RUNG);
  }

  // Waits for the peers' chunks. Returns false if the communicator has failed.
  ARX_DEVICE bool await(arx_exchange exchange) const {
    const bool lost = thread_index() == 0 && world() > 1 && !poll(exchange);
    stamp(exchange, ARX_FLAGGED);
    return !block_any(lost);
  }

  // Waits for a coded round, and returns false if the communicator has failed. Sets a bit in `raw_peers` for
  // each peer whose chunk is uncoded.
  ARX_DEVICE bool await_coded(arx_exchange exchange, uint32_t &raw_peers) const {
    constexpr uint64_t kLost = ~uint64_t{0};
    uint64_t word = 0;
    if (thread_index() == 0) {
      const uint64_t told = poll(exchange);
      word = told ? told & ARX_RAW_PEERS : kLost;
      if (told & ARX_RAW_VARIES) word = acquire_from_host(&doorbell(exchange)->raw_peers);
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
        if (at &&
            block_any(thread_index() == 0 && acquire_from_host(word) >> ARX_ROUND_AT > number(exchange)))
          return;
        block_prefetch(static_cast<const char *>(range.start) + at,
                       static_cast<unsigned>(arx_min(kStep, range.bytes - at)));
      }
    }
  }

  ARX_DEVICE Spent spent(arx_exchange exchange) const { return {exchange, number(exchange) + 1}; }

  // Releases the slots of a block's last round, but for a launch's last few: see ARX_LAZY_ROUNDS. One thread
  // calls this, after a barrier that follows the reads.
  ARX_DEVICE void release_last(arx_exchange exchange) const {
    if (index_ + ARX_LAZY_ROUNDS < launch_.plan.rounds && world() > 1)
      release_to_host(consumed(spent(exchange)), spent(exchange).end);
  }

  ARX_DEVICE uint64_t number(arx_exchange exchange) const { return numbers_.first(exchange) + index_; }

  ARX_DEVICE Pack tag(bool raw = false) const {
    return pair(numbers_.launch | (raw ? ARX_RAW : 0), launch_.plan.signature);
  }

  // Writes the doorbell's first four words. One thread calls this.
  ARX_DEVICE void describe(arx_exchange exchange) const {
    arx_doorbell *bell = doorbell(exchange);
    const uint64_t first = numbers_.first(exchange) + 1;
    if (exchange == ARX_FLAGLESS) {
      store_to_host(&bell->tag.call, numbers_.launch, launch_.plan.signature);
      store_to_host(&bell->first, first, length());
    } else {
      store_aligned(reinterpret_cast<char *>(&bell->tag), tag());
      store_aligned(reinterpret_cast<char *>(&bell->first), pair(first, length()));
    }
  }

  // One thread calls this, after a barrier that follows the staging.
  ARX_DEVICE void declare_ready(arx_exchange exchange, Spent spent = {}) const {
    uint64_t *ready = &doorbell(exchange)->ready;  // pairs with arx_has_begun
    if (!spent.end) return release_to_host(ready, number(exchange) + 1);
    release_to_host(ready, number(exchange) + 1, consumed(spent), spent.end);
  }

 private:
  static ARX_DEVICE Pack pair(uint64_t a, uint64_t b) {
    return Pack{{static_cast<uint32_t>(a), static_cast<uint32_t>(a >> 32), static_cast<uint32_t>(b),
                 static_cast<uint32_t>(b >> 32)}};
  }

  ARX_DEVICE arx_doorbell *doorbell(arx_exchange exchange) const {
    return &launch_.dev_comm.signals->doorbells[exchange][number(exchange) % ARX_SLOTS];
  }

  // A release of this word pairs with arx_read_consumed.
  ARX_DEVICE uint64_t *consumed(Spent spent) const {
    return &launch_.dev_comm.signals->doorbells[spent.exchange][(spent.end - 1) % ARX_SLOTS].consumed;
  }

  ARX_DEVICE int chunk_of(uint64_t shard) const {
    const uint64_t chunk = launch_.plan.chunk;
    return static_cast<int>(arx_min(chunk, shard - arx_min(shard, index_ * chunk)));
  }

  // This round's part of a reduce's input for `root`.
  ARX_DEVICE Span rooted_part(int root) const {
    const int bytes = chunk_of(launch_.rooted.bytes[root]);
    return span(launch_.rooted.in[root], bytes ? offset(0) : 0, bytes);
  }

  // poll_host for this round. Polling host memory slows every other access to it, so a block polls it only
  // once all earlier rounds have arrived. That block then tells the others, through device memory, which
  // rounds have.
  ARX_DEVICE uint64_t poll(arx_exchange exchange) const {
    const uint64_t round = number(exchange);
    const arx_device_comm &dev_comm = launch_.dev_comm;
    uint64_t *shared = &dev_comm.counters->seen[exchange];
    if (index_) {
      while (peek(shared) >> ARX_ROUND_AT < round) {
        if (peek(&dev_comm.counters->failed)) return 0;
        pause(100);
      }
      const uint64_t seen = acquire(shared);
      if (seen >> ARX_ROUND_AT > round) return seen;
    }
    const uint64_t word = poll_host(dev_comm, dev_comm.signals->arrived[exchange], exchange, round);
    if (launch_.plan.rounds > 1) release_if_more(shared, word);  // pairs with the acquire above
    return word;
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
      ARX_UNROLL
      for (int i = 0; i < kCount; i++) {
        if (!round.reads_from(lowest + r) || base + i * kSweep >= round.length()) continue;
        const char *from = round.incoming(exchange, lowest + r) + base + i * kSweep;
        packs[r][i] = exchange == ARX_FLAGLESS ? load_from_host(from) : load_slot(from);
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
  round.stamp(exchange, ARX_SUMMED);
}

}  // namespace arx

#endif
