/* The report's frame, the boxes, and how each back end ended. */
#include <unistd.h>

#include "bench/fatal.h"
#include "bench/outputs.h"

static const char head[] =
    "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'/><title>arx bench</title>\n"
    "<meta name='viewport' content='width=device-width'/><style>\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:#222;background:#fff;max-width:1100px;margin:2em "
    "auto;padding:0 1em}\n"
    "h2{margin-top:2em;border-bottom:1px solid #ccc}code{overflow-wrap:anywhere}\n"
    "table{border-collapse:collapse;margin:.8em 0;font-size:13px;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:2px 9px;text-align:right;border-bottom:1px solid #e6e6e6}\n"
    "th:first-child{text-align:left}.wide{overflow-x:auto}.bad{color:#b00020}small{color:#666}\n"
    "figure{display:inline-block;vertical-align:top;width:520px;max-width:100%;margin:.5em 16px .5em 0}\n"
    "figcaption{font-weight:600;font-size:14px}svg text{font-size:12px;fill:#444}\n"
    ".grid{stroke:#e3e3e3}.limit{stroke:#888;stroke-dasharray:5 4}\n"
    ".legend{margin:0;font-size:13px}.legend span{white-space:nowrap;margin-right:1em}\n"
    ".legend i{display:inline-block;width:18px;margin-right:5px;vertical-align:middle}\n"
    "</style></head><body><h1>arx bench</h1>\n";

static void write_setup(const result_set *results, char *const *command, FILE *file) {
  fputs("<p>arx " ARX_VERSION ": <code>arx bench", file);
  for (int i = 1; command[i]; i++) fputc(' ', file), arx_write_html(file, command[i], SIZE_MAX);
  fputs("</code></p>\n", file);
  if (!results->box_count) return;
  fputs("<p>Settings on rank 0: <code>", file);
  for (int i = 0; environ[i]; i++) {
    if (!manifest_value(environ[i])) continue;
    arx_write_html(file, environ[i], strcspn(environ[i], "=") + 1);
    arx_write_html(file, manifest_value(environ[i]), SIZE_MAX), fputc(' ', file);
  }
  fputs("</code></p>\n", file);
  arx_text_table table = arx_table_begin("Rank|Box|GPU|CPU|System");
  for (const box_report *box = results->boxes; box < results->boxes + results->box_count; box++) {
    arx_table_cell(&table, "%d", (int)(box - results->boxes));
    ARX_TABLE_FIELD(&table, box->host);
    ARX_TABLE_FIELD(&table, box->gpu.name);
    ARX_TABLE_FIELD(&table, box->cpu);
    ARX_TABLE_FIELD(&table, box->system);
  }
  arx_table_end(&table, ARX_TABLE_HTML, file);
}

static void write_world(const world_results *of_world, int world, FILE *file) {
  arx_text_table table = arx_table_begin("back end|NCCL|network|outcome");
  bool is_bad = false;
  for (int backend = 0; backend < BACKEND_COUNT; backend++) {
    const run *outcome = &of_world->runs[backend];
    const int version = outcome->nccl_version;
    if (outcome->state == RUN_NONE) continue;
    is_bad |= outcome->state == RUN_FAILED || outcome->wrong;
    arx_table_cell(&table, "%s", backend_names[backend]);
    arx_table_cell(&table, version ? "%d.%d.%d, %d channels" : "-", version / 10000, version / 100 % 100,
                   version % 100, outcome->channels);
    ARX_TABLE_FIELD(&table, outcome->network);
    if (outcome->state == RUN_DONE)
      arx_table_cell(&table, "%llu wrong values", (unsigned long long)outcome->wrong);
    else
      arx_table_cell(&table, "%s: %.*s", outcome->state == RUN_FAILED ? "failed" : "left out",
                     (int)sizeof outcome->message, outcome->message);
  }
  if (arx_table_has_rows(&table)) fprintf(file, "<h2>Back ends on %d ranks</h2>\n", world);
  if (is_bad) fputs("<p class='bad'>A back end failed, or gave wrong values.</p>\n", file);
  if (of_world->measured_gbps > 0)
    fprintf(file, "<p>A box sends %.1f Gb/s. Hops between the farthest ranks: %d.</p>\n",
            of_world->measured_gbps, layout_max_hops(&of_world->links, world));
  arx_table_end(&table, ARX_TABLE_HTML, file);
  write_determinism(of_world, world, ARX_TABLE_HTML, file);
}

void report_write(const result_set *results, char *const *command, const char *path) {
  FILE *file = create_file(path);
  fputs(head, file);
  write_setup(results, command, file);
  for (int world = ARX_MAX_RANKS; world >= 2; world--) write_world(&results->worlds[world], world, file);
  report_times(results, file);
  for (int world = ARX_MAX_RANKS; world >= 2; world--)
    if (results->worlds[world].ring.bytes) report_ring(&results->worlds[world].ring, world, file);
  fputs("</body></html>\n", file);
  finish_file(file, path);
}
