/* The files and tables that rank 0 makes from the results. Within one version of a file's format, fields may
 * be added, but none is removed or changes its meaning. */
#ifndef ARX_BENCH_OUTPUTS_H
#define ARX_BENCH_OUTPUTS_H

#include "bench/results.h"
#include "cli/report/report.h"

/* Texts that last until the end of the enclosing block. */
#define SIZE_TEXT(bytes) arx_size_text(bytes, (char[ARX_SIZE_BYTES]){0})
#define CHOICE_TEXT(choice) arx_choice_text(choice, (char[ARX_CHOICE_BYTES]){0})

/* The title of a series (results.h), such as "all-reduce, 4 ranks, eager, normal data". */
arx_line series_title(const result *like);

/* ---- results.csv and manifest.json ---- */

void results_write(const char *path);
void results_read(const char *path);

/* On all ranks: stores each rank's host name, CPU, GPU and system in results->boxes. */
void manifest_gather(void);

/* Writes manifest.json, and returns its contents, which the caller releases. */
json_t *manifest_write(const char *path);

/* ---- Standard output ---- */

/* These three print nothing with --quiet. print_note prints a comment line. print_heading and print_line
 * follow nccl-tests' layout; pass NULL for a placement that was not measured. */
#define print_note(...) (given.quiet ? 0 : printf("#\n# %s\n", arx_format(__VA_ARGS__).text))
void print_heading(const result *like, const char *network);
void print_line(const result *out_of_place, const result *in_place);

/* Prints the closing summary: the back ends side by side, the ring and the determinism check. */
void print_summary(void);

/* The summary's tables, which report.html has too. */
void write_side_by_side(const result *like, arx_table_style style, FILE *file);
void write_ring_lanes(const ring_trace *trace, arx_table_style style, FILE *file);
void write_determinism(int world, arx_table_style style, FILE *file);

/* Whether `row` is the first of a series that the summary shows. The summary leaves out an in-place series
 * if the same operation was also measured out of place. */
bool starts_summary(const result *row);

/* ---- report.html, which needs no other file ---- */

/* `manifest` is NULL with --from. */
void report_write(const json_t *manifest, const char *path);

/* The report's sections. */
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
  int channels; /* the channel count that the rules were measured with, or 0 for NCCL's default */
  uint32_t fingerprint;
} tuning;

/* Writes a table of the fastest choices at `world` ranks, or at every world size if `world` is 0. Writes no
 * file if there are no rules. */
tuning tune_write(int world, const char *path);

#endif
