/* Asks the kernel and libibverbs which ports this box has. */
#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "topology/ports.h"
#include "topology/verbs.h"

enum { GIDS_READ = 256, TCP_MEGABITS = 10000 /* the rate assumed for TCP, and when a rate is unknown */ };

/* Marks the list as partial if a call failed for lack of descriptors or memory. */
static void note_shortage(arx_ports *ports, int number) {
  ports->partial |= number == EMFILE || number == ENFILE || number == ENOMEM || number == ENOBUFS;
}

static int preference(const arx_address *address) {
  return 2 * arx_address_is_link_local(address) + (arx_address_family(address) != AF_INET);
}

static void add_address(arx_port *port, const arx_address *address) {
  size_t at = 0;
  while (at < port->address_count && preference(&port->addresses[at]) <= preference(address)) at++;
  if (at == ARX_PORT_ADDRESSES) return;
  if (port->address_count < ARX_PORT_ADDRESSES) port->address_count++;
  memmove(&port->addresses[at + 1], &port->addresses[at], (port->address_count - 1 - at) * sizeof *address);
  port->addresses[at] = *address;
}

/* An IPv4 alias is listed as eth0:1. */
static void interface_name(const struct ifaddrs *entry, char name[IF_NAMESIZE]) {
  snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
}

static bool is_running(const struct ifaddrs *entry) {
  return (entry->ifa_flags & IFF_UP) && (entry->ifa_flags & IFF_RUNNING);
}

/* Finds the port on `netdev`, from index `first` on, or adds it as a copy of `prototype`. NULL if full. */
static arx_port *port_on(arx_ports *ports, size_t first, const arx_port *prototype, const char *netdev) {
  for (size_t i = first; i < ports->count; i++)
    if (!strcmp(ports->ports[i].netdev, netdev)) return &ports->ports[i];
  if (ports->count == ARX_MAX_PORTS) return NULL;
  arx_port *port = &ports->ports[ports->count++];
  *port = *prototype;
  snprintf(port->netdev, sizeof port->netdev, "%s", netdev);
  port->ifindex = netdev[0] ? if_nametoindex(netdev) : 0;
  if (netdev[0] && !port->ifindex) note_shortage(ports, errno);
  return port;
}

/* Returns the list from getifaddrs, or NULL on failure. freeifaddrs accepts either. */
static struct ifaddrs *read_interfaces(arx_ports *ports) {
  struct ifaddrs *all = NULL;
  if (getifaddrs(&all)) note_shortage(ports, errno);
  return all;
}

void arx_ports_list_interfaces(arx_ports *ports) {
  ports->rdma = false;
  ports->count = 0;
  struct ifaddrs *all = read_interfaces(ports);
  /* getifaddrs lists IPv4 addresses first. So if the table fills up, the interfaces that are left out are
   * those with only IPv6, such as containers' veths. */
  for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
    arx_address address;
    arx_port prototype = {.megabits = TCP_MEGABITS, .up = is_running(entry)};
    if (!arx_address_from(entry->ifa_addr, entry->ifa_netmask, &address)) continue;
    interface_name(entry, prototype.device);
    arx_port *port = port_on(ports, 0, &prototype, prototype.device);
    if (port) add_address(port, &address);
  }
  freeifaddrs(all);
}

bool arx_interface_has_rdma(const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/sys/class/net/%s/device/infiniband", name);
  return !access(path, F_OK);
}

uint32_t arx_interface_megabits(const char *name) {
  char path[PATH_MAX], line[16];
  snprintf(path, sizeof path, "/sys/class/net/%s/speed", name);
  long megabits = arx_read_line(path, line, sizeof line) ? strtol(line, NULL, 10) : 0;
  return megabits > 0 ? (uint32_t)megabits : 0;
}

