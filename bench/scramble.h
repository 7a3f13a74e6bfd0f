/* The source of the benchmark's and the tests' random numbers. It compiles for the GPU and for the CPU. */
#ifndef ARX_BENCH_SCRAMBLE_H
#define ARX_BENCH_SCRAMBLE_H

#include <stdint.h>

#ifdef __CUDACC__
#define HOST_DEVICE static inline __host__ __device__
#else
#define HOST_DEVICE static inline
#endif

/* SplitMix64: the step of its state, and its output function. */
#define SCRAMBLE_STEP UINT64_C(0x9e3779b97f4a7c15)

HOST_DEVICE uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return x ^ x >> 31;
}

#endif
