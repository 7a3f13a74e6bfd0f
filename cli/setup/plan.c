#include "cli/setup/plan.h"

#include <arpa/inet.h>

/* The default pool has a range in each private block, since a VPN's route may take up a whole block. */
static const setup_range defaults[] = {{0x0a4d0000, 16}, {0xac1b0000, 16}, {0xc0a88000, 17}, {0}};

uint32_t setup_subnet(setup_range pool, int number) {
  const setup_range given[] = {pool, {0}};
  for (const setup_range *range = pool.prefix ? given : defaults; range->prefix; range++) {
    const int count = 1 << (SETUP_PREFIX - range->prefix);
    if (number < count) return range->address + ((uint32_t)number << (32 - SETUP_PREFIX));
    number -= count;
  }
  return 0;
}

arx_address_text setup_show(uint32_t address) {
  arx_address_text shown;
  inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, shown.text, sizeof shown.text);
  return shown;
}

/* How many of the box's interfaces on the same segment and root come before this one. */
static int index_on_root(const setup_record *box, int port) {
  int earlier = 0;
  for (int i = 0; i < port; i++)
    earlier +=
        box->ports[i].segment == box->ports[port].segment && box->ports[i].root == box->ports[port].root;
  return earlier;
}

/* Numbers a box's interfaces on one segment. All interfaces on a segment hear each other, so a lane is formed
 * from those that have the same number on each box. The numbers alternate between the PCIe roots, so that a
 * box with two cables to a switch and a box with only one share a lane on each root. */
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
      setup_lane lane = {.mtu = SETUP_MAX_MTU, .via_port = SETUP_NONE, .via_box = SETUP_NONE};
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
      /* Add each lane once, at the first of its boxes. */
      if (after && !before && lane.mtu >= SETUP_MIN_MTU) plan->lanes[plan->lane_count++] = lane;
    }
  }
}

/* Searches breadth first from this box, and fails if a box is out of reach. With --routes, it also finds a
 * route to each remote lane. The route leads to that lane's nearest box, so no packet goes in a circle. */
static arx_status find_routes(setup_plan *plan, arx_error *error) {
  struct visit {
    int box, via_port, via_box;
  } queue[SETUP_MAX_BOXES] = {{plan->self}};
  uint64_t seen = UINT64_C(1) << plan->self;
  int count = 1;
  for (const struct visit *from = queue; from < queue + count; from++) {
    for (setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
      const int own_port = lane->port_of[plan->self];
      if (lane->port_of[from->box] == SETUP_NONE) continue;
      if (plan->boxes[0].routes && own_port == SETUP_NONE && lane->via_box == SETUP_NONE)
        lane->via_port = from->via_port, lane->via_box = from->via_box;
      for (int to = 0; to < plan->box_count; to++) {
        if (lane->port_of[to] == SETUP_NONE || seen >> to & 1) continue;
        seen |= UINT64_C(1) << to;
        queue[count++] = from == queue ? (struct visit){to, own_port, to}
                                       : (struct visit){to, from->via_port, from->via_box};
      }
    }
    if (from == queue) plan->ends_a_chain = count == 2 && plan->box_count > 2;
  }
  if (count == plan->box_count) return ARX_OK;
  return arx_fail(
      error, ARX_ERROR_SYSTEM,
      "a cable changed while the boxes met, or carries only one way; check it, and run this again");
}

typedef enum subnet_state { TAKEN, FREE, OWN } subnet_state;

/* Whether the lane may take `subnet`, the pool's subnet with this `number`. The subnet is OWN if it is in use
 * already, but only by this lane's ports, with the addresses that the plan would give them. */
static subnet_state state_of(const setup_plan *plan, const setup_lane *lane, int number, uint32_t subnet) {
  subnet_state found = FREE;
  for (int l = 0; l < plan->lane_count; l++)
    if (plan->lanes[l].subnet == subnet) return TAKEN;
  for (int b = 0; b < plan->box_count; b++) {
    const setup_record *box = &plan->boxes[b];
    if (box->used[number / 8] >> number % 8 & 1) return TAKEN;
    for (int port = 0; port < (int)box->port_count; port++) {
      for (int i = 0; i < SETUP_MAX_ADDRESSES; i++) {
        const uint32_t address = box->ports[port].addresses[i];
        if (setup_subnet_of(address) != subnet) continue;
        if (port != lane->port_of[b] || address != setup_address(subnet, b)) return TAKEN;
        found = OWN;
      }
    }
  }
  return found;
}

/* Gives each lane without a subnet the first one in state `wanted`. Returns how many lanes still lack one. */
static int give_subnets(setup_plan *plan, subnet_state wanted) {
  int lacking = 0;
  for (setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
    uint32_t subnet;
    for (int number = 0; !lane->subnet && (subnet = setup_subnet(plan->boxes[0].pool, number)); number++)
      if (state_of(plan, lane, number, subnet) == wanted) lane->subnet = subnet;
    lacking += !lane->subnet;
  }
  return lacking;
}

static void assign_own_ports(setup_plan *plan) {
  const setup_record *box = &plan->boxes[plan->self];
  for (int port = 0; port < (int)box->port_count; port++) {
    for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
      if (lane->port_of[plan->self] != port) continue;
      setup_assignment own = {port,         box->ports[port].name,
                              lane->subnet, setup_address(lane->subnet, plan->self),
                              lane->mtu,    true};
      for (int i = 0; i < SETUP_MAX_ADDRESSES; i++)
        own.is_new &= box->ports[port].addresses[i] != own.address;
      plan->own[plan->own_count++] = own;
    }
  }
}

arx_status setup_make_plan(setup_plan *plan, const setup_record *self, arx_error *error) {
  plan->box_count = (int)self->boxes;
  for (int b = 0; b < plan->box_count; b++)
    if (plan->boxes[b].id == self->id) plan->self = b;
  find_lanes(plan);
  if (find_routes(plan, error)) return error->status;
  give_subnets(plan, OWN); /* first, so that a plan in force stays as it is */
  const int lacking = give_subnets(plan, FREE);
  assign_own_ports(plan);
  if (!lacking) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "the cabling needs %d subnets, and only %d are free on all boxes; name another range with "
                  "--subnets",
                  plan->lane_count, plan->lane_count - lacking);
}
