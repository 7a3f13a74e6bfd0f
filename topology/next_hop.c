#include "topology/next_hop.h"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

/* A question for the kernel, or its answer. The headers of a route and of a neighbour are equally long. */
typedef struct message {
  struct nlmsghdr head;
  union {
    struct rtmsg route;
    struct ndmsg neighbour;
  };
  char attributes[1024];
} message;
enum { ATTRIBUTES_AT = offsetof(message, attributes) };
static_assert(ATTRIBUTES_AT == NLMSG_SPACE(sizeof(struct rtmsg)) &&
                  sizeof(struct rtmsg) == sizeof(struct ndmsg),
              "message");

static size_t length_of(const arx_address *address) {
  return arx_address_family(address) == AF_INET ? 4 : 16;
}

static void add(message *question, unsigned short type, const void *value, size_t bytes) {
  struct rtattr attribute = {(unsigned short)RTA_LENGTH(bytes), type};
  char *end = question->attributes + (question->head.nlmsg_len - ATTRIBUTES_AT);
  memcpy(end, &attribute, sizeof attribute);
  memcpy(end + sizeof attribute, value, bytes);
  question->head.nlmsg_len += RTA_SPACE(bytes);
}

static void add_address(message *question, unsigned short type, const arx_address *address) {
  add(question, type, address->bytes + sizeof address->bytes - length_of(address), length_of(address));
}

/* The kernel has answered by the time that `send` returns. */
static bool ask(int fd, const message *question, message *answer) {
  if (send(fd, question, question->head.nlmsg_len, 0) < 0) return false;
  ssize_t got = recv(fd, answer, sizeof *answer, MSG_DONTWAIT);
  return got >= ATTRIBUTES_AT && answer->head.nlmsg_type != NLMSG_ERROR &&
         answer->head.nlmsg_len <= (size_t)got;
}

static bool take(const message *answer, unsigned short type, void *value, size_t bytes) {
  struct rtattr attribute;
  for (size_t at = 0; ATTRIBUTES_AT + at + RTA_LENGTH(bytes) <= answer->head.nlmsg_len;
       at += RTA_ALIGN(attribute.rta_len)) {
    memcpy(&attribute, answer->attributes + at, sizeof attribute);
    if (attribute.rta_len < sizeof attribute) break;
    if (attribute.rta_type != type || attribute.rta_len != RTA_LENGTH(bytes)) continue;
    memcpy(value, answer->attributes + at + sizeof attribute, bytes);
    return true;
  }
  return false;
}

/* Given an interface, IPv4 takes an address with no route to be on the link. So this first asks for the entry
 * in the table, and then for the gateway that is chosen among that entry's. */
static bool find_route(int fd, const arx_port *port, const arx_address *from, arx_address *hop) {
  size_t length = length_of(hop);
  message answer, question = {{ATTRIBUTES_AT, RTM_GETROUTE, NLM_F_REQUEST},
                              .route = {(uint8_t)arx_address_family(hop), (uint8_t)(8 * length),
                                        (uint8_t)(8 * length), .rtm_flags = RTM_F_FIB_MATCH}};
  add_address(&question, RTA_DST, hop);
  add_address(&question, RTA_SRC, from);
  add(&question, RTA_OIF, &port->ifindex, sizeof port->ifindex);
  if (!ask(fd, &question, &answer) || answer.route.rtm_type != RTN_UNICAST) return false;
  uint32_t metric;
  if (take(&answer, RTA_PRIORITY, &metric, sizeof metric) && metric == ARX_RING_ROUTE_METRIC) return false;
  question.route.rtm_flags = 0;
  if (!ask(fd, &question, &answer)) return false;
  take(&answer, RTA_GATEWAY, hop->bytes + sizeof hop->bytes - length, length);
  return true;
}

static bool find_mac(int fd, const arx_port *port, arx_next_hop *hop) {
  message answer, question = {{ATTRIBUTES_AT, RTM_GETNEIGH, NLM_F_REQUEST},
                              .neighbour = {(uint8_t)arx_address_family(&hop->address),
                                            .ndm_ifindex = (int)port->ifindex}};
  add_address(&question, NDA_DST, &hop->address);
  return ask(fd, &question, &answer) && take(&answer, NDA_LLADDR, hop->mac, sizeof hop->mac);
}

static void prompt(const arx_port *port, const arx_address *from, const arx_address *to, uint16_t udp_port) {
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
  int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (fd < 0) return hop;
  if (find_route(fd, port, from, &hop.address) && !(hop.answers = find_mac(fd, port, &hop)))
    prompt(port, from, to, udp_port);
  close(fd);
  return hop;
}
