/* The report's timings: back ends side by side, NCCL's choices, and world sizes. */
#include "bench/outputs.h"
#include "bench/plot.h"

static const char bandwidth_title[] = "Bus bandwidth, GB/s";

static bool asks_the_same(const result *row, const result *like) {
  return arx_same_choice(row->requested, like->requested);
}

static void add_best(plot *chart, const result_set *results, const result *like, int backend) {
  for (uint64_t bytes = 0; (bytes = next_size(results, like, bytes));) {
    const result *row = fastest(results, like, backend, bytes);
    if (row) plot_point(chart, bytes, chart->logarithmic ? row->median_us : row->busbw);
  }
}

static void plot_backends(const result_set *results, const result *like, bool times, FILE *file) {
  int backends[BACKEND_COUNT];
  const int count = series_backends(results, like, backends);
  plot *chart = plot_create(times ? "Median time, &#181;s" : bandwidth_title, times);
  if (!times && !op_is_single_gpu((op_id)like->op))
    chart->limit = results->worlds[like->world].limit_gbps / 8;
  for (int i = 0; i < count; i++) {
    plot_curve(chart, backend_names[backends[i]], backends[i]);
    add_best(chart, results, like, backends[i]);
  }
  plot_finish(chart, 1, file);
}

/* White for the best, and darkest from four times as long. */
static void write_choice_cell(const result *row, const result *best, FILE *file) {
  if (!row || !best) {
    fputs("<td></td>", file);
    return;
  }
  const double shade = fmin(1, fmax(0, log2(row->median_us / best->median_us) / 2));
  fprintf(file, "<td style='background:rgba(213,94,0,%.2f)%s' title='P95 %.1f, CV %.1f%%'>%.1f%s</td>",
          0.55 * shade, row == best ? ";font-weight:700" : "", row->p95_us, 100 * row->cv, row->median_us,
          row->wrong > 0 ? " <span class='bad'>wrong</span>" : "");
}

/* `like` is a row of the back end. */
static void write_choices(const result_set *results, const result *like, FILE *file) {
  plot *chart = plot_create("Bus bandwidth of Ring/Simple by channel count, GB/s", false);
  fprintf(file,
          "<h3>NCCL's choices on the back end %s</h3>\n<p>Median &#181;s by algorithm/protocol/channels. The "
          "best is bold; a cell's tip has its P95 and CV.</p>\n"
          "<div class='wide'><table><tr><th></th>",
          backend_names[like->backend]);
  for (uint64_t bytes = 0; (bytes = next_size(results, like, bytes));)
    fprintf(file, "<th>%s</th>", SIZE_TEXT(bytes));
  bool shown[ARX_PAT + 2][ARX_SIMPLE + 2][ARX_MAX_CHANNELS + 1] = {0}; /* ARX_AUTO is -1 */
  EACH_IN_SERIES(first, results, like) {
    bool *is_shown =
        &shown[first->requested.algorithm + 1][first->requested.protocol + 1][first->requested.channels];
    if (first->backend != like->backend || *is_shown) continue;
    *is_shown = true;
    const bool plotted = first->requested.algorithm == ARX_RING && first->requested.protocol == ARX_SIMPLE;
    fprintf(file, "</tr>\n<tr><th>%s</th>", CHOICE_TEXT(first->requested));
    if (plotted) plot_curve(chart, CHOICE_TEXT(first->requested), chart->count + 2);
    for (uint64_t bytes = 0; (bytes = next_size(results, like, bytes));) {
      const result *row = fastest_where(results, first, first->backend, bytes, asks_the_same);
      write_choice_cell(row, fastest(results, like, like->backend, bytes), file);
      if (plotted && row) plot_point(chart, bytes, row->busbw);
    }
  }
  fputs("</tr></table></div>\n", file);
  plot_finish(chart, 2, file);
}

static void write_series(const result_set *results, const result *like, FILE *file) {
  bool shown[BACKEND_COUNT] = {false};
  fprintf(file, "<h2>%s</h2>\n", TITLE_TEXT(like));
  plot_backends(results, like, true, file);
  plot_backends(results, like, false, file);
  fputs("<div class='wide'>", file);
  write_side_by_side(results, like, ARX_TABLE_HTML, file);
  fputs("</div>\n", file);
  EACH_IN_SERIES(row, results, like) {
    if (shown[row->backend] || arx_same_choice(row->requested, (arx_choice){ARX_AUTO, ARX_AUTO, 0})) continue;
    shown[row->backend] = true;
    write_choices(results, row, file);
  }
}

/* Once for a series, from its largest world size. */
static void write_worlds(const result_set *results, const result *like, FILE *file) {
  int backends[BACKEND_COUNT], worlds = 0;
  result other = *like;
  for (other.world = 2; other.world <= ARX_MAX_RANKS; other.world++) {
    if (!next_size(results, &other, 0)) continue;
    if (other.world > like->world) return;
    worlds++;
  }
  if (worlds < 2) return;
  fprintf(file, "<h3>%s by world size</h3>\n", op_names[like->op]);
  for (int i = 0, count = series_backends(results, like, backends); i < count; i++) {
    char title[TITLE_BYTES], name[ARX_CHOICE_BYTES];
    snprintf(title, sizeof title, "%s: %s", bandwidth_title, backend_names[backends[i]]);
    plot *chart = plot_create(title, false);
    for (other.world = 2; other.world <= like->world; other.world++) {
      snprintf(name, sizeof name, "%d ranks", other.world);
      plot_curve(chart, name, other.world);
      add_best(chart, results, &other, backends[i]);
    }
    plot_finish(chart, 2, file);
  }
}

void report_times(const result_set *results, FILE *file) {
  for (int world = ARX_MAX_RANKS; world >= 2; world--) {
    EACH_RESULT(row, results) {
      if (row->world != world || !starts_summary(results, row)) continue;
      write_series(results, row, file);
      write_worlds(results, row, file);
    }
  }
}
