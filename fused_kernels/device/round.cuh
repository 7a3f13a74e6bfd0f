// One round, as seen by the CUDA block that does it: the kernel's half of the protocol. schedule/geometry.h
// defines round, shard, chunk, slot and doorbell. "The host" is the CPU's half, proxy/proxy.c.
#ifndef ARX_FUSED_KERNELS_DEVICE_ROUND_CUH
#define ARX_FUSED_KERNELS_DEVICE_ROUND_CUH

#include "fused_kernels/device/pack.cuh"
#include "fused_kernels/schedule/coding.h"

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

// Waits until the host reports that `round` has arrived. Returns the first round that has not arrived, or 0
// after a failure or a timeout. One thread of the block calls this.
ARX_DEVICE uint64_t poll_host(const arx_device_comm &dev_comm, arx_exchange exchange, uint64_t round) {
  constexpr unsigned kPollsPerClockRead = 1024;
  uint64_t seen = 0;
  uint64_t since = 0;  // when `seen` last changed; 0 until the first clock read
  for (unsigned polls = 1;; polls++) {
    const uint64_t word = acquire_from_host(&dev_comm.signals->arrived[exchange].word);  // pairs with publish
    const uint64_t arrived = word & ~ARX_FAILED;
    if (arrived > round) return arrived;
    if (word & ARX_FAILED) {
      raise_fault(dev_comm, ARX_FAULT_NONE, 0, 0);
      return 0;
    }
    pause(since ? 1000 : 0);  // spin at full speed until the first clock read
    if (polls % kPollsPerClockRead) continue;
    const uint64_t now = clock_ns();
    if (!since || arrived != seen || now < since) since = now;
    seen = arrived;
    if (peek(&dev_comm.counters->failed) || (dev_comm.timeout_ns && now - since > dev_comm.timeout_ns)) {
      raise_fault(dev_comm, ARX_FAULT_TIMEOUT, round, exchange);
      return 0;
    }
  }
}

class Round {
 public:
  ARX_DEVICE Round(const arx_launch &launch, uint64_t first_gather, uint64_t first_scatter, uint64_t index)
      : launch_(launch),
        first_gather_(first_gather),
        first_scatter_(first_scatter),
        index_(index),
        bytes_(chunk_of(launch.plan.shard)) {}

  ARX_DEVICE const arx_launch &launch() const { return launch_; }
  ARX_DEVICE int rank() const { return launch_.dev_comm.rank; }
  ARX_DEVICE int world() const { return launch_.dev_comm.world; }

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

  ARX_DEVICE Span output(int shard) const {
    return launch_.out ? part(launch_.out, shard) : Span{nullptr, 0};
  }

  // Returns this round's part of a reduce's input for `root`. With kAnnounces, it also writes that part's
  // length into the doorbell.
  template <bool kAnnounces = false>
  ARX_DEVICE Span rooted_part(int root) const {
    const int bytes = chunk_of(launch_.rooted.bytes[root]);
    if (kAnnounces && thread_index() == 0) announce(ARX_SCATTER, root, padded(bytes));
    return span(launch_.rooted.in[root], bytes ? offset(0) : 0, bytes);
  }

  // Writes the length of one outgoing chunk into the doorbell of an ARX_UNEVEN round. Only thread 0 calls it.
  ARX_DEVICE void announce(arx_exchange exchange, int destination, int length) const {
    doorbell(exchange)->packs[destination] = static_cast<uint16_t>(length / ARX_PACK);
  }

  ARX_DEVICE void report_damage(arx_exchange exchange, int peer) const {
    raise_fault(launch_.dev_comm, ARX_FAULT_DAMAGED, first(exchange) + index_, peer);
  }

  ARX_DEVICE char *slot(arx_exchange exchange, int fifo) const {
    return arx_slot(&launch_.dev_comm, exchange, fifo, first(exchange) + index_);
  }

  ARX_DEVICE const char *incoming(arx_exchange exchange, int peer) const {
    return slot(exchange, arx_incoming_fifo(exchange, world(), rank(), peer));
  }

  ARX_DEVICE void stamp(arx_stamp moment, uint64_t at) const {
    if (launch_.stamps && thread_index() == 0) doorbell(ARX_GATHER)->stamps[moment] = at;
  }

  ARX_DEVICE void stamp(arx_stamp moment) const {
    if (launch_.stamps) stamp(moment, clock_ns());
  }

