#include "cli/setup/channels.h"

#include <ifaddrs.h>
#include <linux/if_ether.h>
#include <netpacket/packet.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

enum { FRAMES, MULTICAST };
enum { QUEUE_BYTES = 1 << 20 };

typedef union endpoint {
  struct sockaddr any;
  struct sockaddr_ll link;
  struct sockaddr_in6 ipv6;
} endpoint;

/* All boxes on the port's segment. ETH_P_802_EX1 is the type that IEEE 802 leaves for local use. */
static endpoint everyone(const setup_channels *channels, unsigned port, int way) {
  const unsigned index = channels->box->found[port].index;
  if (way == MULTICAST)
    return (endpoint){.ipv6 = {.sin6_family = AF_INET6,
                               .sin6_port = htons(channels->udp_port),
                               .sin6_addr.s6_addr = {0xff, 0x02, [15] = 1},
                               .sin6_scope_id = index}};
  return (endpoint){.link = {.sll_family = AF_PACKET,
                             .sll_protocol = htons(ETH_P_802_EX1),
                             .sll_ifindex = (int)index,
                             .sll_halen = ETH_ALEN,
                             .sll_addr = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}};
}

static int open_way(const setup_channels *channels, unsigned port, int way) {
  const endpoint address = everyone(channels, port, way);
  const int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return -1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)); /* a job may have the UDP port too */
  setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){QUEUE_BYTES}, sizeof(int));
  setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){QUEUE_BYTES}, sizeof(int)); /* root may pass the limit */
  if (way == MULTICAST) setsockopt(fd, IPPROTO_IPV6, IPV6_DONTFRAG, &(int){1}, sizeof(int));
  if (!bind(fd, &address.any, way == MULTICAST ? sizeof address.ipv6 : sizeof address.link)) return fd;
  close(fd);
  return -1;
}

static bool has_link_local(const char *name) {
  struct ifaddrs *all;
  bool found = false;
  if (getifaddrs(&all)) return false;
  for (const struct ifaddrs *i = all; i; i = i->ifa_next)
    found |= i->ifa_addr && i->ifa_addr->sa_family == AF_INET6 && !strcmp(i->ifa_name, name) &&
             IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)i->ifa_addr)->sin6_addr);
  freeifaddrs(all);
  return found;
}

arx_status setup_open_channels(setup_channels *channels, const setup_box *box, arx_error *error) {
  long udp_port;
  channels->box = box;
  for (int i = 0; i < SETUP_WAYS * SETUP_MAX_PORTS; i++) channels->sockets[i] = (struct pollfd){-1, POLLIN};
  if (arx_setting_number(ARX_SET_PORT, &udp_port, error)) return error->status;
  channels->udp_port = (uint16_t)udp_port;
  for (unsigned port = 0; port < box->record.port_count; port++) {
    struct pollfd *ways = &channels->sockets[SETUP_WAYS * port];
    const char *name = box->record.ports[port].name;
    for (int way = 0; way < SETUP_WAYS; way++) ways[way].fd = open_way(channels, port, way);
    if (ways[FRAMES].fd >= 0 || !box->found[port].carrier) continue;
    if (ways[MULTICAST].fd < 0)
      return arx_fail(error, ARX_ERROR_SYSTEM, "cannot listen on UDP port %ld of %s (%m); run this with sudo",
                      udp_port, name);
    if (!has_link_local(name))
      return arx_fail(error, ARX_ERROR_SYSTEM,
                      "%s has no IPv6 link-local address, so only root can send on it; run this with sudo",
                      name);
  }
  return ARX_OK;
}

void setup_close_channels(setup_channels *channels) {
  for (int i = 0; i < SETUP_WAYS * SETUP_MAX_PORTS; i++)
    if (channels->sockets[i].fd >= 0) close(channels->sockets[i].fd);
}

void setup_broadcast(const setup_channels *channels, unsigned port, const void *bytes, size_t length,
                     size_t mtu) {
  char padded[SETUP_MAX_MTU] = {0};
  memcpy(padded, bytes, length);
  for (int way = 0; way < SETUP_WAYS; way++) {
    const endpoint to = everyone(channels, port, way);
    const int fd = channels->sockets[SETUP_WAYS * port + way].fd;
    const size_t headers = way == MULTICAST ? SETUP_UDP_HEADERS : 0;
    if (fd >= 0) sendto(fd, padded, mtu > length + headers ? mtu - headers : length, 0, &to.any, sizeof to);
  }
}

long setup_receive(const setup_channels *channels, unsigned port, void *bytes, size_t capacity) {
  long length = -1;
  for (int way = 0; way < SETUP_WAYS && length < 0; way++) {
    const int fd = channels->sockets[SETUP_WAYS * port + way].fd;
    if (fd >= 0) length = recv(fd, bytes, capacity, MSG_TRUNC);
  }
  return length;
}

void setup_await_message(setup_channels *channels, int milliseconds) {
  poll(channels->sockets, SETUP_WAYS * channels->box->record.port_count, milliseconds);
}
