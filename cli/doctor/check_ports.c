/* Findings about this box's RDMA ports: those with no lane, and those that ARP can mix up. */
#include <stdlib.h>

#include "cli/doctor/findings.h"

static void check_idle_port(doctor_report *report, size_t index) {
  const arx_port *port = &report->ports.ports[index];
  const arx_address_text address = arx_address_show(&port->addresses[0]);
  const doctor_box *far = doctor_lacks_a_partner(&report->cabling, &report->ports, report->adapters, index);
  doctor_finding *f;
  if (port->up && far) {
    f = doctor_find(report, DOCTOR_NOTE, "no-partner",
                    "%s has no lane, since its cable leads to %s, which has RDMA on one PCIe root only",
                    port->device, far->name);
    DOCTOR_FIX(f, "nothing, unless %s is a Spark: then half of its adapter is missing, so cut its power",
               far->name);
  } else if (port->up && report->cabling.box_count > 1) {
    f = doctor_find(report, DOCTOR_DEGRADED, "silent-port", "%s (%s) has a cable, but no lane", port->device,
                    address.text);
    DOCTOR_FIX(f,
               "at the far end, run the doctor, give the interface an address in this subnet, and let the "
               "settings select it and the firewall pass it; if the cable leads elsewhere, leave %s out of "
               "NCCL_IB_HCA",
               port->device);
  } else if (!port->up && port->address_count && !arx_address_is_link_local(&port->addresses[0])) {
    f = doctor_find(report, report->shape.kind == DOCTOR_CHAIN ? DOCTOR_DEGRADED : DOCTOR_NOTE, "cable-out",
                    "%s has the address %s, but is down", port->device, address.text);
    DOCTOR_FIX(f, "plug its cable in, or leave it out of NCCL_IB_HCA if it is spare");
  } else if (!port->up && report->shape.kind == DOCTOR_CHAIN) {
    f = doctor_find(report, DOCTOR_NOTE, "cable-out", "%s is down, and the boxes form a chain", port->device);
    DOCTOR_FIX(f, "for a ring, which outlasts a pulled cable, plug one in here and run `arx setup` again");
  }
}

/* A cable may lead elsewhere, so this is a fault only where something is missing. */
static doctor_finding *blame_the_list(doctor_report *report, const arx_ports *ports) {
  bool missed = !report->ports.rdma || doctor_misses_boxes(report), sides = false;
  for (size_t i = 0; i < ports->count; i++) sides |= ports->ports[i].faces;
  const char *name = "NCCL_IB_HCA";
  if (sides) name = getenv("ARX_RING_PREV_HCAS") ? "ARX_RING_PREV_HCAS" : "ARX_RING_NEXT_HCAS";
  doctor_finding *f = doctor_find(report, missed ? DOCTOR_DEGRADED : DOCTOR_NOTE, "left-out", "%s (%s) %s",
                                  sides ? "ARX_RING_*_HCAS" : name, doctor_origin_of(&report->settings, name),
                                  "leaves out devices that have a cable:");
  DOCTOR_FIX(f, "unless those cables lead elsewhere, unset %s on every box: arx finds the devices by itself",
             sides ? "ARX_RING_PREV_HCAS and ARX_RING_NEXT_HCAS" : name);
  return f;
}

/* The devices are selected again, since a list that leaves no usable one has sent arx to TCP. */
static void check_left_out(doctor_report *report) {
  arx_ports ports = report->devices;
  arx_port_settings settings;
  arx_error reported_by_the_fabric;
  if (arx_port_settings_read(&settings, &reported_by_the_fabric) || settings.rdma_disabled ||
      arx_ports_select(&settings, &ports, &reported_by_the_fabric))
    return;
  doctor_finding *f = NULL;
  for (const arx_port *port = ports.ports; port < ports.ports + ports.count; port++) {
    if (!port->up || port->selected) continue;
    if (f)
      DOCTOR_ALSO(f, ",");
    else
      f = blame_the_list(report, &ports);
    DOCTOR_ALSO(f, " %s", port->device);
  }
}

static const arx_address *common_subnet(const arx_port *a, const arx_port *b) {
  for (const arx_address *own = a->addresses; own < a->addresses + a->address_count; own++)
    for (size_t i = 0; i < b->address_count; i++)
      if (arx_address_family(own) == AF_INET && arx_address_same_subnet(own, &b->addresses[i])) return own;
  return NULL;
}

/* arp_ignore stops an interface from answering for another's address, and arp_announce from asking in its
 * name. A neighbour learns from both. */
static bool keeps_to_itself(const doctor_adapter *adapter) {
  return adapter->arp_ignore < 0 ||
         ((adapter->arp_ignore == 1 || adapter->arp_ignore == 2) && adapter->arp_announce == 2);
}

static bool check_arp(doctor_report *report, size_t a, size_t b) {
  const arx_port *ports = report->devices.ports;
  const doctor_adapter *adapters = report->adapters;
  const arx_address *address = common_subnet(&ports[a], &ports[b]);
  bool own_cables = report->shape.kind == DOCTOR_RING || report->shape.kind == DOCTOR_CHAIN;
  if (!address || !ports[a].up || !ports[b].up || !(ports[a].selected || ports[b].selected) ||
      (own_cables && !doctor_are_twins(&report->devices, adapters, a, b)))
    return false;
  size_t lax = keeps_to_itself(&adapters[a]) ? b : a;
  if (keeps_to_itself(&adapters[lax])) return false;
  doctor_finding *f = doctor_find(
      report, DOCTOR_DEGRADED, "arp",
      "%s and %s share the subnet of %s, and %s has arp_ignore=%d and arp_announce=%d, so ARP can "
      "send one's traffic to the other, and a lane comes and goes",
      ports[a].netdev, ports[b].netdev, arx_address_show(address).text, ports[lax].netdev,
      adapters[lax].arp_ignore, adapters[lax].arp_announce);
  DOCTOR_FIX(f,
             "on every box, run `sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2` "
             "and then `ip neigh flush all`; keep the two settings in /etc/sysctl.d");
  return true;
}

void doctor_check_ports(doctor_report *report) {
  const arx_ports *ports = &report->ports;
  check_left_out(report);
  if (!ports->rdma) return;
  for (size_t i = 0; i < ports->count; i++)
    if (ports->ports[i].selected && !doctor_has_lane(&report->cabling, &ports->ports[i]))
      check_idle_port(report, i);
  for (size_t a = 0; a < ports->count; a++)
    for (size_t b = a + 1; b < ports->count; b++)
      if (check_arp(report, a, b)) return; /* one fix serves all */
}
