#include "transport/flow/copy.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

enum { WORD = 8, LINE = 128, BLOCK = 8192 /* stays in the first-level cache between the two passes */ };

/* Pairs with the GPU's load of a line's last word, after which it takes the line for whole. */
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

/* `to` is aligned to a word, and `bytes` is whole words. */
static void copy_block(char *to, const char *from, size_t bytes) {
  size_t first_flag = LINE - WORD - (uintptr_t)to % LINE, at = 0;
  for (; at < first_flag && at < bytes; at += WORD) copy_word(to + at, from + at);
  for (at += WORD; at + LINE - WORD <= bytes; at += LINE) {
#pragma GCC unroll 15
    for (size_t i = 0; i < LINE - WORD; i += WORD) copy_word(to + at + i, from + at + i);
  }
  for (; at < bytes; at += WORD) copy_word(to + at, from + at);
  order_stores_for_gpu();
  for (at = first_flag; at < bytes; at += LINE) copy_word(to + at, from + at);
}

void arx_copy_for_gpu(void *to, const void *from, size_t bytes) {
  size_t at = -(uintptr_t)to % WORD;
  if (at > bytes) at = bytes;
  memcpy(to, from, at);
  while (bytes - at >= WORD) {
    size_t block = bytes - at < BLOCK ? (bytes - at) / WORD * WORD : BLOCK;
    copy_block((char *)to + at, (const char *)from + at, block);
    at += block;
  }
  memcpy((char *)to + at, (const char *)from + at, bytes - at);
}
