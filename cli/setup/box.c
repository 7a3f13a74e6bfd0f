#include "cli/setup/box.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <linux/if.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "cli/commands.h"
#include "topology/netlink.h"

/* A route with a prefix under this rules out no subnet: a VPN replaces the default route with such routes. */
enum { SHORTEST_PREFIX = 8 };

static void take_link(void *context, const struct nlmsghdr *message) {
  const struct ifinfomsg *head = NLMSG_DATA(message);
  const char *kind = arx_netlink_link_kind(message);
  setup_link *link = context;
  link->mtu = arx_netlink_number(message, IFLA_MTU);
  link->up = head->ifi_flags & IFF_UP;
  link->carrier = head->ifi_flags & IFF_LOWER_UP;
  /* Hardware has no link kind. A veth counts as hardware too, since Soft-RoCE uses a pair as a cable. */
  link->stacked = arx_netlink_number(message, IFLA_MASTER) || (kind && strcmp(kind, "veth"));
  arx_netlink_get(message, IFLA_ADDRESS, link->mac, sizeof link->mac);
}

bool setup_read_link(unsigned index, setup_link *link) {
  arx_netlink_request request = {.head.nlmsg_type = RTM_GETLINK, .link.ifi_index = (int)index};
  *link = (setup_link){.index = index};
  return arx_netlink_ask(&request, take_link, link);
}

bool setup_set_mtu(unsigned index, uint32_t mtu) {
  arx_netlink_request request = {.head.nlmsg_type = RTM_SETLINK, .link.ifi_index = (int)index};
  arx_netlink_add(&request, IFLA_MTU, &mtu, sizeof mtu);
  return arx_netlink_ask(&request, NULL, NULL);
}

arx_status setup_set_down_ports(const setup_box *box, bool up, arx_error *error) {
  arx_status status = ARX_OK;
  for (unsigned i = 0; i < box->record.port_count; i++) {
    arx_netlink_request request = {
        .head.nlmsg_type = RTM_SETLINK,
        .link = {.ifi_index = (int)box->found[i].index, .ifi_flags = up ? IFF_UP : 0, .ifi_change = IFF_UP}};
    if (!box->found[i].up && !arx_netlink_ask(&request, NULL, NULL))
      status = arx_fail(error, ARX_ERROR_SYSTEM, "cannot set %s %s: %m", box->record.ports[i].name,
                        up ? "up" : "down");
  }
  return status;
}

static void take_entry(void *context, const struct nlmsghdr *message) {
  const struct ifaddrmsg *address = NLMSG_DATA(message);
  const struct rtmsg *route = NLMSG_DATA(message);
  const int family = route->rtm_family; /* both headers begin with the family and the prefix */
  setup_entry entry = {.range.prefix = route->rtm_dst_len,
                       .ipv6 = family == AF_INET6,
                       .route = message->nlmsg_type == RTM_NEWROUTE};
  if ((family != AF_INET && !entry.ipv6) || (entry.route && route->rtm_flags & RTM_F_CLONED)) return;
  uint32_t host[4] = {0};
  const size_t bytes = entry.ipv6 ? sizeof host : sizeof *host;
  if (entry.route) {
    arx_netlink_get(message, RTA_DST, host, bytes);
    entry.index = arx_netlink_number(message, RTA_OIF);
    entry.metric = arx_netlink_number(message, RTA_PRIORITY);
    entry.automatic = route->rtm_protocol == RTPROT_KERNEL || route->rtm_protocol == RTPROT_RA ||
                      route->rtm_table == RT_TABLE_LOCAL;
  } else {
    if (!arx_netlink_get(message, IFA_LOCAL, host, bytes)) arx_netlink_get(message, IFA_ADDRESS, host, bytes);
    entry.index = address->ifa_index;
    entry.automatic = entry.ipv6 && !(address->ifa_flags & IFA_F_PERMANENT);
  }
  inet_ntop(family, host, entry.host.text, sizeof entry.host.text);
  if (!entry.ipv6) entry.range.address = ntohl(host[0]);
  entry.link_local = !strncmp(entry.host.text, "fe80:", 5) || !strncmp(entry.host.text, "169.254.", 8);
  setup_box *box = context;
  setup_entry *grown = reallocarray(box->entries, box->entry_count + 1, sizeof entry);
  box->out_of_memory |= !grown;
  if (!grown) return;
  box->entries = grown;
  box->entries[box->entry_count++] = entry;
}

arx_status setup_read_entries(setup_box *box, arx_error *error) {
  arx_netlink_request addresses = {{0, RTM_GETADDR, NLM_F_DUMP}}, routes = {{0, RTM_GETROUTE, NLM_F_DUMP}};
  box->entry_count = 0;
  if (!arx_netlink_ask(&addresses, take_entry, box) || !arx_netlink_ask(&routes, take_entry, box))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot list the addresses and routes: %m");
  return box->out_of_memory ? arx_fail(error, ARX_ERROR_SYSTEM, "out of memory") : ARX_OK;
}

void setup_clean(char *text, size_t capacity) {
  text[capacity - 1] = '\0';
  for (; *text; text++)
    if (*text < ' ' || *text > '~') *text = '?';
}

static int port_with_index(const setup_box *box, unsigned index) {
  for (int i = 0; i < (int)box->record.port_count; i++)
    if (box->found[i].index == index) return i;
  return SETUP_NONE;
}

