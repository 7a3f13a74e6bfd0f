/* Draws the cabling, from top to bottom in rank order, so that eight boxes fit a terminal. */
#include <stdio.h>
#include <string.h>

#include "cli/doctor/doctor.h"

/* The lane's end on this box, or NULL. */
static const json_t *end_on(const json_t *lane, const json_t *box) {
  ARX_EACH(end, lane, "ends") {
    if (json_equal(arx_field(end, "box"), arx_field(box, "name"))) return end;
  }
  return NULL;
}

static void draw_box(const json_t *box, const char *margin) {
  printf("  %s%s", margin, arx_fill(box, "[{name}]").text);
  if (arx_field_number(box, "this_box")) fputs(" this box", stdout);
  if (strcmp(arx_field_text(box, "runs"), "doctor") != 0) arx_print(box, " runs a {runs}");
}

static void draw_lanes(const json_t *report, const char *margin, const json_t *box, const json_t *other) {
  ARX_EACH(lane, report, "lanes") {
    if (box == other || !end_on(lane, box) || !end_on(lane, other)) continue;
    printf("  %s %s to %s%s%s\n", margin, arx_fill(end_on(lane, box), "{device}").text,
           arx_fill(end_on(lane, other), "{device}").text, arx_field_number(lane, "rdma") ? "" : "  (TCP)",
           arx_field(lane, "slow.0") ? "  SLOW" : "");
  }
}

static void draw_on_switch(const json_t *report, const json_t *box) {
  json_t *devices = json_array();
  bool slow = false;
  ARX_EACH(lane, report, "lanes") {
    if (!end_on(lane, box)) continue;
    slow |= arx_field(lane, "slow.0") != NULL;
    arx_json_add_once(devices, arx_field_text(end_on(lane, box), "device"));
  }
  draw_box(box, "  +--");
  printf(" on %s%s\n", arx_fill(devices, "{}").text, slow ? "  (has a SLOW lane)" : "");
  json_decref(devices);
}

void doctor_print_diagram(const json_t *report) {
  const char *shape = arx_field_text(report, "shape");
  const bool ring = !strcmp(shape, "ring"), switched = !strcmp(shape, "switch");
  if (switched) puts("  (switch)");
  ARX_EACH(box, report, "boxes") {
    if (switched) {
      draw_on_switch(report, box);
      continue;
    }
    draw_box(box, !ring ? "" : box_index ? "|  " : "+--");
    putchar('\n');
    const json_t *next = json_array_get(arx_field(report, "boxes"), box_index + 1);
    if (!strcmp(shape, "other")) {
      ARX_EACH(other, report, "boxes") draw_lanes(report, arx_fill(other, "  +--[{name}]").text, box, other);
    } else if (next || ring) {
      draw_lanes(report, ring ? "|    |" : "  |", box, next ? next : arx_field(report, "boxes.0"));
    }
  }
  if (ring) puts("  +----+");
}
