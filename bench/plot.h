/* Line charts over message sizes, as SVG. */
#ifndef ARX_BENCH_PLOT_H
#define ARX_BENCH_PLOT_H

#include <stdio.h>

#include "bench/plan.h"

enum { MAX_CURVES = 16 };

typedef struct curve {
  char name[ARX_CHOICE_BYTES];
  int colour, count;
  double bytes[MAX_ITEMS], values[MAX_ITEMS]; /* in rising order of size */
} curve;

typedef struct plot {
  const char *title;
  bool logarithmic;
  double limit; /* drawn as a dashed line, unless 0 */
  int count;
  curve curves[MAX_CURVES];
} plot;

plot *plot_create(const char *title, bool logarithmic);

/* Starts a curve. Points go to the latest one. */
void plot_curve(plot *chart, const char *name, int colour);
void plot_point(plot *chart, uint64_t bytes, double value);

/* Writes the chart if it has at least `min_curves`, and frees it. */
void plot_finish(plot *chart, int min_curves, FILE *file);

#endif
