#include "cli/setup/kernel.h"

#include <errno.h>
#include <linux/if.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

enum { REPLY_BYTES = 32768 };

typedef void (*reader)(void *context, const struct nlmsghdr *message);

/* Every request here begins with the family, so a link's serves as the body of all. */
static bool ask(uint16_t type, uint16_t flags, struct ifinfomsg body, reader take, void *context) {
  const struct {
    struct nlmsghdr head;
    struct ifinfomsg body;
  } request = {{sizeof request, type, NLM_F_REQUEST | flags}, body};
  _Alignas(struct nlmsghdr) char reply[REPLY_BYTES];
  const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (fd < 0) return false;
  int failure = send(fd, &request, sizeof request, 0) < 0 ? errno : 0;
  for (bool more = !failure; more;) {
    ssize_t bytes = TEMP_FAILURE_RETRY(recv(fd, reply, sizeof reply, 0));
    if (bytes < 0) failure = errno, more = false;
    for (struct nlmsghdr *m = (void *)reply; more && NLMSG_OK(m, bytes); m = NLMSG_NEXT(m, bytes)) {
      more = m->nlmsg_type != NLMSG_DONE && m->nlmsg_type != NLMSG_ERROR;
      if (!more)
        failure = -*(int *)NLMSG_DATA(m);
      else if (take)
        take(context, m);
    }
  }
  close(fd);
  errno = failure;
  return !failure;
}

static struct rtattr *find(struct rtattr *attribute, long bytes, int type) {
  for (; RTA_OK(attribute, bytes); attribute = RTA_NEXT(attribute, bytes))
    if ((attribute->rta_type & NLA_TYPE_MASK) == type) return attribute;
  return NULL;
}

static uint32_t number(struct rtattr *attributes, long bytes, int type) {
  const struct rtattr *found = find(attributes, bytes, type);
  return found ? *(const uint32_t *)RTA_DATA(found) : 0;
}

static void take_link(void *context, const struct nlmsghdr *message) {
  struct ifinfomsg *head = NLMSG_DATA(message);
  struct rtattr *all = IFLA_RTA(head);
  const long bytes = IFLA_PAYLOAD(message);
  struct rtattr *mac = find(all, bytes, IFLA_ADDRESS), *info = find(all, bytes, IFLA_LINKINFO);
  struct rtattr *kind = info ? find(RTA_DATA(info), RTA_PAYLOAD(info), IFLA_INFO_KIND) : NULL;
  setup_link *link = context;
  /* Hardware has no kind, and a veth pair is a cable to Soft-RoCE. */
  *link =
      (setup_link){.index = head->ifi_index,
                   .mtu = number(all, bytes, IFLA_MTU),
                   .up = head->ifi_flags & IFF_UP,
                   .carrier = head->ifi_flags & IFF_LOWER_UP,
                   .stacked = number(all, bytes, IFLA_MASTER) || (kind && strcmp(RTA_DATA(kind), "veth"))};
  for (int i = 0; mac && RTA_PAYLOAD(mac) == ETH_ALEN && i < ETH_ALEN; i++)
    link->mac = link->mac << 8 | ((const uint8_t *)RTA_DATA(mac))[i];
}

bool setup_read_link(unsigned index, setup_link *link) {
  *link = (setup_link){.index = index};
  return ask(RTM_GETLINK, NLM_F_ACK, (struct ifinfomsg){.ifi_index = (int)index}, take_link, link);
}

bool setup_set_link(unsigned index, bool up) {
  const struct ifinfomsg change = {
      .ifi_index = (int)index, .ifi_flags = up ? IFF_UP : 0, .ifi_change = IFF_UP};
  return ask(RTM_SETLINK, NLM_F_ACK, change, NULL, NULL);
}

typedef struct visitor {
  void (*visit)(void *context, const setup_use *use);
  void *context;
} visitor;

static void take_address(void *context, const struct nlmsghdr *message) {
  const visitor *v = context;
  struct ifaddrmsg *head = NLMSG_DATA(message);
  const uint32_t address = ntohl(number(IFA_RTA(head), IFA_PAYLOAD(message), IFA_LOCAL));
  v->visit(v->context, &(setup_use){{address, head->ifa_prefixlen}, head->ifa_index});
}

static void take_route(void *context, const struct nlmsghdr *message) {
  const visitor *v = context;
  struct rtmsg *head = NLMSG_DATA(message);
  struct rtattr *all = RTM_RTA(head);
  const long bytes = RTM_PAYLOAD(message);
  if (head->rtm_flags & RTM_F_CLONED) return;
  v->visit(v->context, &(setup_use){.range = {ntohl(number(all, bytes, RTA_DST)), head->rtm_dst_len},
                                    .index = number(all, bytes, RTA_OIF),
                                    .metric = number(all, bytes, RTA_PRIORITY),
                                    .route = true,
                                    .implied = head->rtm_protocol == RTPROT_KERNEL});
}

bool setup_each_use(void (*visit)(void *context, const setup_use *use), void *context) {
  const struct ifinfomsg ipv4 = {.ifi_family = AF_INET};
  visitor v = {visit, context};
  return ask(RTM_GETADDR, NLM_F_DUMP, ipv4, take_address, &v) &&
         ask(RTM_GETROUTE, NLM_F_DUMP, ipv4, take_route, &v);
}
