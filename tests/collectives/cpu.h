// The primitives of fused_kernels/device/gpu.cuh for the CPU. cpu_block.h runs a CUDA block's threads.
#ifndef ARX_TESTS_COLLECTIVES_CPU_H
#define ARX_TESTS_COLLECTIVES_CPU_H

#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

#include "base/clock.h"
#include "fused_kernels/schedule/geometry.h"
#include "tests/collectives/cpu_block.h"
#include "tests/collectives/reference.h"

#define ARX_DEVICE inline
#define ARX_RARE inline
#define ARX_BLOCK_SHARED static thread_local
#define ARX_UNROLL
#define ARX_NO_UNROLL

namespace arx {

constexpr unsigned kThreads = CpuBlock::kThreads;
constexpr unsigned kMoeThreads = kThreads;

inline thread_local unsigned this_block;
inline uint64_t launches;

inline unsigned thread_index() { return CpuBlock::thread(); }
inline unsigned block_index() { return this_block; }
inline void block_barrier() { CpuBlock::any(false); }
inline bool block_any(bool mine) { return CpuBlock::any(mine); }

inline void await_previous_kernel() {}
inline void launch_dependents() {}

// Each thread is also a whole warp, and takes each step for all lanes in turn.
constexpr int kLanes = 32;
constexpr int kWarps = kThreads;

template <typename T>
struct Lanes {
  T all[kLanes];
  T &operator[](int lane) { return all[lane]; }
};

inline int warp_index() { return static_cast<int>(thread_index()); }
inline void warp_barrier() {}
inline uint32_t warp_reserve(uint32_t *word, uint32_t amount) { return std::exchange(*word, *word + amount); }

template <typename Work>
void each_lane(Work work) {
  for (int lane = 0; lane < kLanes; lane++) work(lane);
}

template <typename Term>
uint32_t warp_sum(Term term) {
  uint32_t sum = 0;
  each_lane([&](int lane) { sum += term(lane); });
  return sum;
}

inline Lanes<float> warp_shuffle_xor(Lanes<float> values, int mask) {
  Lanes<float> others;
  each_lane([&](int lane) { others[lane] = values[lane ^ mask]; });
  return others;
}

inline uint32_t warp_broadcast(Lanes<uint32_t> &values, int lane) { return values[lane]; }

template <typename Term>
Lanes<uint32_t> warp_sums_before(Term term) {
  Lanes<uint32_t> sums = {};
  for (int lane = 1; lane < kLanes; lane++) sums[lane] = sums[lane - 1] + term(lane - 1);
  return sums;
}

inline uint64_t clock_ns() { return arx_now(); }
inline std::atomic<uint64_t> pauses;
inline void pause(unsigned ns) {
  pauses.fetch_add(1, std::memory_order_relaxed);
  arx_sleep((ns < 1000 ? 100 : 1000) * ARX_US);
}

constexpr unsigned kSpins = 8;
constexpr uint64_t kLateNs = 300 * ARX_US;  // some helpers work, and some leave

// The launch then returns an error, as all later ones on a GPU would.
inline std::atomic<bool> ended_context;
inline void end_context() { ended_context = true; }

inline uint64_t acquire(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
inline uint64_t acquire_from_host(const uint64_t *word) { return acquire(word); }
inline void release_to_host(uint64_t *word, uint64_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
inline void release_to_host(uint64_t *word, uint64_t value, uint64_t *other, uint64_t others_value) {
  release_to_host(other, others_value);
  release_to_host(word, value);
}
inline uint64_t peek(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
inline void poke(uint64_t *word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELAXED); }
inline void release_if_more(uint64_t *word, uint64_t value) {
  uint64_t old = peek(word);
  while (old < value &&
         !__atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
  }
}
inline uint64_t increment(uint64_t *word) { return __atomic_fetch_add(word, 1, __ATOMIC_RELAXED); }
inline uint64_t add_in_order(uint64_t *word, uint64_t amount) {
  return __atomic_fetch_add(word, amount, __ATOMIC_ACQ_REL);
}

struct Pack {
  uint32_t word[4];
};

// A GPU faults on a misaligned access, so this does too.
inline void require_alignment(const void *pointer, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(pointer) % bytes) std::abort();
}

template <typename T>
T load_aligned(const char *from) {
  require_alignment(from, sizeof(T));
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void store_aligned(char *to, Pack pack) {
  require_alignment(to, sizeof pack);
  std::memcpy(to, &pack, sizeof pack);
}

inline std::atomic<uint64_t> slot_read_delay_ns;

inline void delay_if_asked() {
  if (slot_read_delay_ns.load(std::memory_order_relaxed))
    arx_sleep(slot_read_delay_ns.exchange(0, std::memory_order_relaxed));
}

inline Pack load_slot(const char *from) {
  delay_if_asked();
  return load_aligned<Pack>(from);
}

inline char *inbox() {
  alignas(ARX_LINE) static thread_local char memory[ARX_INBOX];
  return memory;
}

// A thread's fetches take place as late as they may, so a missing wait gives a wrong result.
struct Fetch {
  char *to;
  const char *from;  // both are null at the end of a group
};
inline thread_local std::deque<Fetch> fetches[kThreads];

inline void fetch(char *to, const char *from) {
  delay_if_asked();
  if (to < inbox() || to + ARX_PACK > inbox() + ARX_INBOX) std::abort();
  fetches[thread_index()].push_back({to, from});
}

inline thread_local int groups[kThreads];

inline void end_group() {
  fetches[thread_index()].push_back({});
  groups[thread_index()]++;
}

template <int kPending>
void await_groups() {
  for (std::deque<Fetch> &own = fetches[thread_index()]; groups[thread_index()] > kPending; own.pop_front()) {
    if (own.front().to) store_aligned(own.front().to, load_aligned<Pack>(own.front().from));
    groups[thread_index()] -= !own.front().to;
  }
}

// These are stronger than on a GPU, since ThreadSanitizer cannot tell that a word's value orders its
// accesses.
inline Pack load_from_host(const char *from) {
  require_alignment(from, ARX_PACK);
  Pack pack;
  for (int i = 0; i < 4; i++)
    pack.word[i] = __atomic_load_n(reinterpret_cast<const uint32_t *>(from) + i, __ATOMIC_ACQUIRE);
  return pack;
}

// The host could take a leftover word for the kernel's new one. That is a race, but this fails on every run.
template <typename T>
void store_over(T empty, T *to, T value) {
  if (__atomic_exchange_n(to, value, __ATOMIC_RELEASE) == empty) return;
  std::fputs("a flagless kernel wrote over a word that the host had not cleared\n", stderr);
  std::abort();
}

inline void store_to_host(char *to, Pack pack) {
  require_alignment(to, ARX_PACK);
  for (const int i : {2, 0, 3, 1}) store_over(ARX_EMPTY, reinterpret_cast<uint32_t *>(to) + i, pack.word[i]);
}

inline void store_to_host(uint64_t *to, uint64_t first, uint64_t second) {
  store_over<uint64_t>(0, to + 1, second);
  store_over<uint64_t>(0, to, first);
}

inline uint32_t load_slot_word(const char *from) { return load_aligned<uint32_t>(from); }

template <typename T>
void store_small(char *to, T value) {
  require_alignment(to, sizeof value);
  std::memcpy(to, &value, sizeof value);
}

inline uint32_t permute(uint32_t low, uint32_t high, uint32_t choice) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t word = 0;
  for (int i = 0; i < 4; i++) word |= (bytes >> (choice >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return word;
}

inline uint32_t dot_bytes(uint32_t a, uint32_t b) {
  uint32_t sum = 0;
  for (; a; a >>= 8, b >>= 8) sum += (a & 0xff) * (b & 0xff);
  return sum;
}

inline unsigned count_bits(uint32_t word) { return __builtin_popcount(word); }
inline int lowest_bit(uint32_t word) { return __builtin_ctz(word); }

inline void block_prefetch(const char *start, unsigned bytes) {
  require_alignment(start, ARX_PACK);
  require_alignment(start + bytes, ARX_PACK);
}

inline float add(float a, float b) { return a + b; }
inline float multiply(float a, float b) { return a * b; }
inline float multiply_add(float a, float b, float c) { return std::fma(a, b, c); }
inline float divide(float a, float b) { return a / b; }
inline float square_root(float a) { return std::sqrt(a); }

inline float float_of(uint32_t bits) { return reference::decode(ARX_FP32, bits); }
inline uint32_t bits_of(float value) { return reference::encode(ARX_FP32, value); }
inline float from_fp16(uint16_t bits) { return reference::decode(ARX_FP16, bits); }

inline void from_fp8(uint16_t bits, float *values) {
  values[0] = reference::decode_fp8(bits & 0xff);
  values[1] = reference::decode_fp8(bits >> 8);
}

inline uint32_t to_bf16_pair(float low, float high) {
  return reference::encode(ARX_BF16, low) | reference::encode(ARX_BF16, high) << 16;
}

inline uint32_t to_fp16_pair(float low, float high) {
  return reference::encode(ARX_FP16, low) | reference::encode(ARX_FP16, high) << 16;
}

}  // namespace arx

#endif
