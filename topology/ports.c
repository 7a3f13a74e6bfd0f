/* Applies the settings to the inventory. */
#include "topology/ports.h"

#include <stdio.h>
#include <string.h>

#include "base/event.h"
#include "topology/name_list.h"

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

static arx_status read_list(arx_setting id, const char *text, arx_name_list *list, arx_error *error) {
  if (arx_name_list_parse(text, list)) return ARX_OK;
  return arx_fail(error, ARX_ERROR_USAGE, "%s has too many names; give at most %d",
                  arx_setting_describe(id)->name, ARX_LIST_NAMES);
}

static arx_status refuse(arx_setting id, const char *text, const char *missing, const arx_ports *ports,
                         arx_error *error) {
  const char *kind = ports->rdma ? "RDMA device" : "interface";
  arx_fail(error, ARX_ERROR_USAGE, "%s=%.200s ", arx_setting_describe(id)->name, text);
  if (missing)
    arx_append(error->text, sizeof error->text, "names %s, which is no %s here", missing, kind);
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

/* These two variables say where each cable is, so every name in them must exist. */
static arx_status mark_side(arx_setting id, const char *text, uint8_t side, arx_ports *ports, bool *is_set,
                            arx_error *error) {
  arx_name_list list;
  if (read_list(id, text, &list, error)) return error->status;
  list.exact = true;
  for (size_t entry = 0; entry < list.count; entry++)
    if (!is_present(&list, entry, ports)) return refuse(id, text, list.entries[entry].name, ports, error);
  for (size_t i = 0; list.count && i < ports->count; i++) {
    arx_port *port = &ports->ports[i];
    if (arx_name_list_selects(&list, port->device, verbs_port(port)))
      port->faces |= side, port->selected = true;
  }
  *is_set |= list.count > 0;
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

arx_status arx_ports_select(const arx_port_settings *settings, arx_ports *ports, arx_error *error) {
  bool ring = false;
  if (ports->rdma &&
      (mark_side(ARX_SET_RING_PREV_HCAS, settings->prev, ARX_FACES_PREV, ports, &ring, error) ||
       mark_side(ARX_SET_RING_NEXT_HCAS, settings->next, ARX_FACES_NEXT, ports, &ring, error)))
    return error->status;
  if (ring) return ARX_OK;

  arx_setting id = ports->rdma ? ARX_SET_NCCL_IB_HCA : ARX_SET_NCCL_SOCKET_IFNAME;
  const char *text = ports->rdma ? settings->devices : settings->interfaces;
  arx_name_list list;
  if (read_list(id, text, &list, error)) return error->status;
  if (ports->rdma || list.count)
    return select_by(text, ports) ? ARX_OK : refuse(id, text, NULL, ports, error);
  select_by("^lo,docker,virbr,veth,br-", ports);
  if (!arx_ports_any_usable(ports)) select_by("^lo", ports);
  if (!arx_ports_any_usable(ports)) select_by("=lo", ports);
  return ARX_OK;
}

void arx_ports_warn(const arx_port_settings *settings, const arx_ports *ports) {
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
  return arx_setting_number(ARX_SET_NCCL_IB_DISABLE, &settings->rdma_disabled, error);
}

static void find_lan(const arx_port_settings *settings, arx_ports *ports) {
  arx_ports interfaces = {0};
  arx_error nccl_reports_it;
  arx_ports_list_interfaces(&interfaces);
  ports->partial |= interfaces.partial;
  if (arx_ports_select(settings, &interfaces, &nccl_reports_it)) return;
  for (size_t i = 0; i < interfaces.count && !ports->lan.ifindex; i++) {
    const arx_port *interface = &interfaces.ports[i];
    bool suits = arx_port_usable(interface) && strcmp(interface->netdev, "lo") != 0 &&
                 !arx_address_is_link_local(&interface->addresses[0]);
    for (size_t j = 0; j < ports->count; j++)
      suits &= !ports->ports[j].selected || ports->ports[j].ifindex != interface->ifindex;
    if (suits) ports->lan = *interface;
  }
}

arx_status arx_ports_scan_with(const arx_port_settings *settings, arx_link_choice choice, arx_ports *ports,
                               arx_error *error) {
  memset(ports, 0, sizeof *ports);
  if (choice == ARX_LINK_BEST && settings->rdma_disabled) {
    snprintf(ports->why_tcp, sizeof ports->why_tcp, "NCCL_IB_DISABLE=1 is set (unset it to use RDMA)");
  } else if (choice != ARX_LINK_TCP) {
    arx_ports_list_rdma(ports);
    if (ports->count && arx_ports_select(settings, ports, error)) return error->status;
    if (choice == ARX_LINK_RDMA || arx_ports_any_usable(ports)) {
      find_lan(settings, ports);
      return ARX_OK;
    }
    if (ports->count) {
      snprintf(ports->why_tcp, sizeof ports->why_tcp, "no selected RDMA device has a cable and an address: ");
      arx_ports_describe(ports, ports->why_tcp, sizeof ports->why_tcp);
    }
  }
  arx_ports_list_interfaces(ports);
  return arx_ports_select(settings, ports, error);
}

arx_status arx_ports_scan(arx_link_choice choice, arx_ports *ports, arx_error *error) {
  arx_port_settings settings;
  ports->count = 0;
  if (arx_port_settings_read(&settings, error)) return error->status;
  return arx_ports_scan_with(&settings, choice, ports, error);
}