  // Hands the staged chunks to the host.
  ARX_DEVICE void ring(arx_exchange exchange, uint64_t flags = 0) const {
    arx_doorbell *bell = doorbell(exchange);
    if (thread_index() == 0 && world() > 1) {
      store_aligned(reinterpret_cast<char *>(&bell->tag), pair(tag().call, tag().signature));
      store_aligned(reinterpret_cast<char *>(&bell->first), pair(first(exchange), length() | flags));
    }
    block_barrier();
    if (thread_index() != 0 || world() == 1) return;
    const uint64_t staged_at = launch_.stamps ? clock_ns() : 0;
    release_to_host(&bell->ready, first(exchange) + index_ + 1);  // pairs with read_doorbells
    stamp(ARX_RUNG);
    stamp(ARX_STAGED, staged_at);
  }

  // Waits for the peers' chunks. Returns false if the communicator has failed.
  ARX_DEVICE bool await(arx_exchange exchange) const {
    bool lost = false;
    if (thread_index() == 0 && world() > 1) {
      lost = !poll(exchange);
      stamp(ARX_FLAGGED);
    }
    return !block_any(lost);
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
        if (at && block_any(thread_index() == 0 && acquire_from_host(word) > first(exchange))) return;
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
    release_to_host(&doorbell(exchange)->consumed, first(exchange) + index_ + 1);  // pairs with read_consumed
  }

 private:
  ARX_DEVICE int chunk_of(uint64_t shard) const {
    const uint64_t chunk = launch_.plan.chunk;
    return static_cast<int>(arx_min(chunk, shard - arx_min(shard, index_ * chunk)));
  }

  ARX_DEVICE arx_call_tag tag() const { return {first_gather_ + first_scatter_, launch_.plan.signature}; }

  // Waits for this round, and returns false on failure. Polling host memory slows every other access to it,
  // so a block polls it only once all earlier rounds have arrived. That block then tells the others, through
  // device memory, which rounds have arrived.
  ARX_DEVICE bool poll(arx_exchange exchange) const {
    const uint64_t round = first(exchange) + index_;
    arx_counters *counters = launch_.dev_comm.counters;
    if (index_ && launch_.blocks > 1) {
      while (peek(&counters->seen[exchange]) < round) {
        if (peek(&counters->failed)) return false;
        pause(100);
      }
      if (acquire(&counters->seen[exchange]) > round) return true;
    }
    const uint64_t arrived = poll_host(launch_.dev_comm, exchange, round);
    // Pairs with the acquire above.
    if (launch_.plan.rounds > 1) release_if_more(&counters->seen[exchange], arrived);
    return arrived != 0;
  }

  ARX_DEVICE uint64_t first(arx_exchange exchange) const {
    return exchange == ARX_GATHER ? first_gather_ : first_scatter_;
  }

  ARX_DEVICE arx_doorbell *doorbell(arx_exchange exchange) const {
    return &launch_.dev_comm.signals->doorbells[exchange][(first(exchange) + index_) % ARX_SLOTS];
  }

  static ARX_DEVICE Pack pair(uint64_t a, uint64_t b) {
    return Pack{{static_cast<uint32_t>(a), static_cast<uint32_t>(a >> 32), static_cast<uint32_t>(b),
                 static_cast<uint32_t>(b >> 32)}};
  }

  const arx_launch &launch_;
  uint64_t first_gather_, first_scatter_, index_;
  int bytes_;
};

// Reads of host memory are slow, so a thread keeps kPacks loads from each of kRanksAtOnce peers in flight.
constexpr int kPacks = 2;
constexpr int kRanksAtOnce = 4;

// Calls use(rank, i, pack) in rank order, with each peer's pack at `base` + i x kSweep. For this rank, and
// past the chunk's end, the pack is zeros.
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
        if (peer < round.world() && peer != round.rank() && base + i * kSweep < round.length()) {
          packs[r][i] = load_slot(round.incoming(exchange, peer) + base + i * kSweep);
        }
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
      put(base + i * kSweep,
          round.launch().op == ARX_AVG ? average(sums[i], round.world()) : sums[i].rounded());
    }
  }
}

// Like sum_chunks, but returns only the sum of the pack at `at`.
template <arx_dtype kType>
ARX_DEVICE Pack sum_pack(const Round &round, arx_exchange exchange, Span own, int at) {
  Floats<kType> sum = {};
  const Pack mine = own.load(at);
  read_peers<1>(round, exchange, at,
                [&](int rank, int /*i*/, Pack pack) { sum.accumulate(rank == round.rank() ? mine : pack); });
  return sum.rounded();
}

}  // namespace arx

#endif
