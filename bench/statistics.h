/* The statistics that are reported of repeated timings. */
#ifndef ARX_BENCH_STATISTICS_H
#define ARX_BENCH_STATISTICS_H

#include <math.h>
#include <stdlib.h>

typedef struct statistics {
  double median, p95; /* interpolated between neighbouring samples */
  double cv;          /* the sample standard deviation over the mean */
} statistics;

static inline int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static inline double quantile(const double *sorted, int count, double fraction) {
  double position = fraction * (count - 1);
  int below = (int)position;
  return below + 1 < count ? sorted[below] + (position - below) * (sorted[below + 1] - sorted[below])
                           : sorted[below];
}

/* Sorts `samples`, of which there must be at least one. */
static inline statistics statistics_of(double *samples, int count) {
  qsort(samples, (size_t)count, sizeof *samples, ascending);
  double mean = 0, squares = 0;
  for (int i = 0; i < count; i++) mean += samples[i] / count;
  for (int i = 0; i < count; i++) squares += (samples[i] - mean) * (samples[i] - mean);
  const statistics all = {quantile(samples, count, 0.5), quantile(samples, count, 0.95),
                          count > 1 && mean > 0 ? sqrt(squares / (count - 1)) / mean : 0};
  return all;
}

#endif
