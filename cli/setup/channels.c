/* Broadcasts on ports that have no IP address.
 *
 * Ethernet frames need root, and pass any firewall. IPv6 link-local multicast needs no privilege, but
 * NetworkManager and many netplan files turn link-local addresses off.
 * So each port uses both methods, where it can. */
#include <linux/if_ether.h>
#include <netpacket/packet.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "cli/setup/meeting.h"

enum { FRAMES, MULTICAST, METHODS };
enum { QUEUE_BYTES = 1 << 20 };

typedef union endpoint {
  struct sockaddr any;
  struct sockaddr_ll link;
  struct sockaddr_in6 ipv6;
} endpoint;

static struct pollfd sockets[SETUP_MAX_PORTS][METHODS]; /* -1 where this process cannot use the method */

/* The broadcast address of the port's segment. ETH_P_802_EX1 is IEEE 802's EtherType for local use. */
static endpoint broadcast_address(const setup_box *box, unsigned port, int method) {
  const unsigned index = box->found[port].index;
  if (method == MULTICAST)
    return (endpoint){.ipv6 = {.sin6_family = AF_INET6,
                               .sin6_port = htons(box->ip_port),
                               .sin6_addr.s6_addr = {0xff, 0x02, [15] = 1},
                               .sin6_scope_id = index}};
  return (endpoint){.link = {.sll_family = AF_PACKET,
                             .sll_protocol = htons(ETH_P_802_EX1),
                             .sll_ifindex = (int)index,
                             .sll_halen = ETH_ALEN,
                             .sll_addr = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}};
}

static int open_socket(const setup_box *box, unsigned port, int method) {
  const endpoint address = broadcast_address(box, port, method);
  const int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return -1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)); /* a job may have the UDP port too */
  setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){QUEUE_BYTES}, sizeof(int));
  setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){QUEUE_BYTES}, sizeof(int)); /* root may exceed rmem_max */
  if (method == MULTICAST) setsockopt(fd, IPPROTO_IPV6, IPV6_DONTFRAG, &(int){1}, sizeof(int));
  if (!bind(fd, &address.any, method == MULTICAST ? sizeof address.ipv6 : sizeof address.link)) return fd;
  close(fd);
  return -1;
}

arx_status setup_open_channels(const setup_box *box, arx_error *error) {
  for (unsigned port = 0; port < box->record.port_count; port++) {
    struct pollfd *methods = sockets[port];
    const char *name = box->record.ports[port].name;
    for (int method = 0; method < METHODS; method++)
      methods[method] = (struct pollfd){open_socket(box, port, method), POLLIN};
    if (methods[FRAMES].fd >= 0 || !box->found[port].carrier) continue;
    if (methods[MULTICAST].fd < 0)
      return arx_fail(error, ARX_ERROR_SYSTEM, "cannot listen on UDP port %u of %s (%m); run this with sudo",
                      box->ip_port, name);
    bool has_link_local = false;
    for (const setup_entry *e = box->entries; e < box->entries + box->entry_count; e++)
      has_link_local |= e->index == box->found[port].index && e->ipv6 && e->link_local && !e->route;
    if (!has_link_local)
      return arx_fail(error, ARX_ERROR_SYSTEM,
                      "%s has no IPv6 link-local address, so only root can send on it; run this with sudo",
                      name);
  }
  return ARX_OK;
}

void setup_broadcast(const setup_box *box, unsigned port, const void *bytes, size_t length, size_t mtu) {
  char padded[SETUP_MAX_MTU] = {0};
  memcpy(padded, bytes, length);
  for (int method = 0; method < METHODS; method++) {
    const endpoint to = broadcast_address(box, port, method);
    const int fd = sockets[port][method].fd;
    const size_t headers = method == MULTICAST ? SETUP_UDP_HEADERS : 0;
    if (fd >= 0) sendto(fd, padded, mtu > length + headers ? mtu - headers : length, 0, &to.any, sizeof to);
  }
}

long setup_receive(unsigned port, void *bytes, size_t capacity) {
  long length = -1;
  for (int method = 0; method < METHODS && length < 0; method++)
    if (sockets[port][method].fd >= 0) length = recv(sockets[port][method].fd, bytes, capacity, MSG_TRUNC);
  return length;
}

void setup_await_message(const setup_box *box, int milliseconds) {
  poll(sockets[0], METHODS * box->record.port_count, milliseconds);
}
