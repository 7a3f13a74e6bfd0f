/* Applies the settings to the ports that inventory.c lists. */
#include "topology/ports.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "topology/events.def"
#include "topology/name_list.h"

bool arx_interface_is_virtual(const char *name) {
  static const char *const prefixes[] = {"docker", "podman", "veth",    "virbr", "lxcbr",
                                         "lxdbr",  "cni",    "flannel", "cali",  "kube-"};
  enum { DOCKER_ID_DIGITS = 12 }; /* match only Docker's br-<id>: br-lan may well be the LAN */
  for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
    if (!strncmp(name, prefixes[i], strlen(prefixes[i]))) return true;
  return !strncmp(name, "br-", 3) && strspn(name + 3, "0123456789abcdef") == DOCKER_ID_DIGITS;
}

void arx_ports_describe(const arx_ports *ports, char *text, size_t capacity) {
  if (!ports->count) arx_append(text, capacity, "none");
  for (size_t i = 0; i < ports->count; i++) {
    const arx_port *port = &ports->ports[i];
    arx_address_text address = arx_address_show(&port->addresses[0]);
    const char *state = port->up ? address.text : "down";
    if (!port->address_count) state = "no RoCE v2 address";
    arx_append(text, capacity, "%s%s (%s)", i ? ", " : "", port->device, state);
  }
}

static arx_status refuse(arx_setting id, const char *text, const char *missing, const arx_ports *ports,
                         arx_error *error) {
  const char *kind = ports->rdma ? "RDMA device" : "interface";
  arx_fail(error, ARX_ERROR_USAGE, "%s=%.200s ", arx_setting_describe(id)->name, text);
  if (missing)
    arx_append(error->text, sizeof error->text, "names %s, which is not an %s here", missing, kind);
  else
    arx_append(error->text, sizeof error->text, "selects no %s", kind);
  arx_append(error->text, sizeof error->text, "; correct it or unset it. Present: ");
  arx_ports_describe(ports, error->text, sizeof error->text);
  return error->status;
}

static int verbs_port(const arx_port *port) { return port->rdma ? port->number : ARX_ANY_PORT; }

static bool is_present(const arx_name_list *list, size_t entry, const arx_ports *ports) {
  for (size_t i = 0; i < ports->count; i++)
    if (arx_name_list_entry_matches(list, entry, ports->ports[i].device, verbs_port(&ports->ports[i])))
      return true;
  return false;
}

/* Selects the ports that ARX_RING_PREV_HCAS or ARX_RING_NEXT_HCAS names, and marks them as facing `side`.
 * These variables say where each cable is, so a name that does not exist is an error. The others are
 * selected even then, for a running job that has lost a device. */
static arx_status mark_side(arx_setting id, const char *text, uint8_t side, arx_ports *ports, bool *is_set,
                            arx_error *error) {
  arx_name_list list;
  if (!arx_name_list_parse(text, &list))
    return arx_fail(error, ARX_ERROR_USAGE, "%s has too many names; give at most %d",
                    arx_setting_describe(id)->name, ARX_LIST_NAMES);
  list.exact = true;
  for (size_t i = 0; list.count && i < ports->count; i++) {
    arx_port *port = &ports->ports[i];
    if (arx_name_list_selects(&list, port->device, verbs_port(port)))
      port->faces |= side, port->selected = true;
  }
  *is_set |= list.count > 0;
  for (size_t entry = 0; entry < list.count; entry++)
    if (!is_present(&list, entry, ports)) return refuse(id, text, list.entries[entry].name, ports, error);
  return ARX_OK;
}

static bool select_by(const char *text, arx_ports *ports) {
  arx_name_list list;
  bool any = false;
  arx_name_list_parse(text, &list);
  for (size_t i = 0; i < ports->count; i++) {
    arx_port *port = &ports->ports[i];
    port->selected = arx_name_list_selects(&list, port->device, verbs_port(port));
    any |= port->selected;
  }
  return any;
}

const arx_address *arx_port_address(const arx_port *port, int family) {
  for (size_t i = 0; i < port->address_count; i++)
    if (arx_address_family(&port->addresses[i]) == family) return &port->addresses[i];
  return NULL;
}

bool arx_ports_any_usable(const arx_ports *ports) {
  for (size_t i = 0; i < ports->count; i++)
    if (arx_port_usable(&ports->ports[i])) return true;
  return false;
}

bool arx_ports_all_quiet(const arx_ports *ports) {
  for (size_t i = 0; i < ports->count; i++)
    if (arx_port_usable(&ports->ports[i]) && !ports->ports[i].quiet) return false;
  return arx_ports_any_usable(ports);
}

