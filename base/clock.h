/* The monotonic clock, for deadlines. All times are in nanoseconds. */
#ifndef ARX_BASE_CLOCK_H
#define ARX_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define ARX_US UINT64_C(1000)
#define ARX_MS UINT64_C(1000000)
#define ARX_SECOND UINT64_C(1000000000)

static inline uint64_t arx_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * ARX_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec arx_timespec(uint64_t nanoseconds) {
  struct timespec span = {(time_t)(nanoseconds / ARX_SECOND), (long)(nanoseconds % ARX_SECOND)};
  return span;
}

static inline void arx_sleep(uint64_t nanoseconds) {
  struct timespec span = arx_timespec(nanoseconds);
  nanosleep(&span, NULL);
}

#endif
