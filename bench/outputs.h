/* What rank 0 makes of the results. Within a file's version, fields may be added, but none is removed or
 * changes its meaning. */
#ifndef ARX_BENCH_OUTPUTS_H
#define ARX_BENCH_OUTPUTS_H

#include <stdio.h>

#include "bench/results.h"
#include "bench/team.h"
#include "cli/report/report.h"

/* Texts that last until the end of the enclosing block. */
#define SIZE_TEXT(bytes) arx_size_text(bytes, (char[ARX_SIZE_BYTES]){0})
#define CHOICE_TEXT(choice) arx_choice_text(choice, (char[ARX_CHOICE_BYTES]){0})
#define TITLE_TEXT(like) series_title(like, (char[TITLE_BYTES]){0})

/* ---- results.csv and manifest.json ---- */

void results_write(const result_set *results, const char *path);
void results_read(result_set *results, const char *path);

/* Collective: notes each rank's box in the results. */
void manifest_gather(const team *ranks, result_set *results);

void manifest_write(const result_set *results, const char *path);

/* What to record as the value of NAME=VALUE, or NULL for a variable that has no bearing on the figures. */
const char *manifest_value(const char *variable);

/* ---- Standard output ---- */

/* As results come, in nccl-tests' layout. A placement that was not measured is NULL. */
void print_heading(const result *like, const run *setup);
void print_line(const result *like, const result *out_of_place, const result *in_place);
void print_ruled_out(const result *like);
void print_too_small(const result *like);
void print_wire(const world_results *of_world, int world);

/* At the end: the back ends side by side, the ring and the determinism check. */
void print_summary(const result_set *results);

/* Its tables, which the report has too. */
void write_side_by_side(const result_set *results, const result *like, arx_table_style style, FILE *file);
void write_ring_lanes(const ring_trace *trace, int world, arx_table_style style, FILE *file);
void write_determinism(const world_results *of_world, int world, arx_table_style style, FILE *file);

/* Whether `row` starts a series that a summary shows: in place only where out of place was not measured. */
bool starts_summary(const result_set *results, const result *row);

/* ---- report.html, which needs no other file ---- */

void report_write(const result_set *results, char *const *command, const char *path);

/* Its sections. */
void report_times(const result_set *results, FILE *file);
void report_ring(const ring_trace *trace, int world, FILE *file);

/* ---- A tuner table ---- */

typedef struct tuning {
  int rules;
  int channels; /* that NCCL must have for the table to give the measured times, or 0 for its own number */
  uint32_t fingerprint;
} tuning;

/* For one world size, or for all with 0. Writes nothing when there are no rules. */
tuning tune_write(const result_set *results, int world, const char *path);

#endif
