/* This box's ports, and which of them the settings let arx use. A port here is what arx_port describes: each
 * physical port of a Spark gives two, one on each PCIe root. */
#ifndef ARX_TOPOLOGY_PORTS_H
#define ARX_TOPOLOGY_PORTS_H

#include <assert.h>
#include <stdbool.h>

#include "base/error.h"
#include "base/settings.h"
#include "topology/address.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_PORTS = 32, ARX_PORT_ADDRESSES = 6, ARX_NAME_BYTES = 32, ARX_MAC_BYTES = 6 };
enum { ARX_FACES_PREV = 1, ARX_FACES_NEXT = 2 };

/* One RDMA device on one network interface, or for TCP an interface alone. It crosses the wire. */
typedef struct arx_port {
  char device[ARX_NAME_BYTES]; /* on a TCP port, the same as netdev */
  char netdev[16];             /* empty when the device has no RoCE v2 GID */
  uint32_t ifindex, megabits;
  uint16_t mtu;     /* RoCE's, in bytes */
  uint8_t rdma;     /* whether this is an RDMA device */
  uint8_t number;   /* the verbs port */
  uint8_t root;     /* PCIe root, counted from 0 in the order of PCI addresses */
  uint8_t faces;    /* ARX_FACES_* bits: the ring neighbours that ARX_RING_*_HCAS says it leads to */
  uint8_t up;       /* the port has a carrier and an address */
  uint8_t selected; /* the settings allow arx to use the port */
  uint32_t address_count;
  arx_address addresses[ARX_PORT_ADDRESSES]; /* routable before link-local, then IPv4 before IPv6 */
  uint8_t mac[ARX_MAC_BYTES];                /* set only on an RDMA port */
  uint8_t quiet, unused; /* `quiet`: the interface takes connections, but carries no hellos */
} arx_port;
static_assert(sizeof(arx_port) == 196, "arx_port crosses the wire");

typedef struct arx_ports {
  bool rdma;
  char why_tcp[ARX_ERROR_BYTES / 2]; /* why RDMA is not used, when !rdma */
  size_t count;
  arx_port ports[ARX_MAX_PORTS]; /* by root, then by name; includes unselected and down ports */
  arx_port lan;                  /* when `rdma`, the interface of NCCL's bootstrap, if there is one */
  bool partial;                  /* the process ran short of descriptors or memory, so ports may be missing */
} arx_ports;

typedef enum arx_link_choice {
  ARX_LINK_BEST, /* the RDMA ports if one is usable, and otherwise as ARX_LINK_TCP */
  ARX_LINK_RDMA,
  /* The TCP interfaces, with the reason in why_tcp. On a box with an RDMA adapter that the user has not
   * turned off, all but the adapter's are quiet: a hello there would let the whole LAN into a job on the
   * cables. */
  ARX_LINK_TCP,
  ARX_LINK_LAN, /* only the interfaces that ARX_LINK_TCP makes quiet, but with hellos */
} arx_link_choice;

/* Reads the ports as they are now, and sends nothing. A setting that selects no port is an error; `ports`
 * then still lists what is there. */
arx_status arx_ports_scan(arx_link_choice choice, arx_ports *ports, arx_error *error);

/* Whether to wait for RoCE: this box has RoCE ports that the user has not turned off, but none is usable yet,
 * as while its neighbour is off. `why` gets the message for the user. */
bool arx_ports_await_roce(char why[ARX_ERROR_BYTES]);

/* Whether `name` is an interface that Docker, Podman, libvirt, LXC or Kubernetes makes for its guests. Such
 * an interface leads to no other box, and often has the same address on every box. */
bool arx_interface_is_virtual(const char *name);

static inline bool arx_port_usable(const arx_port *port) { return port->selected && port->up; }

/* The port's best address in the family, or NULL. */
const arx_address *arx_port_address(const arx_port *port, int family);

bool arx_ports_any_usable(const arx_ports *ports);

/* Whether there are usable ports, and all of them are quiet. No neighbour can then be found by a hello. */
bool arx_ports_all_quiet(const arx_ports *ports);

/* Appends a list such as "rocep1s0f0 (down), rocep1s0f1 (10.0.0.1/24)". */
void arx_ports_describe(const arx_ports *ports, char *text, size_t capacity);

/* ---- The steps of arx_ports_scan ---- */

/* The addresses that NCCL's settings allow. A zeroed filter allows any address. */
typedef struct arx_address_filter {
  int family;
  bool has_range;
  arx_address range;
} arx_address_filter;

/* A copy of the settings for arx's threads, where getenv is unsafe: the application may call setenv. */
typedef struct arx_port_settings {
  /* ARX_RING_PREV_HCAS, ARX_RING_NEXT_HCAS, NCCL_IB_HCA and NCCL_SOCKET_IFNAME */
  char prev[ARX_SETTING_BYTES], next[ARX_SETTING_BYTES], devices[ARX_SETTING_BYTES],
      interfaces[ARX_SETTING_BYTES];
  long rdma_disabled; /* NCCL_IB_DISABLE */
  arx_address_filter for_rdma, for_tcp;
} arx_port_settings;

arx_status arx_port_settings_read(arx_port_settings *settings, arx_error *error);
arx_status arx_ports_scan_with(const arx_port_settings *settings, arx_link_choice choice, arx_ports *ports,
                               arx_error *error);

/* Reads a few notifications from a netlink socket. True if `ports` may now be out of date. A port that has
 * lost its carrier is marked as down at once; any other change takes a scan. */
bool arx_changes_read(int fd, const arx_port_settings *settings, arx_ports *ports);

/* Warns of settings that arx ignores in whole or in part, and of those that seem to leave out a device. */
void arx_ports_warn(const arx_port_settings *settings, const arx_ports *ports);

/* Whether the box has an RDMA adapter. An adapter counts even if this process cannot open it, if its driver
 * is still loading, or if hot-plug has turned it off. */
bool arx_box_has_rdma_adapter(void);

/* Whether sysfs shows the interface as an RDMA adapter's, as it does even to a process that cannot open that.
 */
bool arx_interface_has_rdma(const char *name);

/* The rate of the interface's link, or 0 where the kernel gives none, as for Wi-Fi. */
uint32_t arx_interface_megabits(const char *name);

/* The first lists every RDMA port, the second every IP interface. If there is no RDMA port, why_tcp says
 * why. */
void arx_ports_list_rdma(arx_ports *ports);
void arx_ports_list_interfaces(arx_ports *ports);

/* Sets `selected` and `faces` from the settings. */
arx_status arx_ports_select(const arx_port_settings *settings, arx_ports *ports, arx_error *error);

#ifdef __cplusplus
}
#endif
#endif
