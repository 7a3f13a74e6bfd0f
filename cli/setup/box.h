/* This box as its kernel has it: the ports that a plan may cover, and the addresses and routes in use. */
#ifndef ARX_CLI_SETUP_BOX_H
#define ARX_CLI_SETUP_BOX_H

#include "cli/setup/plan.h"

typedef struct setup_link {
  unsigned index, mtu;
  uint8_t mac[ARX_MAC_BYTES];
  bool up, carrier;
  bool stacked; /* it is a bond, a VLAN or the like, or belongs to a bond or a bridge */
} setup_link;

/* One of this box's IP addresses, or the destination of one of its routes, in any routing table. */
typedef struct setup_entry {
  arx_address_text host;  /* the address as text, without a prefix */
  setup_range range;      /* for IPv6, only the prefix length is filled in */
  unsigned index, metric; /* the interface's index; a route's metric */
  bool ipv6, route, link_local;
  bool automatic; /* made by the kernel, an IPv6 router or netplan, so it is back after a reload */
} setup_entry;

typedef struct setup_box {
  setup_record record;
  setup_link found[SETUP_MAX_PORTS]; /* each port as it was at the start */
  uint16_t ip_port;                  /* ARX_PORT */
  setup_entry *entries;
  size_t entry_count;
  bool out_of_memory; /* an allocation failed, so some entries are missing */
} setup_box;

/* Fills in `box`, whose record must already hold the options. Prints which ports are left out, and why. */
arx_status setup_examine(setup_box *box, arx_error *error);

/* Brings `entries` up to date. */
arx_status setup_read_entries(setup_box *box, arx_error *error);

/* Brings up the ports that were down at the start; or, if `up` is false, takes those ports down again. */
arx_status setup_set_down_ports(const setup_box *box, bool up, arx_error *error);

/* Both functions take an interface index, and on failure return false with errno set. */
bool setup_read_link(unsigned index, setup_link *link);
bool setup_set_mtu(unsigned index, uint32_t mtu);

/* Terminates the text, and replaces all but printable ASCII with '?': other bytes can end a YAML comment. */
void setup_clean(char *text, size_t capacity);

#endif
