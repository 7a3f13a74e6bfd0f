/* Draws the cabling, from top to bottom in rank order, so that eight boxes fit a terminal. */
#include <stdio.h>
#include <string.h>

#include "cli/doctor/report.h"

typedef struct picture {
  const doctor_report *report;
  const doctor_cabling *cabling;
  int lanes[DOCTOR_MAX_LANES];
} picture;

static void draw_box(const picture *p, const char *margin, int index) {
  const doctor_box *box = &p->cabling->boxes[index];
  printf("  %s[%s]", margin, box->name);
  if (index == 0) fputs(" this box", stdout);
  if (box->runs != DOCTOR_RUNS_DOCTOR) printf(" runs a %s", doctor_runs_name(box->runs));
}

static void draw_lanes(const picture *p, const char *margin, int above, int below) {
  for (int i = 0; i < p->cabling->lane_count; i++) {
    const doctor_lane *lane = &p->cabling->lanes[p->lanes[i]];
    if (!doctor_lane_joins(lane, above, below)) continue;
    int top = doctor_end_on(lane, above);
    printf("  %s %s to %s%s%s\n", margin, lane->ends[top].device, lane->ends[!top].device,
           lane->rdma ? "" : "  (TCP)", doctor_lane_slowness(p->report, lane) ? "  SLOW" : "");
  }
}

static void draw_line(const picture *p, bool closed) {
  const int *order = p->report->shape.order, count = p->cabling->box_count;
  for (int rank = 0; rank < count; rank++) {
    const char *margin = rank ? "|  " : "+--";
    draw_box(p, closed ? margin : "", order[rank]);
    putchar('\n');
    if (closed || rank + 1 < count)
      draw_lanes(p, closed ? "|    |" : "  |", order[rank], order[(rank + 1) % count]);
  }
  if (closed) puts("  +----+");
}

static void draw_switch(const picture *p) {
  puts("  (switch)");
  for (int rank = 0; rank < p->cabling->box_count; rank++) {
    int box = p->report->shape.order[rank];
    char devices[ARX_ERROR_BYTES] = " ", word[ARX_NAME_BYTES + 2];
    bool slow = false;
    for (int i = 0; i < p->cabling->lane_count; i++) {
      const doctor_lane *lane = &p->cabling->lanes[p->lanes[i]];
      int end = doctor_end_on(lane, box);
      if (end < 0) continue;
      slow |= doctor_lane_slowness(p->report, lane) != 0;
      snprintf(word, sizeof word, " %s ", lane->ends[end].device);
      if (!strstr(devices, word)) arx_append(devices, sizeof devices, "%s", word + 1);
    }
    devices[strlen(devices) - 1] = '\0';
    draw_box(p, "  +--", box);
    printf(" on%s%s\n", devices, slow ? "  (has a SLOW lane)" : "");
  }
}

static void draw_neighbours(const picture *p) {
  const int *order = p->report->shape.order;
  for (int rank = 0; rank < p->cabling->box_count; rank++) {
    draw_box(p, "", order[rank]);
    putchar('\n');
    for (int far = 0; far < p->cabling->box_count; far++) {
      char margin[DOCTOR_BOX_NAME_BYTES + 16];
      snprintf(margin, sizeof margin, "  +--[%s]", p->cabling->boxes[order[far]].name);
      draw_lanes(p, margin, order[rank], order[far]);
    }
  }
}

void doctor_print_picture(const doctor_report *report) {
  picture p = {report, &report->cabling};
  doctor_lanes_in_order(report, p.lanes);
  switch (report->shape.kind) {
    case DOCTOR_SWITCH: draw_switch(&p); break;
    case DOCTOR_OTHER_SHAPE: draw_neighbours(&p); break;
    default: draw_line(&p, report->shape.kind == DOCTOR_RING);
  }
}
