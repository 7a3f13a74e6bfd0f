/* What each box tells the others. The plan follows from the boxes' records and from nothing else. */
#ifndef ARX_CLI_SETUP_RECORD_H
#define ARX_CLI_SETUP_RECORD_H

#include <assert.h>
#include <net/if.h>

#include "cli/setup/pool.h"
#include "topology/next_hop.h"

enum { SETUP_MAX_BOXES = 32, SETUP_MAX_PORTS = 16, SETUP_HELD = 3, SETUP_NAME_BYTES = 48 };
enum { SETUP_MTU = 9000 };

/* One interface of a RoCE port. */
typedef struct setup_port {
  char name[IF_NAMESIZE];
  uint64_t wire;             /* equal on all interfaces that hear each other */
  uint32_t held[SETUP_HELD]; /* its addresses that a plan could have given it, then zeros */
  uint8_t root, carrier;
  uint8_t heard; /* another box has spoken on it */
  uint8_t spare;
} setup_port;

typedef struct setup_record {
  uint64_t id; /* the lowest MAC address of its RoCE ports, which outlasts names and IP addresses */
  char name[SETUP_NAME_BYTES];
  setup_range pool;
  uint32_t boxes, routes; /* as the options say */
  uint32_t port_count, spare;
  uint8_t used[SETUP_SLOTS / 8];     /* a bit for each slot that something other than `held` overlaps */
  setup_port ports[SETUP_MAX_PORTS]; /* by root, then by device */
} setup_record;
static_assert(sizeof(setup_record) == 800, "setup_record crosses the wire");

#endif
