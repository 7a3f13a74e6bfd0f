/* Turns a sweep into a tuner table. */
#ifndef ARX_BENCH_TUNE_H
#define ARX_BENCH_TUNE_H

#include "bench/journal.h"

typedef struct tuning {
  int rules;
  int channels; /* that NCCL must have for the table to give the measured times, or 0 for its own number */
  uint32_t fingerprint;
} tuning;

/* For one world size, or for all with 0. Writes nothing when there are no rules. */
tuning tune_write(const journal *found, int world, const char *path);

#endif
