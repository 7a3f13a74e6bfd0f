#include "cli/setup/box.h"

#include <ctype.h>
#include <string.h>

#include "base/log.h"
#include "cli/commands.h"
#include "topology/ports.h"

/* A route with a shorter prefix rules out no subnet: a VPN replaces the default route with such routes. */
enum { SHORTEST_PREFIX = 8 };

void setup_clean(char *text, size_t capacity) {
  text[capacity - 1] = '\0';
  for (; *text; text++)
    if (*text < ' ' || *text > '~') *text = '?';
}

/* netplan, sysctl and ip each give other characters a meaning. */
static bool is_plain(const char *name) {
  for (; *name; name++)
    if (!isalnum((unsigned char)*name) && !strchr("-_.", *name)) return false;
  return true;
}

typedef struct gateways {
  const arx_ports *ports;
  bool through[ARX_MAX_PORTS], elsewhere;
} gateways;

static void note_gateway(void *context, const setup_entry *entry) {
  gateways *g = context;
  bool roce = false;
  if (!entry->route || entry->range.prefix) return;
  for (size_t i = 0; i < g->ports->count; i++)
    if (g->ports->ports[i].ifindex == entry->index) roce = g->through[i] = true;
  g->elsewhere |= !roce;
}

static bool add_address(setup_port *port, uint32_t address) {
  for (int i = 0; i < SETUP_MAX_ADDRESSES; i++)
    if (!port->addresses[i]) return (port->addresses[i] = address);
  return false;
}

/* Marks the subnets of the pool that an address or a route rules out. */
static void note_entry(void *context, const setup_entry *entry) {
  setup_box *box = context;
  setup_record *record = &box->record;
  setup_port *port = NULL;
  for (unsigned i = 0; i < record->port_count; i++)
    if (box->found[i].index == entry->index) port = &record->ports[i];
  if (entry->route && entry->range.prefix < SHORTEST_PREFIX) return;
  if (entry->route && port && (entry->implied || entry->metric == ARX_RING_ROUTE_METRIC)) return;
  const bool like_a_plan = !entry->route && port && entry->range.prefix == SETUP_PREFIX;
  uint32_t subnet;
  for (int slot = 0; (subnet = setup_subnet(record->pool, slot)); slot++)
    if (setup_overlap(entry->range, (setup_range){subnet, SETUP_PREFIX}) &&
        !(like_a_plan && add_address(port, entry->range.address)))
      record->used[slot / 8] |= 1 << slot % 8;
}

static const char *why_not(const arx_port *port, const setup_link *link, bool is_lan, setup_mode mode) {
  if (!port->selected) return "NCCL_IB_HCA or ARX_RING_*_HCAS does not select it";
  if (link->stacked) return "it is a bond or a VLAN, or part of a bond or a bridge";
  if (!is_plain(port->netdev)) return "its name has other characters than letters, digits and -_.; rename it";
  if (is_lan)
    return "the box's only way to a gateway is through RoCE ports; set NCCL_IB_HCA to take it anyway";
  if (!link->up && mode != SETUP_APPLY)
    return "it is down, which hides its cable; set it up with `ip link`, as --apply does";
  return NULL;
}

/* Soft-RoCE can add a second device to an interface. */
static bool is_taken(const setup_box *box, unsigned index) {
  for (unsigned i = 0; i < box->record.port_count; i++)
    if (box->found[i].index == index) return true;
  return false;
}

static arx_status take_ports(setup_box *box, const arx_ports *ports, arx_error *error) {
  setup_record *record = &box->record;
  char chosen[ARX_SETTING_BYTES];
  arx_setting_text(ARX_SET_NCCL_IB_HCA, chosen);
  gateways g = {ports};
  if (!setup_each_entry(note_gateway, &g))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot list the routes: %m");
  record->id = UINT64_MAX;
  for (size_t i = 0; i < ports->count; i++) {
    const arx_port *port = &ports->ports[i];
    setup_link link;
    if (!port->ifindex) {
      arx_say(0, "leaving out %s: it has no Ethernet interface here", port->device);
      continue;
    }
    if (is_taken(box, port->ifindex)) continue;
    if (!setup_read_link(port->ifindex, &link))
      return arx_fail(error, ARX_ERROR_SYSTEM, "cannot read the state of %s: %m", port->netdev);
    if (!link.stacked && link.mac < record->id) record->id = link.mac;
    setup_port taken = {.root = port->root, .carrier = link.carrier};
    memcpy(taken.name, port->netdev, sizeof taken.name);
    setup_clean(taken.name, sizeof taken.name);
    const char *why = why_not(port, &link, g.through[i] && !g.elsewhere && !chosen[0], record->mode);
    if (why) {
      arx_say(0, "leaving out %s: %s", taken.name, why);
      continue;
    }
    if (record->port_count == SETUP_MAX_PORTS)
      return arx_fail(error, ARX_ERROR_USAGE, "this box has over %d RoCE ports; choose some with NCCL_IB_HCA",
                      SETUP_MAX_PORTS);
    box->found[record->port_count] = link;
    record->ports[record->port_count++] = taken;
  }
  return ARX_OK;
}

arx_status setup_examine(setup_box *box, arx_error *error) {
  setup_record *record = &box->record;
  arx_shorten(record->name, sizeof record->name, arx_box_name());
  setup_clean(record->name, sizeof record->name);

  arx_ports ports;
  if (arx_ports_scan(ARX_LINK_RDMA, &ports, error)) return error->status;
  if (!ports.count) return arx_fail(error, ARX_ERROR_SYSTEM, "this box has no RoCE port: %s", ports.why_tcp);
  if (ports.partial)
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot list all ports, for lack of memory or of descriptors");
  if (take_ports(box, &ports, error)) return error->status;
  if (!record->port_count) return arx_fail(error, ARX_ERROR_SYSTEM, "no RoCE port is left to set up");
  for (unsigned i = 0; i < record->port_count; i++) record->ports[i].segment = record->id << 8 | i;
  return setup_each_entry(note_entry, box)
             ? ARX_OK
             : arx_fail(error, ARX_ERROR_SYSTEM, "cannot list the addresses: %m");
}

arx_status setup_set_ports(const setup_box *box, bool up, unsigned except, arx_error *error) {
  arx_status status = ARX_OK;
  for (unsigned i = 0; i < box->record.port_count; i++)
    if (!box->found[i].up && !(except >> i & 1) && !setup_set_link(box->found[i].index, up))
      status = arx_fail(error, ARX_ERROR_SYSTEM, "cannot set %s %s: %m", box->record.ports[i].name,
                        up ? "up" : "down");
  return status;
}
