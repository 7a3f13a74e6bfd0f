/* Requests to the kernel's routing netlink, and the one parser of its messages. Nothing here blocks. */
#ifndef ARX_TOPOLOGY_NETLINK_H
#define ARX_TOPOLOGY_NETLINK_H

#include <linux/rtnetlink.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The caller sets the type, the flags and the type's member of the union. These functions set the length. */
typedef struct arx_netlink_request {
  struct nlmsghdr head;
  union {
    struct ifinfomsg link;
    struct ifaddrmsg address;
    struct rtmsg route;
    struct ndmsg neighbour;
  };
  char attribute_room[64];
} arx_netlink_request;

/* A callback for each message. It gets only messages about links, addresses, routes and neighbours. A message
 * too short for its type's header is skipped. */
typedef void arx_netlink_reader(void *context, const struct nlmsghdr *message);

void arx_netlink_add(arx_netlink_request *request, unsigned short type, const void *value, size_t bytes);

/* Sends the request, and passes each message of the reply to `reader`, if any. False sets errno. */
bool arx_netlink_ask(arx_netlink_request *request, arx_netlink_reader *reader, void *context);

/* Reads one datagram. Returns 1 if more may follow, 0 at the end of an answer, and -1 with errno set:
 * EAGAIN if none was waiting, and ENOBUFS or EMSGSIZE if messages were lost. */
int arx_netlink_read(int fd, arx_netlink_reader *reader, void *context);

/* Copies an attribute's value. False if the message lacks the attribute, or its size is not `bytes`. */
bool arx_netlink_get(const struct nlmsghdr *message, unsigned short type, void *value, size_t bytes);

/* A 32-bit attribute, or 0 if the message lacks it. */
uint32_t arx_netlink_number(const struct nlmsghdr *message, unsigned short type);

/* The kind of a link, such as "vlan" or "bond", or NULL for hardware. */
const char *arx_netlink_link_kind(const struct nlmsghdr *link);

#endif