/* Whether slot `index` holds a RoCE v2 GID, and on which interface. */
static bool read_gid(const arx_verbs *verbs, struct ibv_context *context, uint8_t number, int index,
                     arx_address *address, char netdev[IF_NAMESIZE]) {
  struct ibv_gid_entry entry = {0};
  if (verbs->query_gid_ex) {
    if (verbs->query_gid_ex(context, number, (uint32_t)index, &entry, 0, sizeof entry) ||
        entry.gid_type != IBV_GID_TYPE_ROCE_V2 || !if_indextoname(entry.ndev_ifindex, netdev))
      return false;
  } else {
    char path[PATH_MAX], type[32];
    const char *device = context->device->name;
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/%d/gid_attrs/types/%d", device, number,
             index);
    if (!arx_read_line(path, type, sizeof type) || !strstr(type, "v2")) return false;
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/%d/gid_attrs/ndevs/%d", device, number,
             index);
    if (!arx_read_line(path, netdev, IF_NAMESIZE) || verbs->query_gid(context, number, index, &entry.gid))
      return false;
  }
  memcpy(address->bytes, entry.gid.raw, sizeof address->bytes);
  return true;
}

/* Finds the address of `netdev` that equals the GID, and copies its prefix. NULL means a stale GID. */
static const struct ifaddrs *find_address(const struct ifaddrs *all, const char *netdev, arx_address *gid) {
  for (; all; all = all->ifa_next) {
    arx_address address;
    char name[IF_NAMESIZE];
    interface_name(all, name);
    if (strcmp(name, netdev) == 0 && arx_address_from(all->ifa_addr, all->ifa_netmask, &address) &&
        arx_address_equal(&address, gid)) {
      gid->prefix = address.prefix;
      return all;
    }
  }
  return NULL;
}

static void find_mac(const struct ifaddrs *all, arx_port *port) {
  for (; all; all = all->ifa_next)
    if (all->ifa_addr && all->ifa_addr->sa_family == AF_PACKET && !strcmp(all->ifa_name, port->netdev))
      memcpy(port->mac, (const char *)all->ifa_addr + offsetof(struct sockaddr_ll, sll_addr),
             sizeof port->mac);
}

static uint32_t megabits_of(const struct ibv_port_attr *attributes) {
  static const uint32_t per_wire[] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
  static const uint32_t wires[] = {1, 4, 8, 12, 2};
  int speed = __builtin_ffs(attributes->active_speed), width = __builtin_ffs(attributes->active_width);
  return speed && width && width <= 5 ? per_wire[speed - 1] * wires[width - 1] : TCP_MEGABITS;
}

/* Adds an arx_port for each interface that has a GID on this verbs port. If no interface has one, adds a
 * single arx_port with no interface. */
static void list_port(const arx_verbs *verbs, struct ibv_context *context, const struct ifaddrs *interfaces,
                      arx_port prototype, arx_ports *ports) {
  struct ibv_port_attr attributes = {0};
  size_t first = ports->count;
  if (!verbs->query_port(context, prototype.number, &attributes) &&
      attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
    prototype.mtu = (uint16_t)(128U << attributes.active_mtu);
    prototype.megabits = megabits_of(&attributes);
    for (int index = 0; index < attributes.gid_tbl_len && index < GIDS_READ; index++) {
      arx_address gid = {.gid_index = (uint16_t)index};
      char netdev[IF_NAMESIZE];
      errno = 0;
      if (!read_gid(verbs, context, prototype.number, index, &gid, netdev)) {
        note_shortage(ports, errno);
        continue;
      }
      const struct ifaddrs *entry = find_address(interfaces, netdev, &gid);
      arx_port *port = port_on(ports, first, &prototype, netdev);
      if (!port || !entry) continue;
      port->up = attributes.state == IBV_PORT_ACTIVE && is_running(entry);
      add_address(port, &gid);
      find_mac(interfaces, port);
    }
  }
  if (ports->count == first) port_on(ports, first, &prototype, "");
}

static void list_device(const arx_verbs *verbs, struct ibv_device *device, const struct ifaddrs *interfaces,
                        arx_ports *ports) {
  struct ibv_device_attr attributes;
  char name[IBV_SYSFS_NAME_MAX];
  arx_verbs_name(device, name);
  struct ibv_context *context = arx_verbs_open(device, name);
  arx_port prototype = {.rdma = true};
  if (!context || verbs->query_device(context, &attributes)) {
    snprintf(ports->why_tcp, sizeof ports->why_tcp,
             "%s cannot be opened: %m (check access to /dev/infiniband)", name);
  } else if (snprintf(prototype.device, sizeof prototype.device, "%s", name) >=
             (int)sizeof prototype.device) {
    snprintf(ports->why_tcp, sizeof ports->why_tcp, "the name %s is too long (rename the device)", name);
  } else {
    for (int number = 1; number <= attributes.phys_port_cnt; number++) {
      prototype.number = (uint8_t)number;
      list_port(verbs, context, interfaces, prototype, ports);
    }
  }
  arx_verbs_release(context);
}

