#include "topology/cabling.h"

#include <stdlib.h>
#include <string.h>

enum { SEARCH_STEPS = 200000 }; /* the search's limit: enough to try every order of eight boxes */

typedef struct graph {
  int count, steps_left;
  int by_name[ARX_MAX_BOXES];
  bool joined[ARX_MAX_BOXES][ARX_MAX_BOXES], placed[ARX_MAX_BOXES];
} graph;

const char *arx_shape_name(arx_shape_kind kind) {
  static const char *const names[] = {"alone", "pair", "ring", "chain", "switch", "other"};
  return names[kind];
}

static int by_name(const void *a, const void *b, void *boxes) {
  return arx_box_compare((arx_box *)boxes + *(const int *)a, (arx_box *)boxes + *(const int *)b);
}

/* Extends the order so that each box is cabled to the one before. With `closed`, the last box must also be
 * cabled to the first. */
static bool extend(graph *g, int *order, int length, bool closed) {
  if (!length) g->steps_left = SEARCH_STEPS;
  if (length == g->count) return !closed || g->joined[order[length - 1]][order[0]];
  for (int i = 0; i < g->count; i++) {
    int box = g->by_name[i];
    if (g->placed[box] || (length && !g->joined[order[length - 1]][box]) || g->steps_left-- <= 0) continue;
    order[length] = box;
    g->placed[box] = true;
    bool found = extend(g, order, length + 1, closed);
    g->placed[box] = false;
    if (found) return true;
  }
  return false;
}

/* The fallback if `extend` finds no order. Appends the unplaced neighbours of `box` (all boxes, for
 * ARX_NO_BOX) depth first, which keeps each branch together. Returns the new length. */
static int walk(graph *g, int box, int *order, int length) {
  for (int i = 0; i < g->count; i++) {
    const int next = g->by_name[i];
    if (g->placed[next] || (box != ARX_NO_BOX && !g->joined[box][next])) continue;
    g->placed[next] = true;
    order[length] = next;
    length = walk(g, next, order, length + 1);
  }
  return length;
}

/* True only on a switch. It tells a switch from a ring of three, whose boxes are all neighbours too. */
static bool a_device_reaches_two_boxes(const arx_cabling *cabling) {
  for (int i = 0; i < 2 * cabling->lane_count; i++) {
    const arx_lane_end *ends = cabling->lanes[i / 2].ends, *near = &ends[i % 2];
    for (const arx_box_lane *other = cabling->lanes; other < cabling->lanes + i / 2; other++) {
      int side = arx_lane_end_on(other, near->box);
      if (side >= 0 && !strcmp(other->ends[side].device, near->device) &&
          other->ends[!side].box != ends[!(i % 2)].box)
        return true;
    }
  }
  return false;
}

arx_shape arx_shape_of(const arx_cabling *cabling) {
  graph g = {.count = cabling->box_count};
  int pairs = 0, degree[ARX_MAX_BOXES] = {0};
  bool branches = false; /* some box has more than two neighbours */
  for (int i = 0; i < cabling->lane_count; i++) {
    int a = cabling->lanes[i].ends[0].box, b = cabling->lanes[i].ends[1].box;
    if (!g.joined[a][b]) pairs++, degree[a]++, degree[b]++;
    branches |= degree[a] > 2 || degree[b] > 2;
    g.joined[a][b] = g.joined[b][a] = true;
  }
  for (int i = 0; i < g.count; i++) g.by_name[i] = i;
  qsort_r(g.by_name, g.count, sizeof *g.by_name, by_name, (void *)cabling->boxes);

  arx_shape shape = {ARX_SHAPE_OTHER, .all_neighbours = 2 * pairs == g.count * (g.count - 1)};
  const bool closed = g.count > 2 && extend(&g, shape.order, 0, true);
  shape.follows_cables = closed || extend(&g, shape.order, 0, false);
  if (!shape.follows_cables) walk(&g, ARX_NO_BOX, shape.order, 0);

  if (g.count <= 2)
    shape.kind = g.count == 2 ? ARX_SHAPE_PAIR : ARX_SHAPE_ALONE;
  else if (shape.all_neighbours && a_device_reaches_two_boxes(cabling))
    shape.kind = ARX_SHAPE_SWITCH;
  else if (!branches && shape.follows_cables)
    shape.kind = closed ? ARX_SHAPE_RING : ARX_SHAPE_CHAIN;
  return shape;
}
