// The primitives on which the kernel code is written. tests/collectives/cpu.h has the same for the CPU.
#ifndef ARX_FUSED_KERNELS_DEVICE_GPU_CUH
#define ARX_FUSED_KERNELS_DEVICE_GPU_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "fused_kernels/schedule/geometry.h"

#define ARX_DEVICE __device__ __forceinline__
#define ARX_RARE __device__ __noinline__  // for slow paths
#define ARX_BLOCK_SHARED __shared__
#define ARX_UNROLL _Pragma("unroll")
#define ARX_NO_UNROLL _Pragma("unroll 1")

namespace arx {

// ---- Threads ----

constexpr unsigned kThreads = ARX_THREADS;
constexpr unsigned kMoeThreads = 256;

ARX_DEVICE unsigned thread_index() { return threadIdx.x; }
ARX_DEVICE unsigned block_index() { return blockIdx.x; }
ARX_DEVICE void block_barrier() { __syncthreads(); }

// A block barrier that returns whether any thread passed true.
ARX_DEVICE bool block_any(bool mine) { return __syncthreads_or(mine) != 0; }

// Waits until the previous kernel has ended. With programmatic dependent launch (device.c), a kernel can
// start before that.
ARX_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this or ended, the next kernel may start by programmatic dependent launch.
ARX_DEVICE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Warps. All lanes make these calls together. ----

constexpr int kLanes = 32;
constexpr int kWarps = kThreads / kLanes;

// A value for each lane. A GPU thread holds only its own lane's value; the CPU build holds all of them.
template <typename T>
struct Lanes {
  T mine;
  ARX_DEVICE T &operator[](int /*lane*/) { return mine; }
};

ARX_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kLanes); }
ARX_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kLanes); }

// Synchronises the warp. No other warp function here orders memory.
ARX_DEVICE void warp_barrier() { __syncwarp(); }

template <typename Work>
ARX_DEVICE void each_lane(Work work) {
  work(lane_index());
}

template <typename Term>
ARX_DEVICE uint32_t warp_sum(Term term) {
  return __reduce_add_sync(~0U, term(lane_index()));
}

// Each lane gets the value of the lane whose number differs from its own in the bits of `mask`.
ARX_DEVICE Lanes<float> warp_shuffle_xor(Lanes<float> values, int mask) {
  return {__shfl_xor_sync(~0U, values.mine, mask)};
}

ARX_DEVICE uint32_t warp_broadcast(Lanes<uint32_t> values, int lane) {
  return __shfl_sync(~0U, values.mine, lane);
}

// For each lane, the sum of the lower lanes' terms.
template <typename Term>
ARX_DEVICE Lanes<uint32_t> warp_sums_before(Term term) {
  const uint32_t own = term(lane_index());
  uint32_t sum = own;
  ARX_UNROLL
  for (int step = 1; step < kLanes; step *= 2) {
    asm volatile(
        "{ .reg .pred exists; .reg .u32 lower;"
        "  shfl.sync.up.b32 lower|exists, %0, %1, 0, -1;"
        "  @exists add.u32 %0, %0, lower; }"
        : "+r"(sum)
        : "r"(step));
  }
  return {sum - own};
}

// Adds `amount` to a shared word once for the whole warp, and returns the word's old value.
ARX_DEVICE uint32_t warp_reserve(uint32_t *word, uint32_t amount) {
  return __shfl_sync(~0U, lane_index() == 0 ? atomicAdd(word, amount) : 0, 0);
}

// ---- Time ----

ARX_DEVICE uint64_t clock_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

ARX_DEVICE void pause(unsigned ns) {
  if (ns) __nanosleep(ns);
}

// How often a flagless round polls for its data before it turns to the host: about a millisecond.
constexpr unsigned kSpins = 1024;

// A block that starts this long after it was allowed to has had to queue. A launch takes a few microseconds.
constexpr uint64_t kLateNs = 15000;

// ---- Words shared with the CPU ----

