/* Findings about this box's RDMA ports: those with no lane, and those that ARP can mix up. */
#include <stdlib.h>

#include "cli/doctor/doctor.h"

static int read_sysctl(const char *interface, const char *name) {
  return (int)doctor_read_number(arx_format("/proc/sys/net/ipv4/conf/%s", interface).text, name);
}

/* Whether an interface has the two ARP sysctls that `arx setup` sets on each interface that it configures.
 * They are the best sign that `arx setup` ran: a container cannot see that command's files, and the addresses
 * vanish when the carrier is lost. */
static bool has_arp_of_arx_setup(const char *interface) {
  return read_sysctl(interface, "arp_ignore") == 1 && read_sysctl(interface, "arp_announce") == 2;
}

/* A ring that has lost a cable is a chain. If this box is at one end, names the box at the other end. */
static void add_far_box(const doctor_facts *facts, arx_findings *found) {
  const int first = facts->shape.order[0], last = facts->shape.order[facts->cabling.box_count - 1];
  if (facts->shape.kind == ARX_SHAPE_CHAIN && (first == THIS_BOX || last == THIS_BOX))
    arx_explain(found, "; in a ring, its cable leads to %s",
                facts->cabling.boxes[first == THIS_BOX ? last : first].name);
}

static void check_idle_port(const doctor_facts *facts, arx_findings *found, size_t index) {
  const arx_port *port = &facts->ports.ports[index];
  const arx_address_text address = arx_address_show(&port->addresses[0]);
  const arx_box *far = doctor_single_root_neighbour(facts, index);
  const char *failure = json_string_value(json_object_get(facts->dial_failures, port->device));
  if (port->up && far) {
    arx_find(found, ARX_NOTE, "no-partner",
             "%s has no lane, since its cable leads to %s, which has RDMA on one PCIe root only",
             port->device, far->name);
    arx_fix(found, "nothing, unless %s is a Spark: then half of its adapter is missing, so power-cycle it",
            far->name);
  } else if (port->up && (facts->cabling.box_count > 1 || (failure && doctor_boxes_are_missing(facts)))) {
    arx_find(found, ARX_DEGRADED, "silent-port", "%s (%s) has a cable, but no lane", port->device,
             address.text);
    if (failure) arx_explain(found, ". %s", failure);
    arx_fix(found,
            "at the far end, run the doctor, give the interface an address in this subnet, and let the "
            "settings select it and the firewall pass it; if the cable leads elsewhere, leave %s out of "
            "NCCL_IB_HCA",
            port->device);
  } else if (!port->up && has_arp_of_arx_setup(port->netdev) && !has_arp_of_arx_setup("default")) {
    /* If conf/default had the sysctls too, every interface would inherit them, and they would prove
     * nothing. */
    arx_find(found, ARX_DEGRADED, "cable-out", "%s (%s) had a cable when `arx setup` ran, but is down",
             port->device, port->netdev);
    add_far_box(facts, found);
    arx_fix(found,
            "reseat the cable; if the port stays down, as it can after the far box reboots, reboot both. "
            "If it is spare now, leave it out of NCCL_IB_HCA");
  } else if (!port->up && port->address_count && !arx_address_is_link_local(&port->addresses[0])) {
    arx_find(found, facts->shape.kind == ARX_SHAPE_CHAIN ? ARX_DEGRADED : ARX_NOTE, "cable-out",
             "%s has the address %s, but is down", port->device, address.text);
    arx_fix(found, "plug its cable in, or leave it out of NCCL_IB_HCA if it is spare");
  } else if (!port->up && facts->shape.kind == ARX_SHAPE_CHAIN) {
    arx_find(found, ARX_NOTE, "cable-out", "%s is down, and the boxes form a chain", port->device);
    arx_fix(found,
            "a ring survives a pulled cable: to make one, plug a cable in here and run `arx setup` again");
  }
}

/* Reports cabled devices that the settings exclude. It applies the device lists itself, since facts->ports
 * holds TCP interfaces if the lists leave no usable device. */
