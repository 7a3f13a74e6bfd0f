#include "transport/flow/copy.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

/* BLOCK bytes fit the L1 cache, so that the two passes of copy_lines read them from memory only once. */
enum { WORD = 8, LINE = 128, BLOCK = 8192 };

/* A store barrier. It pairs with the GPU's load of a line's last word, after which the GPU assumes that the
 * whole line is there. */
static void order_stores_for_gpu(void) {
#ifdef __aarch64__
  __asm__ volatile("dmb oshst" ::: "memory"); /* C11's fence covers the inner shareable domain alone */
#else
  atomic_thread_fence(memory_order_release);
#endif
}

void arx_order_loads_from_gpu(void) {
#ifdef __aarch64__
  __asm__ volatile("dmb oshld" ::: "memory");
#else
  atomic_thread_fence(memory_order_acquire);
#endif
}

static void copy_word(char *to, const char *from) {
  uint64_t word;
  memcpy(&word, from, WORD);
  atomic_store_explicit((_Atomic uint64_t *)to, word, memory_order_relaxed);
}

/* Copies two words with one vector store, which is volatile so that the compiler does not split it. Each
 * aligned word is stored whole, on aarch64 (Arm ARM, B2.2.1) as on x86-64. ThreadSanitizer would report that
 * store as a race, so its build uses two atomic stores. */
static void copy_pair(char *to, const char *from) {
#ifdef __SANITIZE_THREAD__
  copy_word(to, from);
  copy_word(to + WORD, from + WORD);
#else
  typedef uint64_t pair __attribute__((vector_size(2 * WORD), may_alias));
  pair both;
  memcpy(&both, from, sizeof both);
  *(volatile pair *)to = both;
#endif
}

/* Copies whole lines: first everything but each line's last word, then a barrier, then the last words. */
static void copy_lines(char *to, const char *from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += LINE) {
#pragma GCC unroll 7
    for (size_t i = 0; i < LINE - 2 * WORD; i += 2 * (size_t)WORD) copy_pair(to + at + i, from + at + i);
    copy_word(to + at + LINE - 2 * (size_t)WORD, from + at + LINE - 2 * (size_t)WORD);
  }
  order_stores_for_gpu();
#pragma GCC unroll 8
  for (size_t at = LINE - WORD; at < bytes; at += LINE) copy_word(to + at, from + at);
}

void arx_copy_for_gpu(void *to, const void *from, size_t bytes) {
  size_t at = -(uintptr_t)to % WORD;
  if (at > bytes) at = bytes;
  memcpy(to, from, at);
  while (bytes - at >= WORD) {
    size_t in_line = ((uintptr_t)to + at) % LINE,
           lines = bytes - at < BLOCK ? (bytes - at) / LINE * LINE : BLOCK;
    if (!in_line && lines) {
      copy_lines((char *)to + at, (const char *)from + at, lines);
      at += lines;
      continue;
    }
    if (in_line == LINE - WORD) order_stores_for_gpu();
    copy_word((char *)to + at, (const char *)from + at);
    at += WORD;
  }
  memcpy((char *)to + at, (const char *)from + at, bytes - at);
}