/* Whether the port is the box's LAN: it has a default route, and all default routes are on RoCE ports. */
static bool serves_as_lan(const setup_box *box, const arx_ports *ports, const arx_port *port) {
  bool through_port = false;
  for (const setup_entry *e = box->entries; e < box->entries + box->entry_count; e++) {
    if (e->ipv6 || !e->route || e->range.prefix) continue;
    bool through_roce = false;
    for (size_t i = 0; i < ports->count; i++) through_roce |= ports->ports[i].ifindex == e->index;
    if (!through_roce) return false;
    through_port |= port->ifindex == e->index;
  }
  return through_port;
}

static const char *why_left_out(const setup_box *box, const arx_ports *ports, const arx_port *port,
                                const setup_link *link) {
  char chosen[ARX_SETTING_BYTES];
  arx_setting_text(ARX_SET_NCCL_IB_HCA, chosen);
  if (!port->selected) return "NCCL_IB_HCA or ARX_RING_*_HCAS does not select it";
  if (link->stacked) return "it is a bond or a VLAN, or part of a bond or a bridge";
  /* Any other character has a special meaning to netplan, sysctl or ip. */
  if (!fnmatch("*[![:alnum:]_.-]*", port->netdev, 0))
    return "its name has characters other than letters, digits, '-', '_' and '.'; rename it";
  if (!chosen[0] && serves_as_lan(box, ports, port))
    return "the box's only way to a gateway is through RoCE ports; set NCCL_IB_HCA to use it anyway";
  if (!link->up && box->record.mode != SETUP_APPLY)
    return "it is down, so its cable cannot be detected; set it up with `ip link`, as --apply does";
  return NULL;
}

static arx_status take_port(setup_box *box, const arx_ports *ports, const arx_port *port, arx_error *error) {
  setup_record *record = &box->record;
  setup_link link;
  if (!port->ifindex)
    return arx_say(ARX_OK, "leaving out %s: it has no Ethernet interface here", port->device);
  if (port_with_index(box, port->ifindex) != SETUP_NONE) return ARX_OK; /* Soft-RoCE adds a second device */
  if (!setup_read_link(port->ifindex, &link))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot read the state of %s: %m", port->netdev);
  uint64_t mac = 0;
  for (int i = 0; i < ARX_MAC_BYTES; i++) mac = mac << 8 | link.mac[i];
  if (!link.stacked && mac < record->id) record->id = mac;
  setup_port taken = {.root = port->root, .carrier = link.carrier};
  memcpy(taken.name, port->netdev, sizeof taken.name);
  setup_clean(taken.name, sizeof taken.name);
  const char *why = why_left_out(box, ports, port, &link);
  if (why) return arx_say(ARX_OK, "leaving out %s: %s", taken.name, why);
  if (record->port_count == SETUP_MAX_PORTS)
    return arx_fail(error, ARX_ERROR_USAGE, "this box has over %d RoCE ports; choose some with NCCL_IB_HCA",
                    SETUP_MAX_PORTS);
  box->found[record->port_count] = link;
  record->ports[record->port_count++] = taken;
  return ARX_OK;
}

static bool add_address(setup_port *port, uint32_t address) {
  for (int i = 0; i < SETUP_MAX_ADDRESSES; i++)
    if (!port->addresses[i]) return (port->addresses[i] = address);
  return false;
}

/* Marks the pool's subnets that an address or route overlaps as used. On a RoCE port, automatic routes and an
 * earlier plan's routes are skipped. A /24 address on such a port is listed with the port instead, if there
 * is room, so the new plan can keep it. */
static void note_entry(setup_box *box, const setup_entry *entry) {
  setup_record *record = &box->record;
  const int port = port_with_index(box, entry->index);
  const bool on_port = port != SETUP_NONE;
  if (entry->ipv6 || (entry->route && entry->range.prefix < SHORTEST_PREFIX)) return;
  if (on_port && (entry->automatic || entry->metric == ARX_RING_ROUTE_METRIC)) return;
  const bool like_a_plan = on_port && !entry->route && entry->range.prefix == SETUP_PREFIX;
  const uint32_t host_bits = 32 - (entry->range.prefix < SETUP_PREFIX ? entry->range.prefix : SETUP_PREFIX);
  uint32_t subnet;
  for (int number = 0; (subnet = setup_subnet(record->pool, number)); number++)
    if ((uint64_t)(entry->range.address ^ subnet) >> host_bits == 0 &&
        !(like_a_plan && add_address(&record->ports[port], entry->range.address)))
      record->used[number / 8] |= 1 << number % 8;
}

arx_status setup_examine(setup_box *box, arx_error *error) {
  setup_record *record = &box->record;
  arx_shorten(record->name, sizeof record->name, arx_box_name());
  setup_clean(record->name, sizeof record->name);

  long ip_port;
  if (arx_setting_number(ARX_SET_PORT, &ip_port, error)) return error->status;
  box->ip_port = (uint16_t)ip_port;

  arx_ports ports;
  if (arx_ports_scan(ARX_LINK_RDMA, &ports, error) || setup_read_entries(box, error)) return error->status;
  if (!ports.count) return arx_fail(error, ARX_ERROR_SYSTEM, "this box has no RoCE port: %s", ports.why_tcp);
  if (ports.partial)
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot list all ports, for lack of memory or of descriptors");
  record->id = UINT64_MAX;
  for (size_t i = 0; i < ports.count; i++)
    if (take_port(box, &ports, &ports.ports[i], error)) return error->status;
  if (!record->port_count) return arx_fail(error, ARX_ERROR_SYSTEM, "no RoCE port is left to set up");
  /* Each port starts with a segment id of its own. Ports that hear each other then adopt the lowest. */
  for (unsigned i = 0; i < record->port_count; i++) record->ports[i].segment = record->id << 8 | i;
  for (size_t i = 0; i < box->entry_count; i++) note_entry(box, &box->entries[i]);
  return ARX_OK;
}
