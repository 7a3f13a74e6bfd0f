/* The lanes of a cluster, their subnets, and the routes between them. */
#ifndef ARX_CLI_SETUP_PLAN_H
#define ARX_CLI_SETUP_PLAN_H

#include "base/error.h"
#include "cli/setup/record.h"

enum { SETUP_MAX_LANES = SETUP_MAX_BOXES * SETUP_MAX_PORTS / 2, SETUP_NONE = -1 };

/* Two interfaces that face each other, or those of one root on a switch. */
typedef struct setup_lane {
  uint32_t subnet, mtu;
  int port_of[SETUP_MAX_BOXES]; /* or SETUP_NONE */
  int first_lane, first_box;    /* the first hop of this box's route to it; SETUP_NONE without a route */
} setup_lane;

typedef struct setup_plan {
  setup_record boxes[SETUP_MAX_BOXES];
  int box_count, self, lane_count;
  setup_lane lanes[SETUP_MAX_LANES];
} setup_plan;

/* Completes a plan that has its `boxes`. */
arx_status setup_make_plan(setup_plan *plan, const setup_record *self, arx_error *error);

/* A box has the same last number in every subnet. */
static inline uint32_t setup_address(uint32_t subnet, int box) { return subnet + (uint32_t)box + 1; }

/* The lane of one of this box's ports, or NULL. */
const setup_lane *setup_lane_on(const setup_plan *plan, unsigned port);

#endif