arx_status arx_ports_select(const arx_port_settings *settings, arx_ports *ports, arx_error *error) {
  bool sides_named = false;
  if (ports->rdma) {
    arx_status next =
        mark_side(ARX_SET_RING_NEXT_HCAS, settings->next, ARX_FACES_NEXT, ports, &sides_named, error);
    if (mark_side(ARX_SET_RING_PREV_HCAS, settings->prev, ARX_FACES_PREV, ports, &sides_named, error) || next)
      return error->status;
  }
  if (sides_named) return ARX_OK;

  arx_setting id = ports->rdma ? ARX_SET_NCCL_IB_HCA : ARX_SET_NCCL_SOCKET_IFNAME;
  const char *text = ports->rdma ? settings->devices : settings->interfaces;
  arx_name_list list;
  arx_name_list_parse(text, &list); /* like NCCL, use the start of a list that is too long */
  if (ports->rdma || list.count)
    return select_by(text, ports) ? ARX_OK : refuse(id, text, NULL, ports, error);
  select_by("^lo", ports);
  for (size_t i = 0; i < ports->count; i++)
    ports->ports[i].selected &= !arx_interface_is_virtual(ports->ports[i].device);
  if (!arx_ports_any_usable(ports)) select_by("^lo", ports);
  if (!arx_ports_any_usable(ports)) select_by("=lo", ports);
  return ARX_OK;
}

/* ---- Choosing addresses ---- */

static int family_in(arx_setting id) {
  char text[ARX_SETTING_BYTES];
  arx_setting_text(id, text);
  return !strcmp(text, "AF_INET") ? AF_INET : !strcmp(text, "AF_INET6") ? AF_INET6 : AF_UNSPEC;
}

static bool read_range(int family, arx_address *range) {
  char text[ARX_SETTING_BYTES], *end;
  arx_setting_text(ARX_SET_NCCL_IB_ADDR_RANGE, text);
  char *slash = strchr(text, '/');
  if (!slash) return false;
  *slash = '\0';
  arx_endpoint at = {.any.sa_family = (sa_family_t)family};
  long bits = strtol(slash + 1, &end, 10), max_bits = family == AF_INET ? 32 : 128;
  if (end == slash + 1 || bits < 0 || bits > max_bits ||
      inet_pton(family, text, family == AF_INET ? (void *)&at.v4.sin_addr : &at.v6.sin6_addr) != 1)
    return false;
  arx_address_from(&at.any, NULL, range);
  range->prefix -= (uint16_t)(max_bits - bits);
  return true;
}

/* As in NCCL, NCCL_IB_ADDR_RANGE is an IPv4 range unless NCCL_IB_ADDR_FAMILY says otherwise. */
static arx_address_filter read_rdma_filter(void) {
  arx_address_filter filter = {family_in(ARX_SET_NCCL_IB_ADDR_FAMILY)};
  filter.has_range = read_range(filter.family ? filter.family : AF_INET, &filter.range);
  return filter;
}

static bool matches_filter(const arx_address_filter *filter, arx_address address) {
  address.prefix = 0; /* only the range's prefix length counts */
  return (!filter->family || arx_address_family(&address) == filter->family) &&
         (!filter->has_range || arx_address_same_subnet(&address, &filter->range));
}

static bool has_match(const arx_address_filter *filter, const arx_port *port) {
  for (size_t i = 0; i < port->address_count; i++)
    if (matches_filter(filter, port->addresses[i])) return true;
  return false;
}

/* Whether a usable port with a matching address can stand in for `port`. For RDMA the substitute must be on
 * the same verbs port, as a VLAN is; for TCP any interface will do. */
static bool has_substitute(const arx_address_filter *filter, const arx_ports *ports, const arx_port *port) {
  for (const arx_port *other = ports->ports; other < ports->ports + ports->count; other++)
    if (arx_port_usable(other) && has_match(filter, other) &&
        (!ports->rdma || (!strcmp(other->device, port->device) && other->number == port->number)))
      return true;
  return false;
}

/* Drops the addresses that do not match the filter. A port with no matching address is deselected if another
 * port can stand in for it, and otherwise keeps all of its addresses. */
static void choose_addresses(const arx_address_filter *filter, arx_ports *ports) {
  for (arx_port *port = ports->ports; port < ports->ports + ports->count; port++) {
    if (has_match(filter, port)) {
      uint32_t kept = 0;
      for (size_t i = 0; i < port->address_count; i++)
        if (matches_filter(filter, port->addresses[i])) port->addresses[kept++] = port->addresses[i];
      memset(port->addresses + kept, 0, (ARX_PORT_ADDRESSES - kept) * sizeof *port->addresses);
      port->address_count = kept;
    } else if (port->address_count && has_substitute(filter, ports, port)) {
      port->selected = false;
    }
  }
}

