/* The report: one HTML file that needs nothing else. */
#ifndef ARX_BENCH_REPORT_H
#define ARX_BENCH_REPORT_H

#include <stdio.h>

#include "bench/journal.h"

void report_write(const journal *found, char *const *command, const char *path);

/* Its sections. */
void report_times(const journal *found, FILE *file);
void report_ring(const ring_study *study, int world, FILE *file);

/* At most `most` bytes of `text`, escaped. */
void report_text(FILE *file, const char *text, size_t most);

#endif
