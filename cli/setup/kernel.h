/* What the kernel says of interfaces, addresses and routes. */
#ifndef ARX_CLI_SETUP_KERNEL_H
#define ARX_CLI_SETUP_KERNEL_H

#include "cli/setup/pool.h"

typedef struct setup_link {
  unsigned index, mtu;
  uint64_t mac;
  bool up, carrier;
  bool stacked; /* it is a bond, a VLAN or the like, or belongs to a bond or a bridge */
} setup_link;

/* An IPv4 address, or the destination of a route in any table. */
typedef struct setup_entry {
  setup_range range;
  unsigned index, metric;
  bool route;
  bool implied; /* a route that the kernel made for an address */
} setup_entry;

/* These return false with errno set. */
bool setup_read_link(unsigned index, setup_link *link);
bool setup_set_link(unsigned index, bool up);
bool setup_set_mtu(unsigned index, uint32_t mtu);
bool setup_each_entry(void (*visit)(void *context, const setup_entry *entry), void *context);

#endif
