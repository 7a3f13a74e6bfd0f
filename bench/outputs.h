/* What rank 0 makes of the results. Within a file's version, fields may be added, but none is removed or
 * changes its meaning. */
#ifndef ARX_BENCH_OUTPUTS_H
#define ARX_BENCH_OUTPUTS_H

#include "bench/results.h"
#include "cli/report/report.h"

/* Texts that last until the end of the enclosing block. */
#define SIZE_TEXT(bytes) arx_size_text(bytes, (char[ARX_SIZE_BYTES]){0})
#define CHOICE_TEXT(choice) arx_choice_text(choice, (char[ARX_CHOICE_BYTES]){0})

/* Such as "all-reduce, 4 ranks, eager, normal data". */
arx_line series_title(const result *like);

/* ---- results.csv and manifest.json ---- */

void results_write(const char *path);
void results_read(const char *path);

/* Collective: notes each rank's box in the results. */
void manifest_gather(void);

/* Returns what it has written. */
json_t *manifest_write(const char *path);

/* ---- Standard output ---- */

/* These three print nothing with --quiet. A note is a comment line. The other two are in nccl-tests' layout,
 * and a placement that was not measured is NULL. */
#define print_note(...) (given.quiet ? 0 : printf("#\n# %s\n", arx_format(__VA_ARGS__).text))
void print_heading(const result *like, const char *network);
void print_line(const result *out_of_place, const result *in_place);

/* At the end: the back ends side by side, the ring and the determinism check. */
void print_summary(void);

/* Its tables, which the report has too. */
void write_side_by_side(const result *like, arx_table_style style, FILE *file);
void write_ring_lanes(const ring_trace *trace, arx_table_style style, FILE *file);
void write_determinism(int world, arx_table_style style, FILE *file);

/* Whether `row` starts a series that a summary shows: in place only where out of place was not measured. */
bool starts_summary(const result *row);

/* ---- report.html, which needs no other file ---- */

/* With --from there is no manifest, and it is NULL. */
void report_write(const json_t *manifest, const char *path);

/* Its sections. */
void report_times(FILE *file);
void report_ring(const ring_trace *trace, FILE *file);

/* Line charts over message sizes, as SVG, one at a time. A `limit` above 0 is drawn as a dashed line. Points
 * go to the latest curve, in rising order of size. A chart with fewer than `min_curves` is not written. */
void plot_begin(const char *title, bool logarithmic, double limit);
void plot_curve(const char *name, int colour);
void plot_point(uint64_t bytes, double value);
void plot_end(int min_curves, FILE *file);

/* ---- A tuner table ---- */

typedef struct tuning {
  int rules;
  int channels; /* that NCCL must have for the table to give the measured times, or 0 for its own number */
  uint32_t fingerprint;
} tuning;

/* For one world size, or for all with 0. Writes nothing when there are no rules. */
tuning tune_write(int world, const char *path);

#endif
