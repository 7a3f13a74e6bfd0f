/* The median of measured times. */
#ifndef ARX_BASE_MEDIAN_H
#define ARX_BASE_MEDIAN_H

#include <stdint.h>
#include <stdlib.h>

static inline int arx_ascending(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

/* Sorts `values` and returns the median. For an even count, that is the larger of the middle two. */
static inline uint64_t arx_median(uint64_t *values, size_t count) {
  qsort(values, count, sizeof *values, arx_ascending);
  return values[count / 2];
}

#endif
