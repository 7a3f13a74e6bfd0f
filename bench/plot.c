#include "bench/plot.h"

#include <math.h>

#include "bench/fatal.h"

enum { WIDTH = 520, HEIGHT = 290, LEFT = 58, RIGHT = WIDTH - 26, TOP = 14, BOTTOM = HEIGHT - 28 };

/* Okabe and Ito's colours, which the colour-blind can tell apart. */
static const char *const colours[] = {"#555555", "#000000", "#0072b2", "#56b4e9",
                                      "#cc79a7", "#009e73", "#d55e00", "#e69f00"};
enum { COLOURS = sizeof colours / sizeof *colours };

/* Sizes as powers of two; values as they are, or as powers of ten. */
typedef struct frame {
  double left, right, bottom, top, step;
  bool logarithmic;
} frame;

plot *plot_create(const char *title, bool logarithmic) {
  plot *chart = allocate(1, sizeof *chart);
  chart->title = title;
  chart->logarithmic = logarithmic;
  return chart;
}

void plot_curve(plot *chart, const char *name, int colour) {
  if (chart->count && !chart->curves[chart->count - 1].count) chart->count--;
  if (chart->count == MAX_CURVES) chart->count--;
  curve *line = &chart->curves[chart->count++];
  snprintf(line->name, sizeof line->name, "%s", name);
  line->colour = colour;
  line->count = 0;
}

void plot_point(plot *chart, uint64_t bytes, double value) {
  curve *line = &chart->curves[chart->count - 1];
  if (line->count == MAX_ITEMS || !(value > 0)) return;
  line->bytes[line->count] = (double)bytes;
  line->values[line->count++] = value;
}

/* 1, 2 or 5 times a power of ten. */
static double round_step(double least) {
  const double power = pow(10, floor(log10(least)));
  return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static frame frame_of(const plot *chart) {
  frame box = {INFINITY, -INFINITY, INFINITY, chart->limit, 1, chart->logarithmic};
  for (const curve *line = chart->curves; line < chart->curves + chart->count; line++)
    for (int i = 0; i < line->count; i++) {
      box.left =
          fmin(box.left, floor(log2(line->bytes[i]) + 0.1)); /* a rounded shard is nearly a power of two */
      box.right = fmax(box.right, ceil(log2(line->bytes[i])));
      box.bottom = fmin(box.bottom, line->values[i]);
      box.top = fmax(box.top, line->values[i]);
    }
  if (box.right <= box.left) box.left--, box.right++;
  if (!box.logarithmic) box.step = round_step(box.top / 5);
  box.bottom = box.logarithmic ? floor(log10(box.bottom)) : 0;
  box.top = box.logarithmic ? floor(log10(box.top)) + 1 : box.step * ceil(box.top * 1.04 / box.step);
  return box;
}

static double x_of(const frame *box, double bytes) {
  return LEFT + (log2(bytes) - box->left) / (box->right - box->left) * (RIGHT - LEFT);
}

static double y_of(const frame *box, double value) {
  return BOTTOM - ((box->logarithmic ? log10(value) : value) - box->bottom) / (box->top - box->bottom) *
                      (BOTTOM - TOP);
}

static void write_axes(const frame *box, FILE *file) {
  char size[ARX_SIZE_BYTES];
  for (int power = (int)box->left; power <= (int)box->right; power += (int)(box->right - box->left) / 8 + 1) {
    const double x = x_of(box, exp2(power));
    fprintf(file,
            "<path class='grid' d='M%.1f %dV%d'/><text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n", x,
            TOP, BOTTOM, x, BOTTOM + 17, arx_size_text((uint64_t)exp2(power), size));
  }
  for (int tick = 0; tick <= (int)lround((box->top - box->bottom) / box->step); tick++) {
    const double at = box->bottom + tick * box->step, value = box->logarithmic ? pow(10, at) : at,
                 y = y_of(box, value);
    fprintf(file, "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>\n",
            LEFT, y, RIGHT, LEFT - 7, y + 4, value);
  }
}

static void write_curve(const frame *box, const curve *line, FILE *file) {
  const char *colour = colours[line->colour % COLOURS];
  fprintf(file, "<polyline fill='none' stroke='%s' stroke-width='2' stroke-dasharray='%s' points='", colour,
          line->colour < COLOURS ? "none" : "6 3");
  for (int i = 0; i < line->count; i++)
    fprintf(file, "%.1f,%.1f ", x_of(box, line->bytes[i]), y_of(box, line->values[i]));
  fputs("'/>\n", file);
  for (int i = 0; i < line->count; i++)
    fprintf(file,
            "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'><title>%s, %.0f bytes: %.4g</title></circle>\n",
            x_of(box, line->bytes[i]), y_of(box, line->values[i]), colour, line->name, line->bytes[i],
            line->values[i]);
}

static void write_chart(const plot *chart, FILE *file) {
  const frame box = frame_of(chart);
  fprintf(file, "<figure><figcaption>%s</figcaption><svg viewBox='0 0 %d %d' role='img'>\n", chart->title,
          WIDTH, HEIGHT);
  write_axes(&box, file);
  if (chart->limit > 0)
    fprintf(file, "<path class='limit' d='M%d %.1fH%d'/><text x='%d' y='%.1f'>the wire's limit</text>\n",
            LEFT, y_of(&box, chart->limit), RIGHT, LEFT + 6, y_of(&box, chart->limit) + 15);
  for (int i = 0; i < chart->count; i++) write_curve(&box, &chart->curves[i], file);
  fputs("</svg><p class='legend'>", file);
  for (const curve *line = chart->curves; line < chart->curves + chart->count; line++)
    fprintf(file, "<span><i style='border-top:3px %s %s'></i>%s</span> ",
            line->colour < COLOURS ? "solid" : "dashed", colours[line->colour % COLOURS], line->name);
  fputs("</p></figure>\n", file);
}

void plot_finish(plot *chart, int min_curves, FILE *file) {
  if (chart->count && !chart->curves[chart->count - 1].count) chart->count--;
  if (chart->count && chart->count >= min_curves) write_chart(chart, file);
  free(chart);
}
