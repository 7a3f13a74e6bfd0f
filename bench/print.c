/* The tables on standard output. */
#include <inttypes.h>

#include "bench/outputs.h"

arx_line series_title(const result *like) {
  return arx_format("%s%s, %d ranks, %s, %s data", op_names[like->op],
                    like->distance ? arx_format(" at distance %d", like->distance).text : "", like->world,
                    launch_names[like->graph], data_names[like->data]);
}

void print_heading(const result *like, const char *network) {
  if (given.quiet) return;
  printf("#\n# %s: %s", backend_names[like->backend], series_title(like).text);
  if (backend_sweeps_choices((backend_id)like->backend) && op_collective((op_id)like->op) >= 0)
    printf(", %s", CHOICE_TEXT(like->requested));
  if (network[0]) printf(" (network %s, %d channels)", network, like->comm_channels);
  printf("\n#%69s%32s\n", "out-of-place", "in-place");
  printf("#%11s %13s %9s %7s %7s", "size", "count", "type", "redop", "root");
  for (int i = 0; i < 2; i++) printf(" %9s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
  printf(" %9s %5s %6s %7s\n#%11s %13s %25s", "P95", "CV",
         op_is_single_gpu((op_id)like->op) ? "copy" : "wire", "sent", "(B)", "(elements)", "");
  for (int i = 0; i < 2; i++) printf(" %9s %7s %7s %6s", "(us)", "(GB/s)", "(GB/s)", "");
  printf(" %9s %5s %6s %7s\n", "(us)", "(%)", "(%)", "(sizes)");
}

static void print_figure(int width, int decimals, double value, bool is_known) {
  printf(" %*s", width, is_known ? arx_format("%.*f", decimals, value).text : "N/A");
}

static void print_placement(const result *measured) {
  const result row = measured ? *measured : (result){.wrong = UNCHECKED};
  print_figure(9, 2, row.median_us, measured);
  print_figure(7, 2, row.algbw, measured);
  print_figure(7, 2, row.busbw, measured);
  print_figure(6, 0, (double)row.wrong, row.wrong != UNCHECKED);
}

void print_line(const result *out_of_place, const result *in_place) {
  const result *row = out_of_place ? out_of_place : in_place;
  if (given.quiet) return;
  printf("%12" PRIu64 " %13" PRIu64 " %9s %7s %7d", row->bytes, row->count, dtype_names[row->dtype],
         op_sums((op_id)row->op) ? "sum" : "none", -1);
  print_placement(out_of_place);
  print_placement(in_place);
  printf(" %9.2f %5.1f", row->p95_us, 100 * row->cv);
  print_figure(6, 1, 100 * row->share, row->share > 0);
  print_figure(7, 3, (double)row->sent / (double)row->bytes, row->sent != UNCHECKED);
  if (!arx_same_choice(used_choice(row), row->requested)) printf("  %s", CHOICE_TEXT(used_choice(row)));
  putchar('\n');
  fflush(stdout);
}

/* ---- The summary ---- */

bool starts_summary(const result *row) {
  if (*series_rows(row) != row) return false;
  result other = *row;
  other.in_place = false;
  return !row->in_place || !next_size(&other, 0);
}

void write_side_by_side(const result *like, arx_table_style style, FILE *file) {
  const list backends = series_backends(like);
  const bool html = style == ARX_TABLE_HTML, single_gpu = op_is_single_gpu((op_id)like->op);
  char headings[ARX_ERROR_BYTES] = ">size";
  for (int i = 0; i < backends.count; i++)
    arx_append(headings, sizeof headings, "|>%s us|>ratio|>%s %%%s", backend_names[backends.at[i]],
               single_gpu ? "copy" : "wire", html ? "|>P95, CV" : "");
  arx_text_table table = arx_table_begin(headings);
  for (uint64_t bytes = 0; (bytes = next_size(like, bytes));) {
    const result *base = fastest(like, (int)backends.at[0], bytes);
    arx_table_cell(&table, "%s", SIZE_TEXT(bytes));
    for (int i = 0; i < backends.count; i++) {
      const result *best = fastest(like, (int)backends.at[i], bytes), row = best ? *best : (result){0};
      arx_table_cell(&table, best ? "%.2f" : "N/A", row.median_us);
      arx_table_cell(&table, best && base ? "%.2f" : "N/A", base ? row.median_us / base->median_us : 0);
      arx_table_cell(&table, row.share > 0 ? "%.1f" : "N/A", 100 * row.share);
      if (html) arx_table_cell(&table, best ? "%.1f, %.1f%%" : "N/A", row.p95_us, 100 * row.cv);
    }
  }
  fprintf(file, "%s%s: each back end's best median, its ratio to %s, and its share of %s\n",
          html ? "" : "#\n# ", series_title(like).text, backend_names[backends.at[0]],
          single_gpu ? "the GPU's copy bandwidth" : "the wire's limit");
  arx_table_end(&table, style, file);
}

static void print_ring(const ring_trace *trace, int world) {
  printf("#\n# NCCL's ring on %d ranks: %d", world, trace->order[0]);
  for (int i = 0; i < world; i++) {
    int to = trace->order[(i + 1) % world], hops = trace->links.hops[trace->order[i]][to];
    printf(" %s-> %d", hops > 1 ? arx_format("-(relayed, %d hops)", hops).text : "", to);
  }
  printf(
      "\n# An all-reduce of %s takes %d steps (%d that sum, %d that gather), and each step sends %s over "
      "every "
      "hop.\n",
      SIZE_TEXT(trace->bytes), 2 * (world - 1), world - 1, world - 1,
      SIZE_TEXT(trace->bytes / (uint64_t)world));
  write_ring_lanes(trace, ARX_TABLE_COMMENT, stdout);
}

void write_determinism(int world, arx_table_style style, FILE *file) {
  arx_text_table table =
      arx_table_begin("back end|same run to run|same at every batch size|follows the sum rule");
  for (int backend = 0; backend < BACKEND_COUNT; backend++) {
    const determinism *bits = &results->worlds[world].runs[backend].bits;
    if (!bits->runs) continue;
    arx_table_cell(&table, "%s", backend_names[backend]);
    arx_table_cell(&table, bits->runs_that_differ ? "no: %d of %d runs differ" : "yes",
                   bits->runs_that_differ, bits->runs);
    arx_table_cell(&table, bits->batches_that_differ ? "no: %d of %d sizes differ" : "yes",
                   bits->batches_that_differ, bits->batches);
    arx_table_cell(&table, bits->elements_off_rule ? "no: %.3g%% of elements differ" : "yes",
                   100.0 * (double)bits->elements_off_rule / (double)bits->elements);
  }
  if (arx_table_has_rows(&table))
    fprintf(file, "%sBits of an all-reduce on %d ranks%s\n", style == ARX_TABLE_HTML ? "" : "#\n# ", world,
            world == 2 ? " (with two ranks the order of additions cannot differ)" : "");
  arx_table_end(&table, style, file);
}

void print_summary(void) {
  EACH_RESULT(row) {
    if (row->op != OP_COPY && starts_summary(row)) write_side_by_side(row, ARX_TABLE_COMMENT, stdout);
  }
  for (int world = 2; world <= ARX_MAX_RANKS; world++) {
    if (results->worlds[world].ring.bytes) print_ring(&results->worlds[world].ring, world);
    write_determinism(world, ARX_TABLE_COMMENT, stdout);
  }
}
