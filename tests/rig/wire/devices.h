/* This box's devices: one for each interface that is named like a Spark's, or that `boxes` cabled. */
#ifndef ARX_TESTS_RIG_WIRE_DEVICES_H
#define ARX_TESTS_RIG_WIRE_DEVICES_H

#include <net/if.h>

#include "tests/rig/wire/shared.h"
#include "tests/rig/wire/wire.h"

enum { GIDS = 16, SGES = 4, INLINE_BYTES = 512 };

typedef struct gid_table {
  int length;
  bool forced; /* by a fault */
  uint64_t listed_at;
  struct ibv_gid_entry entries[GIDS]; /* an empty slot has a GID of zeros */
} gid_table;

typedef struct device {
  struct ibv_device ibv;
  char interface[IF_NAMESIZE];
  uint8_t mac[6];
  int box, root, port;
  gid_table gids;
  alignas(CACHE_LINE) _Atomic uint64_t checked_at, sent_bytes[WIRE_WAYS]; /* the NIC's */
} device;

static inline device *device_of(struct ibv_context *context) { return (device *)context->device; }
static inline port *port_of(const device *d) { return &shared->boxes[d->box].ports[d->port]; }

/* Attaches to the wire, and looks for new interfaces. Returns how many devices there are, or -1. */
int devices_scan(void);
device *device_named(const char *name);
device *device_at(int index); /* NULL past the last */

/* Publishes the interface's carrier and MTU, unless that was done in the last 20 ms. */
void device_check(device *d, uint64_t now);

#endif
