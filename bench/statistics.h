/* What is reported of repeated timings. */
#ifndef ARX_BENCH_STATISTICS_H
#define ARX_BENCH_STATISTICS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct statistics {
  double median, p95; /* interpolated between neighbouring samples */
  double cv;          /* the sample standard deviation over the mean */
} statistics;

/* Sorts `samples`, of which there must be at least one. */
statistics statistics_of(double *samples, int count);

#ifdef __cplusplus
}
#endif
#endif
