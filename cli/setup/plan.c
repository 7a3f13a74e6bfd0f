#include "cli/setup/plan.h"

/* How many of the box's interfaces on the same segment and root come before this one. */
static int index_on_root(const setup_record *box, int port) {
  int earlier = 0;
  for (int i = 0; i < port; i++)
    earlier +=
        box->ports[i].segment == box->ports[port].segment && box->ports[i].root == box->ports[port].root;
  return earlier;
}

/* Numbers a box's interfaces on one segment. All of them hear each other, so those with equal numbers are
 * made a lane. The numbers alternate between the PCIe roots, so that a box with two cables to a switch and a
 * box with one get a lane on each root. */
static int index_on_segment(const setup_record *box, int port) {
  int index = 0;
  const int earlier = index_on_root(box, port);
  for (int i = 0; i < (int)box->port_count; i++)
    if (box->ports[i].segment == box->ports[port].segment)
      index += index_on_root(box, i) < earlier || (index_on_root(box, i) == earlier && i < port);
  return index;
}

static int port_at(const setup_record *box, uint64_t segment, int index) {
  for (int i = 0; i < (int)box->port_count; i++)
    if (box->ports[i].segment == segment && index_on_segment(box, i) == index) return i;
  return SETUP_NONE;
}

static void find_lanes(setup_plan *plan) {
  for (int b = 0; b < plan->box_count; b++) {
    const setup_record *box = &plan->boxes[b];
    for (int port = 0; port < (int)box->port_count; port++) {
      setup_lane lane = {.mtu = SETUP_MAX_MTU, .first_lane = SETUP_NONE, .first_box = SETUP_NONE};
      int before = 0, after = 0;
      for (int other = 0; other < plan->box_count; other++) {
        lane.port_of[other] =
            port_at(&plan->boxes[other], box->ports[port].segment, index_on_segment(box, port));
        if (lane.port_of[other] == SETUP_NONE) continue;
        before += other < b;
        after += other > b;
        const uint32_t mtu = plan->boxes[other].ports[lane.port_of[other]].mtu;
        if (mtu < lane.mtu) lane.mtu = mtu;
      }
      if (after && !before && lane.mtu >= SETUP_MIN_MTU) plan->lanes[plan->lane_count++] = lane;
    }
  }
}

/* Breadth first: for each box, the lane and the neighbour through which a shortest way to it starts.
 * Returns how many boxes `order` has, the nearest first. */
static int walk(const setup_plan *plan, int order[], int first_lane[], int first_box[]) {
  uint64_t seen = UINT64_C(1) << plan->self;
  int count = 0;
  order[count++] = plan->self;
  for (int at = 0; at < count; at++) {
    const int from = order[at];
    for (int l = 0; l < plan->lane_count; l++) {
      const int *port_of = plan->lanes[l].port_of;
      for (int to = 0; port_of[from] != SETUP_NONE && to < plan->box_count; to++) {
        if (port_of[to] == SETUP_NONE || seen >> to & 1) continue;
        seen |= UINT64_C(1) << to;
        order[count++] = to;
        first_lane[to] = at ? first_lane[from] : l;
        first_box[to] = at ? first_box[from] : to;
      }
    }
  }
  return count;
}

/* A route leads to the lane's nearest box. Every hop comes nearer, so no packet goes in a circle. */
static arx_status find_routes(setup_plan *plan, arx_error *error) {
  int order[SETUP_MAX_BOXES], first_lane[SETUP_MAX_BOXES] = {0}, first_box[SETUP_MAX_BOXES] = {0};
  const int count = walk(plan, order, first_lane, first_box);
  if (count < plan->box_count)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "a cable changed while the boxes met, or carries only one way; check it, and run this again");
  for (int l = 0; plan->boxes[0].routes && l < plan->lane_count; l++) {
    setup_lane *lane = &plan->lanes[l];
    int nearest = 0;
    while (nearest + 1 < count && lane->port_of[order[nearest]] == SETUP_NONE) nearest++;
    if (!nearest) continue;
    lane->first_lane = first_lane[order[nearest]];
    lane->first_box = first_box[order[nearest]];
  }
  return ARX_OK;
}

typedef enum subnet_state { TAKEN, FREE, OWN } subnet_state;

/* A subnet is the lane's own if its only addresses are those that the lane would get. */
static subnet_state state_of(const setup_plan *plan, const setup_lane *lane, int slot, uint32_t subnet) {
  subnet_state found = FREE;
  for (int l = 0; l < plan->lane_count; l++)
    if (plan->lanes[l].subnet == subnet) return TAKEN;
  for (int b = 0; b < plan->box_count; b++) {
    const setup_record *box = &plan->boxes[b];
    if (box->used[slot / 8] >> slot % 8 & 1) return TAKEN;
    for (int port = 0; port < (int)box->port_count; port++) {
      for (int i = 0; i < SETUP_MAX_ADDRESSES; i++) {
        const uint32_t address = box->ports[port].addresses[i];
        if (!setup_overlap((setup_range){address, SETUP_PREFIX}, (setup_range){subnet, SETUP_PREFIX}))
          continue;
        if (port != lane->port_of[b] || address != setup_address(subnet, b)) return TAKEN;
        found = OWN;
      }
    }
  }
  return found;
}

/* Returns how many lanes still have no subnet. */
static int give_subnets(setup_plan *plan, subnet_state wanted) {
  int lacking = 0;
  for (setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
    uint32_t subnet;
    for (int slot = 0; !lane->subnet && (subnet = setup_subnet(plan->boxes[0].pool, slot)); slot++)
      if (state_of(plan, lane, slot, subnet) == wanted) lane->subnet = subnet;
    lacking += !lane->subnet;
  }
  return lacking;
}

arx_status setup_make_plan(setup_plan *plan, const setup_record *self, arx_error *error) {
  plan->box_count = (int)self->boxes;
  for (int b = 0; b < plan->box_count; b++)
    if (plan->boxes[b].id == self->id) plan->self = b;
  find_lanes(plan);
  if (find_routes(plan, error)) return error->status;
  give_subnets(plan, OWN); /* first, so that a plan in force stays as it is */
  const int lacking = give_subnets(plan, FREE);
  if (!lacking) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "the cabling needs %d subnets, and only %d are free on all boxes; name another range with "
                  "--subnets",
                  plan->lane_count, plan->lane_count - lacking);
}

const setup_lane *setup_lane_on(const setup_plan *plan, unsigned port) {
  for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++)
    if (lane->port_of[plan->self] == (int)port) return lane;
  return NULL;
}
