/* The report's timings: back ends side by side, NCCL's choices, and world sizes. */
#include "bench/outputs.h"
#include "bench/plot.h"

static const char bandwidth_title[] = "Bus bandwidth, GB/s";

static bool asks_the_same(const result *row, const result *like) {
  return arx_same_choice(row->asked, like->asked);
}

static void add_best(plot *chart, const journal *found, const result *like, int backend) {
  for (uint64_t bytes = 0; (bytes = next_size(found, like, bytes));) {
    const result *row = fastest(found, like, backend, bytes);
    if (row) plot_point(chart, bytes, chart->logarithmic ? row->median_us : row->busbw);
  }
}

static void plot_backends(const journal *found, const result *like, bool times, FILE *file) {
  int backends[BACKEND_COUNT];
  const int count = series_backends(found, like, backends);
  plot *chart = plot_create(times ? "Median time, &#181;s" : bandwidth_title, times);
  if (!times && !op_is_solo((op_id)like->op)) chart->limit = found->worlds[like->world].limit_gbps / 8;
  for (int i = 0; i < count; i++) {
    plot_curve(chart, backend_names[backends[i]], backends[i]);
    add_best(chart, found, like, backends[i]);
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
static void write_choices(const journal *found, const result *like, FILE *file) {
  plot *chart = plot_create("Bus bandwidth of Ring/Simple by channel count, GB/s", false);
  fprintf(file,
          "<h3>NCCL's choices on the back end %s</h3>\n<p>Median &#181;s by algorithm/protocol/channels. The "
          "best is bold; a cell's tip has its P95 and CV.</p>\n"
          "<div class='wide'><table><tr><th></th>",
          backend_names[like->backend]);
  for (uint64_t bytes = 0; (bytes = next_size(found, like, bytes));)
    fprintf(file, "<th>%s</th>", SIZE_TEXT(bytes));
  bool shown[ARX_PAT + 2][ARX_SIMPLE + 2][ARX_MAX_CHANNELS + 1] = {0}; /* ARX_AUTO is -1 */
  EACH_IN_SERIES(first, found, like) {
    bool *is_shown = &shown[first->asked.algorithm + 1][first->asked.protocol + 1][first->asked.channels];
    if (first->backend != like->backend || *is_shown) continue;
    *is_shown = true;
    const bool plotted = first->asked.algorithm == ARX_RING && first->asked.protocol == ARX_SIMPLE;
    fprintf(file, "</tr>\n<tr><th>%s</th>", CHOICE_TEXT(first->asked));
    if (plotted) plot_curve(chart, CHOICE_TEXT(first->asked), chart->count + 2);
    for (uint64_t bytes = 0; (bytes = next_size(found, like, bytes));) {
      const result *row = fastest_where(found, first, first->backend, bytes, asks_the_same);
      write_choice_cell(row, fastest(found, like, like->backend, bytes), file);
      if (plotted && row) plot_point(chart, bytes, row->busbw);
    }
  }
  fputs("</tr></table></div>\n", file);
  plot_finish(chart, 2, file);
}

static void write_series(const journal *found, const result *like, FILE *file) {
  bool shown[BACKEND_COUNT] = {false};
  fprintf(file, "<h2>%s</h2>\n", TITLE_TEXT(like));
  plot_backends(found, like, true, file);
  plot_backends(found, like, false, file);
  fputs("<div class='wide'>", file);
  write_side_by_side(found, like, ARX_TABLE_HTML, file);
  fputs("</div>\n", file);
  EACH_IN_SERIES(row, found, like) {
    if (shown[row->backend] || arx_same_choice(row->asked, (arx_choice){ARX_AUTO, ARX_AUTO, 0})) continue;
    shown[row->backend] = true;
    write_choices(found, row, file);
  }
}

/* Once for a series, from its largest world size. */
static void write_worlds(const journal *found, const result *like, FILE *file) {
  int backends[BACKEND_COUNT], worlds = 0;
  result other = *like;
  for (other.world = 2; other.world <= ARX_MAX_RANKS; other.world++) {
    if (!next_size(found, &other, 0)) continue;
    if (other.world > like->world) return;
    worlds++;
  }
  if (worlds < 2) return;
  fprintf(file, "<h3>%s by world size</h3>\n", op_names[like->op]);
  for (int i = 0, count = series_backends(found, like, backends); i < count; i++) {
    char title[TITLE_BYTES], name[ARX_CHOICE_BYTES];
    snprintf(title, sizeof title, "%s: %s", bandwidth_title, backend_names[backends[i]]);
    plot *chart = plot_create(title, false);
    for (other.world = 2; other.world <= like->world; other.world++) {
      snprintf(name, sizeof name, "%d ranks", other.world);
      plot_curve(chart, name, other.world);
      add_best(chart, found, &other, backends[i]);
    }
    plot_finish(chart, 2, file);
  }
}

void report_times(const journal *found, FILE *file) {
  for (int world = ARX_MAX_RANKS; world >= 2; world--) {
    EACH_RESULT(row, found) {
      if (row->world != world || !starts_summary(found, row)) continue;
      write_series(found, row, file);
      write_worlds(found, row, file);
    }
  }
}
