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

/* An address, or the destination of a route in any table. */
typedef struct setup_entry {
  arx_address_text host;
  setup_range range; /* of IPv6, only the prefix */
  unsigned index, metric;
  bool ipv6, route, link_local;
  bool automatic; /* the kernel or an IPv6 router made it; conflicts.c adds those of netplan */
} setup_entry;

typedef struct setup_box {
  setup_record record;
  setup_link found[SETUP_MAX_PORTS]; /* each port as it was at the start */
  uint16_t ip_port;                  /* ARX_PORT */
  setup_entry *entries;
  size_t entry_count;
  bool out_of_memory; /* so some entries are missing */
} setup_box;

/* Completes a record that has its options. It changes nothing, and says which ports it leaves out. */
arx_status setup_examine(setup_box *box, arx_error *error);

/* Brings `entries` up to date. */
arx_status setup_read_entries(setup_box *box, arx_error *error);

/* Takes the ports that were found down, and sets them up, or down again. */
arx_status setup_set_down_ports(const setup_box *box, bool up, arx_error *error);

/* These return false with errno set. */
bool setup_read_link(unsigned index, setup_link *link);
bool setup_set_mtu(unsigned index, uint32_t mtu);

/* Terminates the text, and leaves only printable ASCII: to YAML, some other characters end a comment. */
void setup_clean(char *text, size_t capacity);

#endif
