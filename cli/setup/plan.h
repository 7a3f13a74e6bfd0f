/* The record that each box sends to the others, and the plan that every box computes from the records alone:
 * the lanes, their /24 subnets, and the routes between them. IPv4 addresses are in host byte order.
 *
 * Throughout cli/setup, a "port" is one network interface: a Spark's physical port has two, one on each PCIe
 * root. A "lane" is the set of ports that share a subnet, so on a switch it can join many boxes. The
 * "pool" is the range of addresses from which subnets are taken. */
#ifndef ARX_CLI_SETUP_PLAN_H
#define ARX_CLI_SETUP_PLAN_H

#include <net/if.h>

#include "topology/next_hop.h"

enum { SETUP_MAX_BOXES = 32, SETUP_MAX_PORTS = 16, SETUP_MAX_ADDRESSES = 3, SETUP_NAME_BYTES = 48 };
enum { SETUP_MAX_LANES = SETUP_MAX_BOXES * SETUP_MAX_PORTS / 2, SETUP_NONE = -1 };
enum { SETUP_MIN_MTU = 1368 /* fits one message of meeting.c */, SETUP_MAX_MTU = 9000 };
enum { SETUP_MAX_SUBNETS = 640, SETUP_PREFIX = 24, SETUP_WIDEST_POOL = 16 };

typedef enum setup_mode { SETUP_PRINT, SETUP_WRITE_FILES /* --apply with --root */, SETUP_APPLY } setup_mode;

typedef struct setup_range {
  uint32_t address, prefix;
} setup_range;

/* One network interface of a physical RoCE port. */
typedef struct setup_port {
  char name[IF_NAMESIZE];
  uint64_t segment;                        /* identifies its Ethernet segment: a cable, or a switch */
  uint32_t addresses[SETUP_MAX_ADDRESSES]; /* its /24 addresses in the pool, which a plan may keep; 0: none */
  uint8_t root;                            /* its PCIe root */
  uint8_t carrier : 1, heard : 1;          /* `heard`: a message from another box has come in on it */
  uint16_t mtu; /* the largest MTU at which probes arrived from every other box on the segment */
} setup_port;

typedef struct setup_record {
  uint64_t id; /* the lowest MAC address of the box's RoCE ports: unlike a name, it does not change */
  char name[SETUP_NAME_BYTES];
  setup_range pool;             /* --subnets, or zeros for the default ranges */
  uint32_t boxes, routes, mode; /* --boxes, --routes and a setup_mode */
  uint32_t port_count;
  uint8_t used[SETUP_MAX_SUBNETS / 8]; /* bit n: subnet n is in use, other than by ports[].addresses */
  setup_port ports[SETUP_MAX_PORTS];   /* sorted by PCIe root, then by device name */
} setup_record;
static_assert(sizeof(setup_record) == 800, "setup_record crosses the wire");

/* The ports that share a subnet: one at each end of a cable, or one from each box on a switch. */
typedef struct setup_lane {
  uint32_t subnet, mtu;
  int port_of[SETUP_MAX_BOXES]; /* each box's port on this lane, or SETUP_NONE */
  int via_port, via_box; /* the first hop of this box's route to the lane; SETUP_NONE without a route */
} setup_lane;

/* What the plan gives one of this box's ports. */
typedef struct setup_assignment {
  int port;
  const char *name;
  uint32_t subnet, address, mtu;
  bool is_new; /* the port does not have the address yet */
} setup_assignment;

typedef struct setup_plan {
  setup_record boxes[SETUP_MAX_BOXES];
  int box_count, self, lane_count, own_count;
  bool ends_a_chain; /* this box has one neighbour, among three or more boxes */
  setup_lane lanes[SETUP_MAX_LANES];
  setup_assignment own[SETUP_MAX_PORTS];
} setup_plan;

/* Computes the rest of a plan whose `boxes` are filled in. `self` is this box's record. */
arx_status setup_make_plan(setup_plan *plan, const setup_record *self, arx_error *error);

/* The address of the pool's /24 with this number, counted from 0. Returns 0 if the pool has too few. */
uint32_t setup_subnet(setup_range pool, int number);

/* A box's address in a subnet. Its last byte is the same in every subnet: the box's index plus one. */
static inline uint32_t setup_address(uint32_t subnet, int box) { return subnet + (uint32_t)box + 1; }
static inline uint32_t setup_subnet_of(uint32_t address) { return address & ~0xffU; }

arx_address_text setup_show(uint32_t address);

#endif
