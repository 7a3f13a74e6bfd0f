#include "transport/gate.h"

#include <errno.h>
#include <unistd.h>

static bool turn_on(int fd, int level, int option) {
  return !setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static int bound_socket(const arx_gate *gate, int type, uint16_t number) {
  int fd = socket(gate->family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return -1;
  arx_endpoint any = {.v4 = {.sin_family = (sa_family_t)gate->family, .sin_port = htons(number)}};
  if (gate->family == AF_INET6)
    any = (arx_endpoint){.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(number)}};
  /* Every process on the box shares the UDP port, and each gets every broadcast. */
  if ((type == SOCK_STREAM ||
       (turn_on(fd, SOL_SOCKET, SO_REUSEADDR) && turn_on(fd, SOL_SOCKET, SO_BROADCAST))) &&
      (gate->family == AF_INET || turn_on(fd, IPPROTO_IPV6, IPV6_V6ONLY)) &&
      !setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, gate->port.netdev, sizeof gate->port.netdev) &&
      !bind(fd, &any.any, gate->family == AF_INET ? sizeof any.v4 : sizeof any.v6) &&
      (type == SOCK_DGRAM || !listen(fd, ARX_MAX_LANES)))
    return fd;
  int failure = errno;
  close(fd);
  errno = failure;
  return -1;
}

bool arx_gate_open(arx_gate *gate, const arx_port *port, int family, uint16_t udp_port,
                   uint16_t wanted_tcp_port) {
  *gate = (arx_gate){.open = true, .port = *port, .family = family};
  gate->listen_fd = bound_socket(gate, SOCK_STREAM, wanted_tcp_port);
  if (gate->listen_fd < 0) gate->listen_fd = bound_socket(gate, SOCK_STREAM, 0);
  gate->hello_fd = gate->listen_fd < 0 ? -1 : bound_socket(gate, SOCK_DGRAM, udp_port);
  arx_endpoint bound = {0};
  socklen_t length = sizeof bound;
  if (gate->hello_fd < 0 || getsockname(gate->listen_fd, &bound.any, &length)) {
    int failure = errno;
    arx_gate_close(gate);
    errno = failure;
    return false;
  }
  gate->tcp_port = ntohs(family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
  return true;
}

void arx_gate_close(arx_gate *gate) {
  if (gate->hello_fd >= 0) close(gate->hello_fd);
  if (gate->listen_fd >= 0) close(gate->listen_fd);
  gate->open = false;
}

void arx_gate_broadcast(const arx_gate *gate, const arx_identity *self, uint16_t udp_port) {
  /* Neither address is ever routed, and neither depends on the subnet. */
  static const arx_address everyone_v4 = {{[10] = 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
  static const arx_address everyone_v6 = {{0xff, 0x02, [15] = 1}};
  arx_hello hello = {*self, gate->port, gate->tcp_port};
  arx_endpoint to;
  socklen_t length = arx_address_to(gate->family == AF_INET ? &everyone_v4 : &everyone_v6, udp_port,
                                    gate->port.ifindex, &to);
  sendto(gate->hello_fd, &hello, sizeof hello, MSG_DONTWAIT, &to.any, length);
}