ARX_DEVICE uint64_t acquire_from_host(const uint64_t *word) {
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

// A release store that the CPU sees. After a block barrier, it releases the whole block's accesses.
ARX_DEVICE void release_to_host(uint64_t *word, uint64_t value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// Two release stores for the cost of one.
ARX_DEVICE void release_to_host(uint64_t *word, uint64_t value, uint64_t *other, uint64_t others_value) {
  asm volatile(
      "fence.acq_rel.sys;"
      "st.relaxed.sys.global.u64 [%0], %1;"
      "st.relaxed.sys.global.u64 [%2], %3;"
      :
      : "l"(word), "l"(value), "l"(other), "l"(others_value)
      : "memory");
}

// Ends the CUDA context, once the CPU can see what this thread has written. Nothing that is queued runs.
ARX_DEVICE void end_context() {
  __threadfence_system();
  __trap();
}

// ---- Words shared between blocks ----

ARX_DEVICE uint64_t peek(const uint64_t *word) {
  uint64_t value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

ARX_DEVICE uint64_t acquire(const uint64_t *word) {
  uint64_t value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

ARX_DEVICE void poke(uint64_t *word, uint64_t value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

ARX_DEVICE void release_if_more(uint64_t *word, uint64_t value) {
  asm volatile("red.release.gpu.global.max.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// increment and add_in_order both return the word's old value.
ARX_DEVICE uint64_t increment(uint64_t *word) {
  uint64_t value;
  asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], 1;" : "=l"(value) : "l"(word) : "memory");
  return value;
}

ARX_DEVICE uint64_t add_in_order(uint64_t *word, uint64_t amount) {
  uint64_t value;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
               : "=l"(value)
               : "l"(word), "l"(amount)
               : "memory");
  return value;
}

// ---- Data ----

struct alignas(ARX_PACK) Pack {
  uint32_t word[4];
};

template <typename T>
ARX_DEVICE T load_aligned(const char *from) {
  return *reinterpret_cast<const T *>(from);
}

ARX_DEVICE void store_aligned(char *to, Pack pack) {
  *reinterpret_cast<uint4 *>(to) = make_uint4(pack.word[0], pack.word[1], pack.word[2], pack.word[3]);
}

// Relaxed atomic accesses to each of a pack's words, for memory that the CPU or a NIC uses meanwhile.
ARX_DEVICE Pack load_from_host(const char *from) {
  Pack pack;
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.word[0]), "=r"(pack.word[1]), "=r"(pack.word[2]), "=r"(pack.word[3])
               : "l"(from)
               : "memory");
  return pack;
}

ARX_DEVICE void store_to_host(char *to, Pack pack) {
  asm volatile("st.relaxed.sys.global.v4.u32 [%4], {%0, %1, %2, %3};" ::"r"(pack.word[0]), "r"(pack.word[1]),
               "r"(pack.word[2]), "r"(pack.word[3]), "l"(to)
               : "memory");
}

ARX_DEVICE void store_to_host(uint64_t *to, uint64_t first, uint64_t second) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%2], {%0, %1};" ::"l"(first), "l"(second), "l"(to) : "memory");
}

// The block's ARX_INBOX bytes of shared memory.
ARX_DEVICE char *inbox() {
  extern __shared__ __align__(ARX_LINE) char memory[];
  return memory;
}

// Starts to copy a pack from a slot to the inbox. Both addresses should have the same place in a cache line,
// or PCIe carries the line in pieces. This and the load_slot functions are weak reads, and must follow an
// acquire of the chunk's arrival.
ARX_DEVICE void fetch(char *to, const char *from) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
}

// Makes a group of this thread's fetches since the last group.
ARX_DEVICE void end_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the latest kPending of this thread's groups are unfinished.
template <int kPending>
ARX_DEVICE void await_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

ARX_DEVICE Pack load_slot(const char *from) {
  Pack pack;
  asm volatile("ld.global.ca.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.word[0]), "=r"(pack.word[1]), "=r"(pack.word[2]), "=r"(pack.word[3])
               : "l"(from)
               : "memory");
  return pack;
}

ARX_DEVICE uint32_t load_slot_word(const char *from) {
  uint32_t word;
  asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

template <typename T>
ARX_DEVICE void store_small(char *to, T value) {
  *reinterpret_cast<T *>(to) = value;
}

// Each digit of `choice` picks one of the eight bytes of `low` and `high`.
ARX_DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t choice) {
  return __byte_perm(low, high, choice);
}

// The sum of the products of the two words' bytes.
ARX_DEVICE uint32_t dot_bytes(uint32_t a, uint32_t b) { return __dp4a(a, b, 0U); }

ARX_DEVICE unsigned count_bits(uint32_t word) { return __popc(word); }
ARX_DEVICE int lowest_bit(uint32_t word) { return __ffs(static_cast<int>(word)) - 1; }

// Prefetches a range of whole packs into L2, without waiting. All threads of the block call this.
ARX_DEVICE void block_prefetch(const char *start, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  constexpr unsigned kPiece = 16 << 10;
  if (threadIdx.x % 32 != 1) return;
  for (unsigned at = threadIdx.x / 32 * kPiece; at < bytes; at += kThreads / 32 * kPiece) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start + at),
                 "r"(min(kPiece, bytes - at)));
  }
#else
  for (unsigned at = threadIdx.x * 64; at < bytes; at += kThreads * 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(start + at));
  }
#endif
}

// ---- Arithmetic: IEEE, to nearest even, and never contracted ----

ARX_DEVICE float add(float a, float b) { return __fadd_rn(a, b); }
ARX_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
ARX_DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
ARX_DEVICE float divide(float a, float b) { return __fdiv_rn(a, b); }
ARX_DEVICE float square_root(float a) { return __fsqrt_rn(a); }

ARX_DEVICE float float_of(uint32_t bits) { return __uint_as_float(bits); }
ARX_DEVICE uint32_t bits_of(float value) { return __float_as_uint(value); }
ARX_DEVICE float from_fp16(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

// Converts two e4m3 bytes to two floats.
ARX_DEVICE void from_fp8(uint16_t bits, float *values) {
  const __half2_raw halves = __nv_cvt_fp8x2_to_halfraw2(bits, __NV_E4M3);
  values[0] = from_fp16(halves.x);
  values[1] = from_fp16(halves.y);
}

// to_bf16_pair and to_fp16_pair turn every NaN into 0x7fff.
ARX_DEVICE uint32_t to_bf16_pair(float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | uint32_t{pair.y} << 16;
}

ARX_DEVICE uint32_t to_fp16_pair(float low, float high) {
  const __half2_raw pair = __floats2half2_rn(low, high);
  return pair.x | uint32_t{pair.y} << 16;
}

}  // namespace arx

#endif
