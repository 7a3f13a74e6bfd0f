/* The report's diagram of NCCL's ring, its steps, and the bytes on each lane. */
#include <inttypes.h>

#include "bench/outputs.h"

enum { CENTRE = 160, RADIUS = 125, NODE = 17 };

typedef struct point {
  double x, y;
} point;

/* Places the ranks round a circle, each followed by the nearest rank not yet placed, so that cables do not
 * cross. */
static void place_ranks(const layout *links, point places[ARX_MAX_RANKS]) {
  bool placed[ARX_MAX_RANKS] = {false};
  for (int i = 0, at = 0; i < links->world; i++) {
    const double angle = 2 * M_PI * i / links->world;
    places[at] = (point){CENTRE + RADIUS * sin(angle), CENTRE - RADIUS * cos(angle)};
    placed[at] = true;
    int next = -1;
    for (int rank = 0; rank < links->world; rank++)
      if (!placed[rank] && (next < 0 || links->hops[at][rank] < links->hops[at][next])) next = rank;
    at = next;
  }
}

static void draw_hop(point from, point to, bool relayed, FILE *file) {
  const double length = hypot(to.x - from.x, to.y - from.y);
  const char *colour = relayed ? "#d55e00" : "#0072b2";
  fprintf(file,
          "<g transform='translate(%.1f %.1f) rotate(%.1f) translate(0 -4)' fill='%s'>"
          "<path d='M%d 0H%.1f' stroke='%s' stroke-width='2' stroke-dasharray='%s'/><path d='M%.1f 0l-11 "
          "-5v10z'/></g>\n",
          from.x, from.y, atan2(to.y - from.y, to.x - from.x) * 180 / M_PI, colour, NODE, length - NODE - 8,
          colour, relayed ? "6 4" : "none", length - NODE);
}

static void draw_ring(const ring_trace *trace, int world, FILE *file) {
  const layout *links = &trace->links;
  point places[ARX_MAX_RANKS] = {0};
  place_ranks(links, places);
  fprintf(file, "<figure style='width:%dpx'><svg viewBox='0 0 %d %d' role='img'>\n", 2 * CENTRE, 2 * CENTRE,
          2 * CENTRE);
  for (int a = 0; a < world; a++)
    for (int b = a + 1; b < world; b++)
      if (links->hops[a][b] == 1)
        fprintf(file, "<path d='M%.1f %.1fL%.1f %.1f' stroke='#e3e3e3' stroke-width='%d'/>\n", places[a].x,
                places[a].y, places[b].x, places[b].y, NODE);
  for (int i = 0; i < world; i++) {
    const int from = trace->order[i], to = trace->order[(i + 1) % world];
    draw_hop(places[from], places[to], links->hops[from][to] > 1, file);
  }
  for (int rank = 0; rank < world; rank++) {
    const point at = places[rank];
    fprintf(file,
            "<circle cx='%.1f' cy='%.1f' r='%d' fill='#fff' stroke='#444'/><text x='%.1f' y='%.1f' "
            "text-anchor='middle'>%d</text>\n",
            at.x, at.y, NODE, at.x, at.y + 4, rank);
  }
  fputs(
      "</svg><p class='legend'><span><i style='border-top:9px solid #e3e3e3'></i>link</span> <span><i "
      "style='border-top:3px solid #0072b2'></i>direct</span> "
      "<span><i style='border-top:3px dashed #d55e00'></i>relayed</span></p></figure>\n",
      file);
}

/* Writes the table of steps. At step s, the rank at place p in the ring sends chunk p - s: as a partial sum
 * in the first half of the steps, and as the result in the second. */
static void write_steps(const ring_trace *trace, int world, FILE *file) {
  char headings[ARX_ERROR_BYTES] = "step";
  for (int i = 0; i < world; i++) {
    const int from = trace->order[i], to = trace->order[(i + 1) % world];
    arx_append(headings, sizeof headings, "|>%d to %d%s", from, to,
               trace->links.hops[from][to] > 1 ? " (relayed)" : "");
  }
  arx_text_table table = arx_table_begin(headings);
  for (int step = 1; step <= 2 * (world - 1); step++) {
    arx_table_cell(&table, "%d, %s", step, step < world ? "sum" : "gather");
    for (int i = 0; i < world; i++) arx_table_cell(&table, "%d", (i + 2 * world - step) % world);
  }
  fputs("<figure><figcaption>The chunk that each hop carries</figcaption><div class='wide'>", file);
  arx_table_end(&table, ARX_TABLE_HTML, file);
  fputs("</div></figure>\n", file);
}

void write_ring_lanes(const ring_trace *trace, arx_table_style style, FILE *file) {
  arx_text_table table = arx_table_begin(">rank|device|to|>bytes predicted|>bytes counted|>ratio");
  for (int rank = 0; rank < trace->links.world; rank++)
    for (int i = 0; i < trace->links.lanes[rank].count; i++) {
      const arx_lane_report *lane = &trace->links.lanes[rank].at[i];
      const double predicted = trace->predicted[rank][i];
      if (predicted <= 0 && !lane->sent_bytes) continue;
      arx_table_cell(&table, "%d", rank);
      ARX_TABLE_CHARS(&table, lane->device);
      ARX_TABLE_CHARS(&table, lane->peer_box);
      arx_table_cell(&table, "%.0f", predicted);
      arx_table_cell(&table, "%" PRIu64, lane->sent_bytes);
      arx_table_cell(&table, predicted > 0 ? "%.2f" : "-", (double)lane->sent_bytes / predicted);
    }
  arx_table_end(&table, style, file);
}

void report_ring(const ring_trace *trace, FILE *file) {
  const int world = trace->links.world;
  fprintf(file,
          "<h2>NCCL's ring on %d ranks</h2>\n<p>An all-reduce of %s on one channel takes %d steps. In each, "
          "every rank sends one chunk of %s to the next.</p>\n",
          world, SIZE_TEXT(trace->bytes), 2 * (world - 1), SIZE_TEXT(trace->bytes / (uint64_t)world));
  draw_ring(trace, world, file);
  write_steps(trace, world, file);
  write_ring_lanes(trace, ARX_TABLE_HTML, file);
}
