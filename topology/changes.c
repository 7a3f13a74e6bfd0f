/* Filters the kernel's notifications of changed interfaces and addresses. */
#include <errno.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "topology/name_list.h"
#include "topology/netlink.h"
#include "topology/ports.h"

enum { DATAGRAMS_AT_ONCE = 8 }; /* few, since traffic waits while they are read */

static bool is_in_use(const arx_ports *ports, uint32_t ifindex) {
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++)
    if (port->ifindex == ifindex && (port->rdma || port->selected)) return true;
  return ports->lan.ifindex == ifindex;
}

/* Whether this virtual interface could be selected. If NCCL_SOCKET_IFNAME is set, that list decides.
 * Otherwise a virtual interface is selected only when no real one is usable. */
static bool may_be_chosen(const arx_port_settings *settings, const arx_ports *ports, const char *name) {
  arx_name_list list;
  arx_name_list_parse(settings->interfaces, &list);
  if (list.count) return arx_name_list_selects(&list, name, ARX_ANY_PORT);
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++)
    if (arx_port_usable(port) && strcmp(port->netdev, "lo") != 0 && !arx_interface_is_virtual(port->netdev))
      return false;
  return true;
}

typedef struct filter {
  int fd;
  const arx_port_settings *settings;
  arx_ports *ports;
  bool relevant;
} filter;

static bool can_change_ports(const filter *f, uint32_t ifindex) {
  struct ifreq interface = {.ifr_ifindex = (int)ifindex};
  if (is_in_use(f->ports, ifindex)) return true;
  if (ioctl(f->fd, SIOCGIFNAME, &interface)) return errno != ENODEV; /* ENODEV: it has been deleted */
  return !arx_interface_is_virtual(interface.ifr_name) ||
         may_be_chosen(f->settings, f->ports, interface.ifr_name);
}

static void take_notification(void *context, const struct nlmsghdr *message) {
  filter *f = context;
  const struct ifaddrmsg *head = NLMSG_DATA(message); /* a link's header has the index at the same place */
  /* Types above RTM_DELADDR are not about a link or an address, so they have no index to filter by. */
  f->relevant = f->relevant || message->nlmsg_type > RTM_DELADDR || can_change_ports(f, head->ifa_index);
  const struct ifinfomsg *link = NLMSG_DATA(message);
  if (message->nlmsg_type != RTM_NEWLINK || link->ifi_flags & IFF_RUNNING) return;
  for (arx_port *port = f->ports->ports; port < f->ports->ports + f->ports->count; port++)
    if (port->ifindex == head->ifa_index) port->up = false;
}

bool arx_changes_read(int fd, const arx_port_settings *settings, arx_ports *ports) {
  filter f = {fd, settings, ports};
  for (int i = 0; i < DATAGRAMS_AT_ONCE; i++)
    if (arx_netlink_read(fd, take_notification, &f) < 0) return f.relevant || errno != EAGAIN;
  return f.relevant;
}
