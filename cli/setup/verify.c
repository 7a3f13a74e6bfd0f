#include "cli/setup/verify.h"

#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <unistd.h>

#include "base/settings.h"

typedef struct search {
  setup_entry wanted;
  bool found;
} search;

static void compare_entry(void *context, const setup_entry *entry) {
  search *s = context;
  s->found |= entry->route == s->wanted.route && entry->index == s->wanted.index &&
              entry->range.address == s->wanted.range.address && entry->metric == s->wanted.metric;
}

arx_status setup_verify_ports(void *verifier, arx_error *error) {
  const setup_verifier *v = verifier;
  const setup_plan *plan = v->plan;
  for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
    const bool routed = lane->first_lane != SETUP_NONE;
    const setup_lane *own = routed ? &plan->lanes[lane->first_lane] : lane;
    const int port = own->port_of[plan->self];
    if (port == SETUP_NONE) continue;
    const uint32_t address = routed ? lane->subnet : setup_address(lane->subnet, plan->self);
    search s = {{{address}, v->box->found[port].index, routed ? ARX_RING_ROUTE_METRIC : 0, routed}};
    setup_link link;
    if (!setup_each_entry(compare_entry, &s) || !s.found || !setup_read_link(s.wanted.index, &link) ||
        link.mtu != own->mtu)
      return arx_fail(error, ARX_ERROR_SYSTEM,
                      "netplan took the plan, but %s does not have %s%s with an MTU of %u; look for a "
                      "NetworkManager profile or a file in /etc/systemd/network that claims the port",
                      v->box->record.ports[port].name, routed ? "a route to " : "", setup_show(address).text,
                      own->mtu);
  }
  return ARX_OK;
}

/* The sequence number is the target's place in the table. The payload is zeros, which add nothing to the
 * checksum. */
static void send_ping(int fd, const struct sockaddr_in *to, uint16_t sequence, unsigned mtu) {
  union {
    struct icmphdr head;
    char bytes[SETUP_MAX_MTU];
  } ping = {.bytes = {ICMP_ECHO}};
  const uint16_t id = (uint16_t)getpid();
  const uint32_t sum = (ICMP_ECHO << 8) + id + sequence;
  ping.head.un.echo.id = htons(id);
  ping.head.un.echo.sequence = htons(sequence);
  ping.head.checksum = htons((uint16_t) ~(sum + (sum >> 16)));
  sendto(fd, &ping, mtu - sizeof(struct iphdr), 0, (const struct sockaddr *)to, sizeof *to);
}

static void receive_pings(setup_verifier *v) {
  struct {
    struct iphdr ip;
    struct icmphdr icmp;
  } in;
  while (recv(v->icmp, &in, sizeof in, 0) == sizeof in) {
    const unsigned sequence = ntohs(in.icmp.un.echo.sequence), lane = sequence / SETUP_MAX_BOXES;
    if (in.icmp.type == ICMP_ECHOREPLY && ntohs(in.icmp.un.echo.id) == (uint16_t)getpid() &&
        lane < SETUP_MAX_LANES)
      v->targets[lane][sequence % SETUP_MAX_BOXES].answered = true;
  }
}

/* Some firewalls forward pings and nothing else. A refusal shows as well as an accept that TCP gets there. */
static bool try_tcp(struct setup_target *target, const struct sockaddr_in *to) {
  if (target->connected) return true;
  if (target->tcp <= 0) target->tcp = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  target->connected = !connect(target->tcp, (const struct sockaddr *)to, sizeof *to) || errno == ECONNREFUSED;
  if (target->connected) close(target->tcp);
  return target->connected;
}

arx_status setup_verify_peers(void *verifier, arx_error *error) {
  setup_verifier *v = verifier;
  const setup_plan *plan = v->plan;
  long tcp_port;
  if (arx_setting_number(ARX_SET_PORT, &tcp_port, error)) return error->status;
  if (v->icmp <= 0) v->icmp = socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_ICMP);
  if (setsockopt(v->icmp, IPPROTO_IP, IP_MTU_DISCOVER, &(int){IP_PMTUDISC_PROBE}, sizeof(int)))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot make a socket for pings: %m");
  receive_pings(v);
  unsigned routed_mtu = SETUP_MAX_MTU;
  for (int l = 0; l < plan->lane_count; l++)
    if (plan->lanes[l].mtu < routed_mtu) routed_mtu = plan->lanes[l].mtu;
  bool lane_is_dead = false; /* which explains a dead route, and so is the one to name */
  error->status = ARX_OK;
  for (int l = 0; l < plan->lane_count; l++) {
    const setup_lane *lane = &plan->lanes[l];
    const bool routed = lane->first_lane != SETUP_NONE;
    for (int box = 0; box < plan->box_count && (routed || lane->port_of[plan->self] != SETUP_NONE); box++) {
      if (box == plan->self || lane->port_of[box] == SETUP_NONE) continue;
      struct setup_target *target = &v->targets[l][box];
      const uint32_t address = setup_address(lane->subnet, box);
      const struct sockaddr_in to = {AF_INET, htons((uint16_t)tcp_port), {htonl(address)}};
      if (!target->answered)
        send_ping(v->icmp, &to, (uint16_t)(l * SETUP_MAX_BOXES + box), routed ? routed_mtu : lane->mtu);
      if ((target->answered && (!routed || try_tcp(target, &to))) || lane_is_dead) continue;
      lane_is_dead = !routed;
      if (routed)
        arx_fail(
            error, ARX_ERROR_SYSTEM,
            "the route to %s of %s, by way of %s, does not carry %s; a firewall must let the boxes forward "
            "it, after a reboot too. With Docker, put \"ip-forward-no-drop\": true in "
            "/etc/docker/daemon.json "
            "on every box, and reboot",
            setup_show(address).text, plan->boxes[box].name, plan->boxes[lane->first_box].name,
            target->answered ? "TCP" : "pings");
      else
        arx_fail(
            error, ARX_ERROR_SYSTEM,
            "%s of %s does not answer pings of %u bytes from %s; let the firewalls pass ICMP echo on the "
            "ports, and check the cable and the switch",
            setup_show(address).text, plan->boxes[box].name, lane->mtu,
            v->box->record.ports[lane->port_of[plan->self]].name);
    }
  }
  return error->status;
}
