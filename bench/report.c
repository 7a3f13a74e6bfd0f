/* report.html: the page around the sections, the table of boxes, and how each back end ended. */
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

static void write_setup(const json_t *manifest, FILE *file) {
  fputs("<p>arx " ARX_VERSION ": <code>arx bench", file);
  for (int i = 1; given.command[i]; i++) fputc(' ', file), arx_write_html(file, given.command[i], SIZE_MAX);
  fputs("</code></p>\n", file);
  if (!manifest) return;
  fputs("<p>Settings on rank 0: <code>", file);
  const char *name;
  json_t *value;
  json_object_foreach(json_object_get(manifest, "settings"), name, value)
      arx_write_html(file, arx_format("%s=%s ", name, json_string_value(value)).text, SIZE_MAX);
  fputs("</code></p>\n", file);
  arx_text_table table = arx_table_begin("Rank|Box|GPU|CPU|System");
  ARX_EACH(box, manifest, "boxes") arx_table_fill(&table, box, "{rank}|{host}|{gpu}|{cpu}|{system}");
  arx_table_end(&table, ARX_TABLE_HTML, file);
}

static void write_world(const world_results *this_world, int world, FILE *file) {
  arx_text_table table = arx_table_begin("back end|NCCL|network|outcome");
  bool is_bad = false;
  for (int backend = 0; backend < BACKEND_COUNT; backend++) {
    const run *outcome = &this_world->runs[backend];
    const int version = outcome->nccl_version;
    if (outcome->state == RUN_NONE) continue;
    is_bad |= outcome->state == RUN_FAILED || outcome->wrong;
    arx_table_cell(&table, "%s", backend_names[backend]);
    arx_table_cell(&table, version ? "%d.%d.%d, %d channels" : "-", version / 10000, version / 100 % 100,
                   version % 100, outcome->channels);
    ARX_TABLE_CHARS(&table, outcome->network);
    if (outcome->state == RUN_DONE)
      arx_table_cell(&table, "%llu wrong values", (unsigned long long)outcome->wrong);
    else
      arx_table_cell(&table, "%s: %.*s", outcome->state == RUN_FAILED ? "failed" : "left out",
                     (int)sizeof outcome->message, outcome->message);
  }
  if (arx_table_has_rows(&table)) fprintf(file, "<h2>Back ends on %d ranks</h2>\n", world);
  if (is_bad) fputs("<p class='bad'>A back end failed, or gave wrong values.</p>\n", file);
  if (this_world->measured_gbps > 0)
    fprintf(file, "<p>A box sends %.1f Gb/s. Hops between the farthest ranks: %d.</p>\n",
            this_world->measured_gbps, this_world->links.max_hops);
  arx_table_end(&table, ARX_TABLE_HTML, file);
  write_determinism(world, ARX_TABLE_HTML, file);
}

void report_write(const json_t *manifest, const char *path) {
  FILE *file = create_file(path);
  fputs(head, file);
  write_setup(manifest, file);
  for (int world = ARX_MAX_RANKS; world >= 2; world--) write_world(&results->worlds[world], world, file);
  report_times(file);
  for (int world = ARX_MAX_RANKS; world >= 2; world--)
    if (results->worlds[world].ring.bytes) report_ring(&results->worlds[world].ring, file);
  fputs("</body></html>\n", file);
  finish_file(file, path);
}
