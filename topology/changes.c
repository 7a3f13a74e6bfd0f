#include "topology/changes.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "topology/name_list.h"

enum { AT_ONCE = 8 /* since traffic waits meanwhile */, NOTICE_BYTES = 8192, DOCKER_ID_DIGITS = 12 };

static bool starts_with(const char *name, const char *start) { return !strncmp(name, start, strlen(start)); }

/* By the names that Docker and libvirt give. Any other interface may turn out to be an RDMA device's. */
static bool serves_guests(const char *name) {
  return starts_with(name, "veth") || starts_with(name, "docker") || starts_with(name, "virbr") ||
         (starts_with(name, "br-") && strspn(name + strlen("br-"), "0123456789abcdef") == DOCKER_ID_DIGITS);
}

static bool is_in_use(const arx_ports *ports, uint32_t ifindex) {
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++)
    if (port->ifindex == ifindex && (port->rdma || port->selected)) return true;
  return ports->lan.ifindex == ifindex;
}

/* With no setting, a guests' interface is taken only for want of any other. */
static bool may_be_chosen(const arx_port_settings *settings, const arx_ports *ports, const char *name) {
  arx_name_list list;
  arx_name_list_parse(settings->interfaces, &list);
  if (list.count) return arx_name_list_selects(&list, name, ARX_ANY_PORT);
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++)
    if (arx_port_usable(port) && !starts_with(port->netdev, "lo") && !serves_guests(port->netdev))
      return false;
  return true;
}

static bool concerns(int fd, const struct nlmsghdr *notice, const arx_port_settings *settings,
                     const arx_ports *ports) {
  struct ifreq interface = {0};
  bool of_link = notice->nlmsg_type == RTM_NEWLINK || notice->nlmsg_type == RTM_DELLINK;
  bool of_address = notice->nlmsg_type == RTM_NEWADDR || notice->nlmsg_type == RTM_DELADDR;
  if (of_link && notice->nlmsg_len >= NLMSG_LENGTH(sizeof(struct ifinfomsg)))
    interface.ifr_ifindex = ((const struct ifinfomsg *)NLMSG_DATA(notice))->ifi_index;
  else if (of_address && notice->nlmsg_len >= NLMSG_LENGTH(sizeof(struct ifaddrmsg)))
    interface.ifr_ifindex = (int)((const struct ifaddrmsg *)NLMSG_DATA(notice))->ifa_index;
  else
    return true;
  if (is_in_use(ports, (uint32_t)interface.ifr_ifindex)) return true;
  if (ioctl(fd, SIOCGIFNAME, &interface)) return errno != ENODEV; /* one that is gone can be no new port */
  return !serves_guests(interface.ifr_name) || may_be_chosen(settings, ports, interface.ifr_name);
}

bool arx_changes_read(int fd, const arx_port_settings *settings, const arx_ports *ports) {
  bool any = false;
  for (int i = 0; i < AT_ONCE; i++) {
    _Alignas(struct nlmsghdr) char datagram[NOTICE_BYTES];
    ssize_t left = recv(fd, datagram, sizeof datagram, MSG_DONTWAIT);
    if (left < 0) return any || errno != EAGAIN; /* ENOBUFS: some were lost */
    for (const struct nlmsghdr *notice = (const struct nlmsghdr *)datagram; !any && left > 0;
         notice = NLMSG_NEXT(notice, left)) {
      any = !NLMSG_OK(notice, left) || concerns(fd, notice, settings, ports);
    }
  }
  return any;
}
