#include "topology/netlink.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DATAGRAM_BYTES = 8192 }; /* the kernel sends no more at once, unless recv had a larger buffer */

/* The offset of a message's attributes, or 0 for a type that arx does not read. An object's RTM_NEW, DEL, GET
 * and SET types differ only in the two low bits. */
static size_t attributes_at(const struct nlmsghdr *message) {
  switch (message->nlmsg_type & ~3) {
    case RTM_NEWLINK: return NLMSG_SPACE(sizeof(struct ifinfomsg));
    case RTM_NEWADDR: return NLMSG_SPACE(sizeof(struct ifaddrmsg));
    case RTM_NEWROUTE: return NLMSG_SPACE(sizeof(struct rtmsg));
    case RTM_NEWNEIGH: return NLMSG_SPACE(sizeof(struct ndmsg));
    default: return 0;
  }
}

void arx_netlink_add(arx_netlink_request *request, unsigned short type, const void *value, size_t bytes) {
  const struct rtattr attribute = {(unsigned short)RTA_LENGTH(bytes), type};
  const size_t at = request->head.nlmsg_len ? request->head.nlmsg_len : attributes_at(&request->head);
  memcpy((char *)request + at, &attribute, sizeof attribute);
  memcpy((char *)request + at + sizeof attribute, value, bytes);
  request->head.nlmsg_len = (unsigned)(at + RTA_SPACE(bytes));
}

int arx_netlink_read(int fd, arx_netlink_reader *reader, void *context) {
  _Alignas(struct nlmsghdr) char datagram[DATAGRAM_BYTES];
  ssize_t left = recv(fd, datagram, sizeof datagram, MSG_DONTWAIT);
  if (left < 0) return -1;
  for (const struct nlmsghdr *m = (void *)datagram; left > 0; m = NLMSG_NEXT(m, left)) {
    if (!NLMSG_OK(m, left)) return errno = EMSGSIZE, -1;
    if (m->nlmsg_type == NLMSG_DONE || m->nlmsg_type == NLMSG_ERROR)
      return (errno = -*(const int *)NLMSG_DATA(m)) ? -1 : 0;
    if (reader && attributes_at(m) && m->nlmsg_len >= attributes_at(m)) reader(context, m);
  }
  return 1;
}

/* No wait is needed: the kernel queues each datagram of its reply during `send` or the previous `recv`. */
bool arx_netlink_ask(arx_netlink_request *request, arx_netlink_reader *reader, void *context) {
  if (!request->head.nlmsg_len) request->head.nlmsg_len = (unsigned)attributes_at(&request->head);
  request->head.nlmsg_flags |= NLM_F_REQUEST | NLM_F_ACK;
  const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (fd < 0) return false;
  int more = send(fd, request, request->head.nlmsg_len, 0) < 0 ? -1 : 1;
  while (more > 0) more = arx_netlink_read(fd, reader, context);
  close(fd); /* a successful close keeps errno */
  return !more;
}

static const struct rtattr *find(const struct rtattr *attribute, long bytes, unsigned short type) {
  for (; RTA_OK(attribute, bytes); attribute = RTA_NEXT(attribute, bytes))
    if ((attribute->rta_type & NLA_TYPE_MASK) == type) return attribute;
  return NULL;
}

static const struct rtattr *find_in(const struct nlmsghdr *message, unsigned short type) {
  const size_t at = attributes_at(message);
  return find((const void *)((const char *)message + at), (long)(message->nlmsg_len - at), type);
}

bool arx_netlink_get(const struct nlmsghdr *message, unsigned short type, void *value, size_t bytes) {
  const struct rtattr *attribute = find_in(message, type);
  return attribute && attribute->rta_len == RTA_LENGTH(bytes) && memcpy(value, RTA_DATA(attribute), bytes);
}

uint32_t arx_netlink_number(const struct nlmsghdr *message, unsigned short type) {
  uint32_t value;
  return arx_netlink_get(message, type, &value, sizeof value) ? value : 0;
}

const char *arx_netlink_link_kind(const struct nlmsghdr *link) {
  const struct rtattr *info = find_in(link, IFLA_LINKINFO);
  const struct rtattr *kind = info ? find(RTA_DATA(info), RTA_PAYLOAD(info), IFLA_INFO_KIND) : NULL;
  return kind ? RTA_DATA(kind) : NULL;
}
