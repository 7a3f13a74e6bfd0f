/* A NIC's copy to or from memory that another process works on too. */
#ifndef ARX_TESTS_RIG_WIRE_COPY_H
#define ARX_TESTS_RIG_WIRE_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#if defined(__SANITIZE_THREAD__)
#define WIRE_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define WIRE_THREAD_SANITIZER
#endif
#endif

#ifdef WIRE_THREAD_SANITIZER
/* The sanitizer would see this access, but not the other process's reply that orders it. */
__attribute__((no_sanitize("thread"), noinline, unused)) static void copy_bytes(volatile char *to,
                                                                                const char *from,
                                                                                size_t bytes) {
  typedef uint32_t __attribute__((aligned(1), may_alias)) word; /* an aligned one lands whole */
  size_t i = 0;
  for (; i < bytes && (uintptr_t)(to + i) % 4; i++) to[i] = from[i];
  for (; i + 4 <= bytes; i += 4) *(volatile word *)(to + i) = *(const word *)(from + i);
  for (; i < bytes; i++) to[i] = from[i];
}
#else
static inline void copy_bytes(char *to, const char *from, size_t bytes) {
  if (bytes == 4)
    memcpy(to, from, 4); /* one store, where the C library's would store a shuffled write's word twice */
  else
    memcpy(to, from, bytes);
}
#endif

/* Copies the pieces to `far`, or from it if `read`. Returns how many bytes they hold. */
static inline size_t copy_pieces(char *far, const struct iovec *near, int pieces, bool read) {
  size_t bytes = 0;
  for (int i = 0; i < pieces; bytes += near[i++].iov_len)
    copy_bytes(read ? near[i].iov_base : far + bytes, read ? far + bytes : near[i].iov_base, near[i].iov_len);
  return bytes;
}

#endif
