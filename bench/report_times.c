/* The report's timings: back ends side by side, NCCL's choices, and world sizes. */
#include "bench/outputs.h"

static const char bandwidth_title[] = "Bus bandwidth, GB/s";

static bool asks_the_same(const result *row, const result *like) {
  return arx_same_choice(row->requested, like->requested);
}

static void plot_best(const result *like, int backend, bool times) {
  for (uint64_t bytes = 0; (bytes = next_size(like, bytes));) {
    const result *row = fastest(like, backend, bytes);
    if (row) plot_point(bytes, times ? row->median_us : row->busbw);
  }
}

static void plot_backends(const result *like, bool times, FILE *file) {
  const list backends = series_backends(like);
  const bool has_limit = !times && !op_is_single_gpu((op_id)like->op);
  plot_begin(times ? "Median time, &#181;s" : bandwidth_title, times,
             has_limit ? results->worlds[like->world].limit_gbps / 8 : 0);
  for (int i = 0; i < backends.count; i++) {
    plot_curve(backend_names[backends.at[i]], (int)backends.at[i]);
    plot_best(like, (int)backends.at[i], times);
  }
  plot_end(1, file);
}

/* One cell of the heat map: white for the best time, and darkest at four times that or more. */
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

/* A heat map of NCCL's choices against sizes, for the series and the back end of `like`. */
static void write_choices(const result *like, FILE *file) {
  int colour = 2; /* colours 0 and 1 are grey and black */
  plot_begin("Bus bandwidth of Ring/Simple by channel count, GB/s", false, 0);
  fprintf(file,
          "<h3>NCCL's choices on the back end %s</h3>\n<p>Median &#181;s by algorithm/protocol/channels. The "
          "best is bold; a cell's tip has its P95 and CV.</p>\n"
          "<div class='wide'><table><tr><th></th>",
          backend_names[like->backend]);
  for (uint64_t bytes = 0; (bytes = next_size(like, bytes));) fprintf(file, "<th>%s</th>", SIZE_TEXT(bytes));
  bool shown[ARX_PAT + 2][ARX_SIMPLE + 2][ARX_MAX_CHANNELS + 1] = {0}; /* ARX_AUTO is -1 */
  EACH_IN_SERIES(first, like) {
    bool *is_shown =
        &shown[first->requested.algorithm + 1][first->requested.protocol + 1][first->requested.channels];
    if (first->backend != like->backend || *is_shown) continue;
    *is_shown = true;
    const bool plotted = first->requested.algorithm == ARX_RING && first->requested.protocol == ARX_SIMPLE;
    fprintf(file, "</tr>\n<tr><th>%s</th>", CHOICE_TEXT(first->requested));
    if (plotted) plot_curve(CHOICE_TEXT(first->requested), colour++);
    for (uint64_t bytes = 0; (bytes = next_size(like, bytes));) {
      const result *row = fastest_where(first, first->backend, bytes, asks_the_same);
      write_choice_cell(row, fastest(like, like->backend, bytes), file);
      if (plotted && row) plot_point(bytes, row->busbw);
    }
  }
  fputs("</tr></table></div>\n", file);
  plot_end(2, file);
}

static void write_series(const result *like, FILE *file) {
  bool shown[BACKEND_COUNT] = {false};
  fprintf(file, "<h2>%s</h2>\n", series_title(like).text);
  plot_backends(like, true, file);
  plot_backends(like, false, file);
  fputs("<div class='wide'>", file);
  write_side_by_side(like, ARX_TABLE_HTML, file);
  fputs("</div>\n", file);
  EACH_IN_SERIES(row, like) {
    if (shown[row->backend] || arx_same_choice(row->requested, (arx_choice){ARX_AUTO, ARX_AUTO, 0})) continue;
    shown[row->backend] = true;
    write_choices(row, file);
  }
}

/* Plots a series' bandwidth at each world size. Acts only for the largest size, so as to plot once. */
static void write_worlds(const result *like, FILE *file) {
  int worlds = 0;
  result other = *like;
  for (other.world = 2; other.world <= ARX_MAX_RANKS; other.world++) {
    if (!next_size(&other, 0)) continue;
    if (other.world > like->world) return;
    worlds++;
  }
  if (worlds < 2) return;
  fprintf(file, "<h3>%s by world size</h3>\n", op_names[like->op]);
  const list backends = series_backends(like);
  for (int i = 0; i < backends.count; i++) {
    const arx_line title = arx_format("%s: %s", bandwidth_title, backend_names[backends.at[i]]);
    plot_begin(title.text, false, 0);
    for (other.world = 2; other.world <= like->world; other.world++) {
      plot_curve(arx_format("%d ranks", other.world).text, other.world);
      plot_best(&other, (int)backends.at[i], false);
    }
    plot_end(2, file);
  }
}

void report_times(FILE *file) {
  for (int world = ARX_MAX_RANKS; world >= 2; world--) {
    EACH_RESULT(row) {
      if (row->world != world || !starts_summary(row)) continue;
      write_series(row, file);
      write_worlds(row, file);
    }
  }
}
