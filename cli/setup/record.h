/* What each box tells the others. The plan follows from the boxes' records and from nothing else. */
#ifndef ARX_CLI_SETUP_RECORD_H
#define ARX_CLI_SETUP_RECORD_H

#include <assert.h>
#include <net/if.h>

#include "cli/setup/pool.h"
#include "topology/next_hop.h"

enum { SETUP_MAX_BOXES = 32, SETUP_MAX_PORTS = 16, SETUP_MAX_ADDRESSES = 3, SETUP_NAME_BYTES = 48 };
enum { SETUP_MIN_MTU = 1368 /* which a message of the meeting needs */, SETUP_MAX_MTU = 9000 };

typedef enum setup_mode { SETUP_PRINT, SETUP_WRITE_FILES /* --apply with --root */, SETUP_APPLY } setup_mode;

/* One interface of a RoCE port. */
typedef struct setup_port {
  char name[IF_NAMESIZE];
  uint64_t segment;                        /* names its Ethernet segment: a cable, or a switch */
  uint32_t addresses[SETUP_MAX_ADDRESSES]; /* those that a plan could have given it, then zeros */
  uint8_t root;                            /* its PCIe root */
  uint8_t carrier : 1, heard : 1;          /* `heard`: a message from another box has come in on it */
  uint16_t mtu;                            /* the largest that came in from every box on the segment */
} setup_port;

static inline bool setup_port_has(const setup_port *port, uint32_t address) {
  for (int i = 0; i < SETUP_MAX_ADDRESSES; i++)
    if (port->addresses[i] == address) return true;
  return false;
}

typedef struct setup_record {
  uint64_t id; /* the lowest MAC address of its RoCE ports, which outlasts names and IP addresses */
  char name[SETUP_NAME_BYTES];
  setup_range pool;
  uint32_t boxes, routes, mode; /* from the options */
  uint32_t port_count;
  uint8_t used[SETUP_SLOTS / 8]; /* a bit for each subnet of the pool in use, but for ports' `addresses` */
  setup_port ports[SETUP_MAX_PORTS]; /* by root, then by device */
} setup_record;
static_assert(sizeof(setup_record) == 800, "setup_record crosses the wire");

#endif
