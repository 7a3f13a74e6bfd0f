#include "topology/next_hop.h"

#include <string.h>
#include <unistd.h>

#include "topology/netlink.h"

static size_t length_of(const arx_address *address) {
  return arx_address_family(address) == AF_INET ? 4 : 16;
}

static void add_address(arx_netlink_request *request, unsigned short type, const arx_address *address) {
  const size_t length = length_of(address);
  arx_netlink_add(request, type, address->bytes + sizeof address->bytes - length, length);
}

static void check_route(void *usable, const struct nlmsghdr *route) {
  const struct rtmsg *head = NLMSG_DATA(route);
  *(bool *)usable =
      head->rtm_type == RTN_UNICAST && arx_netlink_number(route, RTA_PRIORITY) != ARX_RING_ROUTE_METRIC;
}

static void take_gateway(void *context, const struct nlmsghdr *route) {
  arx_address *hop = context;
  arx_netlink_get(route, RTA_GATEWAY, hop->bytes + sizeof hop->bytes - length_of(hop), length_of(hop));
}

/* Whether a usable route leads to `hop`. If the route has a gateway, `hop` is set to that gateway. Given an
 * interface, an IPv4 lookup treats an address with no route as on the link. So the first request asks for the
 * matching entry of the routing table, and only the second for the gateway. */
static bool find_route(const arx_port *port, const arx_address *from, arx_address *hop) {
  const uint8_t bits = (uint8_t)(8 * length_of(hop));
  arx_netlink_request request = {
      .head.nlmsg_type = RTM_GETROUTE,
      .route = {(uint8_t)arx_address_family(hop), bits, bits, .rtm_flags = RTM_F_FIB_MATCH}};
  add_address(&request, RTA_DST, hop);
  add_address(&request, RTA_SRC, from);
  arx_netlink_add(&request, RTA_OIF, &port->ifindex, sizeof port->ifindex);
  bool usable = false;
  if (!arx_netlink_ask(&request, check_route, &usable) || !usable) return false;
  request.route.rtm_flags = 0;
  return arx_netlink_ask(&request, take_gateway, hop);
}

static void take_mac(void *context, const struct nlmsghdr *neighbour) {
  arx_next_hop *hop = context;
  hop->resolved = arx_netlink_get(neighbour, NDA_LLADDR, hop->mac, sizeof hop->mac);
}

static bool find_mac(const arx_port *port, arx_next_hop *hop) {
  arx_netlink_request request = {
      .head.nlmsg_type = RTM_GETNEIGH,
      .neighbour = {(uint8_t)arx_address_family(&hop->address), .ndm_ifindex = (int)port->ifindex}};
  add_address(&request, NDA_DST, &hop->address);
  arx_netlink_ask(&request, take_mac, hop);
  return hop->resolved;
}

static void trigger_arp(const arx_port *port, const arx_address *from, const arx_address *to,
                        uint16_t udp_port) {
  arx_endpoint end;
  int fd = socket(arx_address_family(to), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return;
  if (!setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, port->netdev, sizeof port->netdev) &&
      !bind(fd, &end.any, arx_address_to(from, 0, port->ifindex, &end)))
    sendto(fd, "", 0, 0, &end.any, arx_address_to(to, udp_port, port->ifindex, &end));
  close(fd);
}

arx_next_hop arx_next_hop_find(const arx_port *port, const arx_address *from, const arx_address *to,
                               uint16_t udp_port) {
  arx_next_hop hop = {.address = *to};
  if (find_route(port, from, &hop.address) && !find_mac(port, &hop)) trigger_arp(port, from, to, udp_port);
  return hop;
}
