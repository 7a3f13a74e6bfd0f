/* The results as CSV. Columns may be added within a version; none is removed or changes its meaning. */
#ifndef ARX_BENCH_CSV_H
#define ARX_BENCH_CSV_H

#include "bench/journal.h"

void results_write(const journal *found, const char *path);
void results_read(journal *found, const char *path);

#endif