/* The device's PCI domain and bus, which all functions on one PCIe root share. Without sysfs, the name gives
 * the domain: roceP2p1s0f0 is in domain 2. */
static unsigned long pci_bus_of(const char *device) {
  char path[PATH_MAX], resolved[PATH_MAX], *end;
  snprintf(path, sizeof path, "/sys/class/infiniband/%s/device", device);
  if (realpath(path, resolved)) {
    unsigned long domain = strtoul(strrchr(resolved, '/') + 1, &end, 16);
    if (*end == ':') return domain << 8 | strtoul(end + 1, NULL, 16);
  }
  const char *domain = strchr(device, 'P');
  return domain ? strtoul(domain + 1, NULL, 10) << 8 : 0;
}

static int by_root_and_name(const void *left, const void *right) {
  const arx_port *a = left, *b = right;
  if (a->root != b->root) return a->root - b->root;
  int order = strcmp(a->device, b->device);
  return order ? order : (int)a->ifindex - (int)b->ifindex;
}

static void number_roots(arx_ports *ports) {
  unsigned long buses[ARX_MAX_PORTS];
  for (size_t i = 0; i < ports->count; i++) buses[i] = pci_bus_of(ports->ports[i].device);
  for (size_t i = 0; i < ports->count; i++) {
    bool first_on_root = true;
    for (size_t j = 0; j < i; j++) first_on_root &= buses[j] != buses[i];
    for (size_t j = 0; first_on_root && j < ports->count; j++) ports->ports[j].root += buses[i] < buses[j];
  }
  qsort(ports->ports, ports->count, sizeof *ports->ports, by_root_and_name);
}

static bool any_path_matches(const char *pattern) {
  glob_t paths = {0};
  const bool found = !glob(pattern, GLOB_BRACE, NULL, &paths);
  globfree(&paths);
  return found;
}

/* sysfs lists RDMA devices even to a container that cannot open them. With hot-plug on, a Spark's ConnectX
 * leaves the PCI bus while both of its cages are empty. */
#define RDMA_DEVICES "/sys/class/infiniband/*"
#define HOT_PLUG "/etc/nvidia/cx7-hotplug-enabled,/sys/devices/platform/MTKP0001:00"

bool arx_box_has_rdma_adapter(void) {
  return any_path_matches("{" RDMA_DEVICES "," HOT_PLUG ",/sys/bus/pci/drivers/mlx5_core/*:*}");
}

static const char *why_no_device(void) {
  return !any_path_matches(RDMA_DEVICES) && any_path_matches("{" HOT_PLUG "}")
             ? "no RDMA device is present (hot-plug turns a Spark's ConnectX off while it has no cable: plug "
               "one in)"
             : "no RDMA device is present (a container needs --device /dev/infiniband and --network host)";
}

void arx_ports_list_rdma(arx_ports *ports) {
  ports->rdma = true;
  ports->count = 0;
  const arx_verbs *verbs = arx_verbs_load();
  snprintf(
      ports->why_tcp, sizeof ports->why_tcp, "%s",
      verbs ? why_no_device() : "libibverbs.so.1 is missing (install libibverbs1 and ibverbs-providers)");
  int count = 0;
  struct ibv_device **devices = arx_verbs_devices(&count);
  if (verbs && !devices) note_shortage(ports, errno);
  if (!verbs || !devices) return;
  struct ifaddrs *interfaces = read_interfaces(ports);
  for (int i = 0; i < count; i++) list_device(verbs, devices[i], interfaces, ports);
  freeifaddrs(interfaces);
  verbs->free_device_list(devices);
  number_roots(ports);
}