static void check_left_out(const doctor_facts *facts, arx_findings *found) {
  arx_ports ports = facts->rdma_ports;
  arx_port_settings settings;
  arx_error ignored;
  if (arx_port_settings_read(&settings, &ignored) || settings.rdma_disabled ||
      arx_ports_select(&settings, &ports, &ignored))
    return;
  char devices[ARX_ERROR_BYTES] = "";
  bool by_ring_lists = false;
  for (const arx_port *port = ports.ports; port < ports.ports + ports.count; port++) {
    by_ring_lists |= port->faces; /* nonzero if ARX_RING_*_HCAS names the port */
    if (port->up && !port->selected) ARX_APPEND(devices, "%s%s", *devices ? ", " : "", port->device);
  }
  if (!*devices) return;
  const char *name = "NCCL_IB_HCA";
  if (by_ring_lists) name = getenv("ARX_RING_PREV_HCAS") ? "ARX_RING_PREV_HCAS" : "ARX_RING_NEXT_HCAS";
  /* Those cables may lead to other machines, so this is a fault only if RDMA or a box is missing. */
  arx_find(found, !facts->ports.rdma || doctor_boxes_are_missing(facts) ? ARX_DEGRADED : ARX_NOTE, "left-out",
           "%s (%s) leaves out devices that have a cable: %s", by_ring_lists ? "ARX_RING_*_HCAS" : name,
           doctor_source_of(facts, name), devices);
  arx_fix(found, "unless those cables lead elsewhere, unset %s on every box: arx finds the devices by itself",
          by_ring_lists ? "ARX_RING_PREV_HCAS and ARX_RING_NEXT_HCAS" : name);
}

static const arx_address *common_subnet(const arx_port *a, const arx_port *b) {
  for (const arx_address *own = a->addresses; own < a->addresses + a->address_count; own++)
    for (size_t i = 0; i < b->address_count; i++)
      if (arx_address_family(own) == AF_INET && arx_address_same_subnet(own, &b->addresses[i])) return own;
  return NULL;
}

/* An ARP sysctl as the kernel applies it: the larger of the interface's value and conf/all's. -1 if
 * unknown. */
static int arp_setting(const arx_port *port, const char *name) {
  const int own = read_sysctl(port->netdev, name), all = read_sysctl("all", name);
  return own > all ? own : all;
}

/* Whether ARP keeps this interface apart from the others. arp_ignore stops it from answering for another
 * interface's address, and arp_announce from using that address in its requests. Both are needed, since a
 * neighbour learns from answers and from requests. */
static bool has_strict_arp(const arx_port *port) {
  const int ignore = arp_setting(port, "arp_ignore");
  return ignore < 0 || ((ignore == 1 || ignore == 2) && arp_setting(port, "arp_announce") == 2);
}

/* If ports `a` and `b` share a subnet and an Ethernet segment, both need strict ARP. Adds a finding, and
 * returns true, if either lacks it. In a ring or a chain, only twins (doctor.h) share a segment. */
static bool check_arp(const doctor_facts *facts, arx_findings *found, size_t a, size_t b) {
  const arx_port *ports = facts->rdma_ports.ports;
  const arx_address *address = common_subnet(&ports[a], &ports[b]);
  bool own_cables = facts->shape.kind == ARX_SHAPE_RING || facts->shape.kind == ARX_SHAPE_CHAIN;
  if (!address || !ports[a].up || !ports[b].up || !(ports[a].selected || ports[b].selected) ||
      (own_cables && !doctor_are_twins(facts, a, b)))
    return false;
  const arx_port *lax = &ports[has_strict_arp(&ports[a]) ? b : a];
  if (has_strict_arp(lax)) return false;
  arx_find(found, ARX_DEGRADED, "arp",
           "%s and %s share the subnet of %s, and %s has arp_ignore=%d and arp_announce=%d, so ARP can "
           "send one's traffic to the other, and a lane comes and goes",
           ports[a].netdev, ports[b].netdev, arx_address_show(address).text, lax->netdev,
           arp_setting(lax, "arp_ignore"), arp_setting(lax, "arp_announce"));
  arx_fix(found,
          "on every box, run `sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2` "
          "and then `ip neigh flush all`; keep the two settings in /etc/sysctl.d");
  return true;
}

void doctor_check_ports(const doctor_facts *facts, arx_findings *found) {
  const arx_ports *ports = &facts->ports;
  check_left_out(facts, found);
  if (!ports->rdma) return;
  for (size_t i = 0; i < ports->count; i++)
    if (ports->ports[i].selected && !arx_port_has_lane(&facts->cabling, &ports->ports[i]))
      check_idle_port(facts, found, i);
  for (size_t a = 0; a < ports->count; a++)
    for (size_t b = a + 1; b < ports->count; b++)
      if (check_arp(facts, found, a, b)) return; /* one fix covers all pairs */
}