static void warn_if_invalid(arx_setting id, bool is_valid, const char *allowed) {
  char text[ARX_SETTING_BYTES];
  if (arx_setting_text(id, text) && !is_valid)
    arx_emit(ARX_EVENT(NCCL_SETTING_REFUSED, .name = arx_setting_describe(id)->name, .text = text,
                       .instead = allowed));
}

static void warn_of_addresses(const arx_port_settings *settings, const arx_ports *ports) {
  static const char families[] = "give AF_INET or AF_INET6";
  const arx_address_filter typed = read_rdma_filter(),
                           *filter = ports->rdma ? &settings->for_rdma : &settings->for_tcp;
  warn_if_invalid(ARX_SET_NCCL_SOCKET_FAMILY, settings->for_tcp.family, families);
  warn_if_invalid(ARX_SET_NCCL_IB_ADDR_FAMILY, typed.family, families);
  warn_if_invalid(ARX_SET_NCCL_IB_ADDR_RANGE, typed.has_range,
                  "give a range such as 10.0.0.0/8, or one of IPv6 with NCCL_IB_ADDR_FAMILY=AF_INET6");
  arx_setting id = !ports->rdma        ? ARX_SET_NCCL_SOCKET_FAMILY
                   : filter->has_range ? ARX_SET_NCCL_IB_ADDR_RANGE
                                       : ARX_SET_NCCL_IB_ADDR_FAMILY;
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++)
    if (arx_port_usable(port) && port->address_count && !has_match(filter, port))
      arx_emit(ARX_EVENT(NO_SUCH_ADDRESS, .settings = arx_setting_describe(id)->name, .device = port->device,
                         .address = arx_address_show(&port->addresses[0]).text));
  if (ports->lan.ifindex && !matches_filter(&settings->for_tcp, ports->lan.addresses[0]))
    arx_emit(ARX_EVENT(NO_SUCH_ADDRESS, .settings = "NCCL_SOCKET_FAMILY", .device = ports->lan.device,
                       .address = arx_address_show(&ports->lan.addresses[0]).text));
}

/* ---- The steps together ---- */

static void warn_if_too_long(arx_setting id, const char *text) {
  arx_name_list list;
  if (!arx_name_list_parse(text, &list))
    arx_emit(ARX_EVENT(NCCL_VALUE_CUT, .name = arx_setting_describe(id)->name, .kept = ARX_LIST_NAMES,
                       .units = "names"));
}

void arx_ports_warn(const arx_port_settings *settings, const arx_ports *ports) {
  warn_of_addresses(settings, ports);
  warn_if_too_long(ARX_SET_NCCL_IB_HCA, settings->devices);
  warn_if_too_long(ARX_SET_NCCL_SOCKET_IFNAME, settings->interfaces);
  unsigned sides = 0;
  const arx_port *left_out = NULL;
  for (size_t i = 0; i < ports->count; i++) {
    sides |= ports->ports[i].faces;
    if (ports->ports[i].up && !ports->ports[i].selected) left_out = &ports->ports[i];
  }
  if (left_out && (sides == ARX_FACES_PREV || sides == ARX_FACES_NEXT))
    arx_emit(ARX_EVENT(ONE_SIDE_NAMED, .side = sides == ARX_FACES_PREV ? "PREV" : "NEXT",
                       .device = left_out->device));
  arx_name_list list;
  if (sides || !ports->rdma || !arx_name_list_parse(settings->devices, &list) || list.excludes) return;
  char present[ARX_ERROR_BYTES] = "";
  arx_ports_describe(ports, present, sizeof present);
  for (size_t entry = 0; entry < list.count; entry++)
    if (!is_present(&list, entry, ports))
      arx_emit(ARX_EVENT(DEVICE_MISSING, .list = settings->devices, .device = list.entries[entry].name,
                         .present = present));
}

arx_status arx_port_settings_read(arx_port_settings *settings, arx_error *error) {
  arx_setting_text(ARX_SET_RING_PREV_HCAS, settings->prev);
  arx_setting_text(ARX_SET_RING_NEXT_HCAS, settings->next);
  arx_setting_text(ARX_SET_NCCL_IB_HCA, settings->devices);
  arx_setting_text(ARX_SET_NCCL_SOCKET_IFNAME, settings->interfaces);
  long gid_index;
  if (arx_setting_number(ARX_SET_NCCL_IB_GID_INDEX, &gid_index, error)) return error->status;
  /* As in NCCL, setting NCCL_IB_GID_INDEX turns off NCCL_IB_ADDR_FAMILY and NCCL_IB_ADDR_RANGE. */
  settings->for_rdma = gid_index < 0 ? read_rdma_filter() : (arx_address_filter){0};
  settings->for_tcp = (arx_address_filter){family_in(ARX_SET_NCCL_SOCKET_FAMILY)};
  return arx_setting_number(ARX_SET_NCCL_IB_DISABLE, &settings->rdma_disabled, error);
}

