/* The tables on standard output. */
#ifndef ARX_BENCH_PRINT_H
#define ARX_BENCH_PRINT_H

#include "bench/journal.h"

/* As results come, in nccl-tests' layout. A placement that was not measured is NULL. */
void print_heading(const result *like, const run *setup);
void print_line(const result *like, const result *out_of_place, const result *in_place);
void print_ruled_out(const result *like);
void print_too_small(const result *like);
void print_wire(const world_findings *findings, int world);

/* At the end: the back ends side by side, the ring and the determinism check. */
void print_summary(const journal *found);

/* "yes", or how often not, in `text`. */
const char *repeats_text(const determinism *bits, char text[TITLE_BYTES]);
const char *batches_text(const determinism *bits, char text[TITLE_BYTES]);
const char *rule_text(const determinism *bits, char text[TITLE_BYTES]);

/* Whether `row` starts a series that a summary shows: in place only where out of place was not measured. */
bool starts_summary(const journal *found, const result *row);

#endif
