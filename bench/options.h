/* The command line. */
#ifndef ARX_BENCH_OPTIONS_H
#define ARX_BENCH_OPTIONS_H

#include "bench/plan.h"
#include "bench/tensors.h"

typedef struct options {
  plan plan;
  const char *master, *csv, *out, *tune, *from; /* or NULL */
  int local_ranks, port, timeout_s;
  bool sweeps, quiet;
  tensors file; /* that --data names */
  char **command;
} options;

extern options given;

/* Fills `given`. Exits after --help, and on a mistake. */
void options_parse(int argc, char **argv);

/* Fills in and checks what depends on the number of ranks. */
void options_fit_world(int world);

#endif
