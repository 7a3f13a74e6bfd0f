/* The hardware, versions and settings that a run's figures belong to. */
#ifndef ARX_BENCH_MANIFEST_H
#define ARX_BENCH_MANIFEST_H

#include "bench/journal.h"
#include "bench/options.h"
#include "bench/team.h"

/* Collective: notes each rank's box in the journal. */
void manifest_gather(const team *ranks, journal *found);

void manifest_write(const journal *found, const char *path);

/* Whether NAME=VALUE is a setting that bears on the figures. */
bool manifest_lists(const char *variable);

#endif