/* Sets ports->lan, if still unset, to the first routable interface that is not a selected RDMA port's. */
static void take_lan(const arx_ports *interfaces, arx_ports *ports) {
  for (size_t i = 0; i < interfaces->count && !ports->lan.ifindex; i++) {
    const arx_port *interface = &interfaces->ports[i];
    bool suits = arx_port_usable(interface) && strcmp(interface->netdev, "lo") != 0 &&
                 !arx_address_is_link_local(&interface->addresses[0]);
    for (size_t j = 0; j < ports->count; j++)
      suits &= !ports->ports[j].selected || ports->ports[j].ifindex != interface->ifindex;
    if (suits) ports->lan = *interface;
  }
}

static void find_lan(const arx_port_settings *settings, arx_ports *ports) {
  arx_ports interfaces = {0};
  arx_error nccl_reports_it;
  arx_ports_list_interfaces(&interfaces);
  ports->partial |= interfaces.partial;
  if (arx_ports_select(settings, &interfaces, &nccl_reports_it)) return;
  arx_ports filtered = interfaces;
  choose_addresses(&settings->for_tcp, &filtered);
  take_lan(&filtered, ports);
  take_lan(&interfaces, ports); /* only takes effect if no interface in NCCL_SOCKET_FAMILY suited */
  if (ports->lan.ifindex) ports->lan.megabits = arx_interface_megabits(ports->lan.netdev);
}

static bool has_adapter(const arx_ports *rdma) { return rdma->count || arx_box_has_rdma_adapter(); }

static bool is_cable(const arx_ports *rdma, const arx_port *interface) {
  for (size_t i = 0; i < rdma->count; i++)
    if (rdma->ports[i].ifindex == interface->ifindex) return true;
  return arx_interface_has_rdma(interface->netdev);
}

static arx_status scan_tcp(const arx_port_settings *settings, arx_ports *ports, arx_error *error) {
  arx_ports_list_interfaces(ports);
  if (arx_ports_select(settings, ports, error)) return error->status;
  choose_addresses(&settings->for_tcp, ports);
  return ARX_OK;
}

arx_status arx_ports_scan_with(const arx_port_settings *settings, arx_link_choice choice, arx_ports *ports,
                               arx_error *error) {
  memset(ports, 0, sizeof *ports);
  if (choice != ARX_LINK_RDMA && settings->rdma_disabled) {
    snprintf(ports->why_tcp, sizeof ports->why_tcp, "NCCL_IB_DISABLE=1 is set (unset it to use RDMA)");
    return scan_tcp(settings, ports, error);
  }
  arx_ports_list_rdma(ports);
  arx_status status = ports->count ? arx_ports_select(settings, ports, error) : ARX_OK;
  choose_addresses(&settings->for_rdma, ports);
  if (choice == ARX_LINK_RDMA || (choice == ARX_LINK_BEST && (status || arx_ports_any_usable(ports)))) {
    find_lan(settings, ports);
    return status;
  }
  if (ports->count) {
    snprintf(ports->why_tcp, sizeof ports->why_tcp, "no selected RDMA device has a cable and an address: ");
    arx_ports_describe(ports, ports->why_tcp, sizeof ports->why_tcp);
  }
  const arx_ports rdma = *ports;
  const bool is_meant_for_rdma = has_adapter(&rdma);
  status = scan_tcp(settings, ports, error);
  for (arx_port *port = ports->ports; port < ports->ports + ports->count; port++) {
    if (choice == ARX_LINK_LAN)
      port->selected &= !is_cable(&rdma, port);
    else
      port->quiet = is_meant_for_rdma && !is_cable(&rdma, port);
  }
  return status;
}

arx_status arx_ports_scan(arx_link_choice choice, arx_ports *ports, arx_error *error) {
  arx_port_settings settings;
  ports->count = 0;
  if (arx_port_settings_read(&settings, error)) return error->status;
  return arx_ports_scan_with(&settings, choice, ports, error);
}

bool arx_ports_await_roce(char why[ARX_ERROR_BYTES]) {
  arx_port_settings settings;
  arx_ports ports;
  arx_error reported_by_the_fabric;
  if (arx_port_settings_read(&settings, &reported_by_the_fabric) || settings.rdma_disabled ||
      arx_ports_scan_with(&settings, ARX_LINK_RDMA, &ports, &reported_by_the_fabric) ||
      arx_ports_any_usable(&ports))
    return false;
  snprintf(why, ARX_ERROR_BYTES, "%s",
           ports.count ? "no RoCE port has a carrier and an address: " : ports.why_tcp);
  if (ports.count) arx_ports_describe(&ports, why, ARX_ERROR_BYTES / 2);
  arx_append(why, ARX_ERROR_BYTES, ". To use TCP over the LAN instead, set NCCL_IB_DISABLE=1 on every box");
  return has_adapter(&ports);
}
