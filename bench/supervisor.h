/* Runs the plan's back ends one after another, each in a worker that may fail without harm to the next. */
#ifndef ARX_BENCH_SUPERVISOR_H
#define ARX_BENCH_SUPERVISOR_H

#include "bench/journal.h"
#include "bench/launch.h"
#include "bench/options.h"

/* Collective. Returns whether all that was asked for ran and gave right results. */
bool supervise(const launch *self, journal *found);

#endif
