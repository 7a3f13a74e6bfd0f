#include "cli/setup/kernel.h"

#include <linux/if.h>
#include <linux/if_ether.h>
#include <string.h>

#include "topology/netlink.h"

static uint32_t number(const struct nlmsghdr *message, unsigned short type) {
  uint32_t value = 0;
  arx_netlink_get(message, type, &value, sizeof value);
  return value;
}

static void take_link(void *context, const struct nlmsghdr *message) {
  const struct ifinfomsg *head = NLMSG_DATA(message);
  const struct rtattr *kind =
      arx_netlink_find_nested(arx_netlink_find(message, IFLA_LINKINFO), IFLA_INFO_KIND);
  setup_link *link = context;
  link->mtu = number(message, IFLA_MTU);
  link->up = head->ifi_flags & IFF_UP;
  link->carrier = head->ifi_flags & IFF_LOWER_UP;
  /* Hardware has no kind, and a veth pair is a cable to Soft-RoCE. */
  link->stacked = number(message, IFLA_MASTER) || (kind && strcmp(RTA_DATA(kind), "veth"));
  uint8_t mac[ETH_ALEN] = {0};
  arx_netlink_get(message, IFLA_ADDRESS, mac, sizeof mac);
  for (int i = 0; i < ETH_ALEN; i++) link->mac = link->mac << 8 | mac[i];
}

bool setup_read_link(unsigned index, setup_link *link) {
  arx_netlink_request request = {.head.nlmsg_type = RTM_GETLINK, .link.ifi_index = (int)index};
  *link = (setup_link){.index = index};
  return arx_netlink_ask(&request, take_link, link);
}

bool setup_set_link(unsigned index, bool up) {
  arx_netlink_request request = {
      .head.nlmsg_type = RTM_SETLINK,
      .link = {.ifi_index = (int)index, .ifi_flags = up ? IFF_UP : 0, .ifi_change = IFF_UP}};
  return arx_netlink_ask(&request, NULL, NULL);
}

bool setup_set_mtu(unsigned index, uint32_t mtu) {
  arx_netlink_request request = {.head.nlmsg_type = RTM_SETLINK, .link.ifi_index = (int)index};
  arx_netlink_add(&request, IFLA_MTU, &mtu, sizeof mtu);
  return arx_netlink_ask(&request, NULL, NULL);
}

typedef struct visitor {
  void (*visit)(void *context, const setup_entry *entry);
  void *context;
} visitor;

static void take_entry(void *context, const struct nlmsghdr *message) {
  const visitor *v = context;
  const struct ifaddrmsg *address = NLMSG_DATA(message);
  const struct rtmsg *route = NLMSG_DATA(message);
  if (message->nlmsg_type == RTM_NEWADDR)
    v->visit(v->context,
             &(setup_entry){{ntohl(number(message, IFA_LOCAL)), address->ifa_prefixlen}, address->ifa_index});
  else if (!(route->rtm_flags & RTM_F_CLONED))
    v->visit(v->context, &(setup_entry){.range = {ntohl(number(message, RTA_DST)), route->rtm_dst_len},
                                        .index = number(message, RTA_OIF),
                                        .metric = number(message, RTA_PRIORITY),
                                        .route = true,
                                        .implied = route->rtm_protocol == RTPROT_KERNEL});
}

bool setup_each_entry(void (*visit)(void *context, const setup_entry *entry), void *context) {
  arx_netlink_request addresses = {{0, RTM_GETADDR, NLM_F_DUMP}, .address.ifa_family = AF_INET};
  arx_netlink_request routes = {{0, RTM_GETROUTE, NLM_F_DUMP}, .route.rtm_family = AF_INET};
  visitor v = {visit, context};
  return arx_netlink_ask(&addresses, take_entry, &v) && arx_netlink_ask(&routes, take_entry, &v);
}
