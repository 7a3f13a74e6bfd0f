/* Line charts over message sizes, as SVG. */
#include "bench/outputs.h"

enum { MAX_CURVES = 16 };
enum { WIDTH = 520, HEIGHT = 290, LEFT = 58, RIGHT = WIDTH - 26, TOP = 14, BOTTOM = HEIGHT - 28 };

/* Okabe and Ito's colours, which the colour-blind can tell apart. */
static const char *const colours[] = {"#555555", "#000000", "#0072b2", "#56b4e9",
                                      "#cc79a7", "#009e73", "#d55e00", "#e69f00"};
enum { COLOURS = sizeof colours / sizeof *colours };

typedef struct curve {
  char name[ARX_CHOICE_BYTES];
  int colour, count;
  double bytes[MAX_ITEMS], values[MAX_ITEMS];
} curve;

static curve curves[MAX_CURVES];
static struct chart {
  const char *title;
  bool logarithmic;
  double limit;
  int count;
  double left, right;       /* the ends of the x axis, as powers of two */
  double bottom, top, step; /* the y axis and its ticks; as powers of ten if it is logarithmic */
} chart;

void plot_begin(const char *title, bool logarithmic, double limit) {
  chart = (struct chart){title, logarithmic, limit, 0, INFINITY, -INFINITY, INFINITY, limit, 1};
}

static void drop_empty_curve(void) {
  if (chart.count && !curves[chart.count - 1].count) chart.count--;
}

void plot_curve(const char *name, int colour) {
  drop_empty_curve();
  if (chart.count == MAX_CURVES) chart.count--; /* when full, replace the last curve */
  curve *line = &curves[chart.count++];
  snprintf(line->name, sizeof line->name, "%s", name);
  line->colour = colour;
  line->count = 0;
}

void plot_point(uint64_t bytes, double value) {
  curve *line = &curves[chart.count - 1];
  if (line->count == MAX_ITEMS || !(value > 0)) return;
  line->bytes[line->count] = (double)bytes;
  line->values[line->count++] = value;
  /* Rounding a size to divide among the ranks can put it just under a power of two. The 0.1 ignores that. */
  chart.left = fmin(chart.left, floor(log2((double)bytes) + 0.1));
  chart.right = fmax(chart.right, ceil(log2((double)bytes)));
  chart.bottom = fmin(chart.bottom, value);
  chart.top = fmax(chart.top, value);
}

/* The smallest step of at least `min` that is 1, 2 or 5 times a power of ten. */
static double round_step(double min) {
  const double power = pow(10, floor(log10(min)));
  return power * (min <= power ? 1 : min <= 2 * power ? 2 : min <= 5 * power ? 5 : 10);
}

/* Widens the range of the points to whole ticks. */
static void round_axes(void) {
  if (chart.right <= chart.left) chart.left--, chart.right++;
  if (!chart.logarithmic) chart.step = round_step(chart.top / 5);
  chart.bottom = chart.logarithmic ? floor(log10(chart.bottom)) : 0;
  chart.top =
      chart.logarithmic ? floor(log10(chart.top)) + 1 : chart.step * ceil(chart.top * 1.04 / chart.step);
}

static double x_of(double bytes) {
  return LEFT + (log2(bytes) - chart.left) / (chart.right - chart.left) * (RIGHT - LEFT);
}

static double y_of(double value) {
  return BOTTOM - ((chart.logarithmic ? log10(value) : value) - chart.bottom) / (chart.top - chart.bottom) *
                      (BOTTOM - TOP);
}

static void write_axes(FILE *file) {
  for (int power = (int)chart.left; power <= (int)chart.right;
       power += (int)(chart.right - chart.left) / 8 + 1) {
    const double x = x_of(exp2(power));
    fprintf(file,
            "<path class='grid' d='M%.1f %dV%d'/><text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n", x,
            TOP, BOTTOM, x, BOTTOM + 17, SIZE_TEXT((uint64_t)exp2(power)));
  }
  for (int tick = 0; tick <= (int)lround((chart.top - chart.bottom) / chart.step); tick++) {
    const double at = chart.bottom + tick * chart.step, value = chart.logarithmic ? pow(10, at) : at,
                 y = y_of(value);
    fprintf(file, "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>\n",
            LEFT, y, RIGHT, LEFT - 7, y + 4, value);
  }
}

static void write_curve(const curve *line, FILE *file) {
  const char *colour = colours[line->colour % COLOURS];
  fprintf(file, "<polyline fill='none' stroke='%s' stroke-width='2' stroke-dasharray='%s' points='", colour,
          line->colour < COLOURS ? "none" : "6 3");
  for (int i = 0; i < line->count; i++)
    fprintf(file, "%.1f,%.1f ", x_of(line->bytes[i]), y_of(line->values[i]));
  fputs("'/>\n", file);
  for (int i = 0; i < line->count; i++)
    fprintf(file,
            "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'><title>%s, %.0f bytes: %.4g</title></circle>\n",
            x_of(line->bytes[i]), y_of(line->values[i]), colour, line->name, line->bytes[i], line->values[i]);
}

void plot_end(int min_curves, FILE *file) {
  drop_empty_curve();
  if (chart.count < min_curves) return;
  round_axes();
  fprintf(file, "<figure><figcaption>%s</figcaption><svg viewBox='0 0 %d %d' role='img'>\n", chart.title,
          WIDTH, HEIGHT);
  write_axes(file);
  if (chart.limit > 0)
    fprintf(file, "<path class='limit' d='M%d %.1fH%d'/><text x='%d' y='%.1f'>the wire's limit</text>\n",
            LEFT, y_of(chart.limit), RIGHT, LEFT + 6, y_of(chart.limit) + 15);
  for (int i = 0; i < chart.count; i++) write_curve(&curves[i], file);
  fputs("</svg><p class='legend'>", file);
  for (const curve *line = curves; line < curves + chart.count; line++)
    fprintf(file, "<span><i style='border-top:3px %s %s'></i>%s</span> ",
            line->colour < COLOURS ? "solid" : "dashed", colours[line->colour % COLOURS], line->name);
  fputs("</p></figure>\n", file);
}
