#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <unistd.h>

#include "cli/setup/apply.h"

/* The state of the checks on one address of another box. */
typedef struct target {
  bool answered, connected;
  int tcp; /* a socket, or 0 until it is needed */
} target;

/* A ping's sequence number is its target's index: lane * SETUP_MAX_BOXES + box. A lane here is a setup_lane
 * (plan.h): one subnet of the plan, with the ports that are on it. */
static target targets[SETUP_MAX_LANES * SETUP_MAX_BOXES];

static arx_status check_port_has(const setup_box *box, const setup_assignment *own, bool is_route,
                                 uint32_t address, arx_error *error) {
  const unsigned index = box->found[own->port].index, metric = is_route ? ARX_RING_ROUTE_METRIC : 0;
  setup_link link;
  setup_read_link(index, &link);
  for (const setup_entry *e = box->entries; link.mtu == own->mtu && e < box->entries + box->entry_count; e++)
    if (e->index == index && e->route == is_route && e->range.address == address && e->metric == metric)
      return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "netplan accepted the new file, but %s does not have %s%s with an MTU of %u; look for a "
                  "NetworkManager profile or a file in /etc/systemd/network that claims the port",
                  own->name, is_route ? "a route to " : "", setup_show(address).text, own->mtu);
}

arx_status setup_verify_ports(setup_box *box, const setup_plan *plan, arx_error *error) {
  if (setup_read_entries(box, error)) return error->status;
  for (const setup_assignment *own = plan->own; own < plan->own + plan->own_count; own++) {
    if (check_port_has(box, own, false, own->address, error)) return error->status;
    for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++)
      if (lane->via_port == own->port && check_port_has(box, own, true, lane->subnet, error))
        return error->status;
  }
  return ARX_OK;
}

/* Sends an ICMP echo request that fills `mtu`. The payload is zeros, which add nothing to the checksum. */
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

static void receive_pings(int fd) {
  struct {
    struct iphdr ip;
    struct icmphdr icmp;
  } in;
  while (recv(fd, &in, sizeof in, 0) == sizeof in) {
    const unsigned sequence = ntohs(in.icmp.un.echo.sequence);
    if (in.icmp.type == ICMP_ECHOREPLY && ntohs(in.icmp.un.echo.id) == (uint16_t)getpid() &&
        sequence < sizeof targets / sizeof *targets)
      targets[sequence].answered = true;
  }
}

/* Whether TCP reaches the target yet, which pings do not prove: some firewalls forward only pings. A refused
 * connection counts as success, since the refusal came from the target. */
static bool try_tcp(target *t, const struct sockaddr_in *to) {
  if (t->connected) return true;
  if (t->tcp <= 0) t->tcp = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  t->connected = !connect(t->tcp, (const struct sockaddr *)to, sizeof *to) || errno == ECONNREFUSED;
  if (t->connected) close(t->tcp);
  return t->connected;
}

arx_status setup_verify_peers(setup_box *box, const setup_plan *plan, arx_error *error) {
  static int icmp = -1;
  if (icmp < 0) icmp = socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_ICMP);
  if (icmp < 0 || setsockopt(icmp, IPPROTO_IP, IP_MTU_DISCOVER, &(int){IP_PMTUDISC_PROBE}, sizeof(int)))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot make a socket for pings: %m");
  receive_pings(icmp);
  unsigned routed_mtu = SETUP_MAX_MTU;
  for (int l = 0; l < plan->lane_count; l++)
    if (plan->lanes[l].mtu < routed_mtu) routed_mtu = plan->lanes[l].mtu;
  bool lane_is_dead = false; /* a dead lane breaks routes too, so its error takes priority */
  error->status = ARX_OK;
  for (int i = 0; i < plan->lane_count * SETUP_MAX_BOXES; i++) {
    const setup_lane *lane = &plan->lanes[i / SETUP_MAX_BOXES];
    const int peer = i % SETUP_MAX_BOXES, port = lane->port_of[plan->self];
    const bool routed = lane->via_box != SETUP_NONE;
    if (peer >= plan->box_count || peer == plan->self || lane->port_of[peer] == SETUP_NONE) continue;
    if (!routed && port == SETUP_NONE) continue;
    const uint32_t address = setup_address(lane->subnet, peer);
    const struct sockaddr_in to = {AF_INET, htons(box->ip_port), {htonl(address)}};
    if (!targets[i].answered) send_ping(icmp, &to, (uint16_t)i, routed ? routed_mtu : lane->mtu);
    if ((targets[i].answered && (!routed || try_tcp(&targets[i], &to))) || lane_is_dead) continue;
    lane_is_dead = !routed;
    if (routed)
      arx_fail(error, ARX_ERROR_SYSTEM,
               "the route to %s (on %s) through %s does not carry %s; a firewall must let the boxes forward "
               "it, after a reboot too. With Docker, put \"ip-forward-no-drop\": true in "
               "/etc/docker/daemon.json on every box, and reboot",
               setup_show(address).text, plan->boxes[peer].name, plan->boxes[lane->via_box].name,
               targets[i].answered ? "TCP" : "pings");
    else
      arx_fail(
          error, ARX_ERROR_SYSTEM,
          "%s (on %s) does not answer pings of %u bytes from %s; let the firewalls pass ICMP echo on the "
          "ports, and check the cable and the switch",
          setup_show(address).text, plan->boxes[peer].name, lane->mtu, box->record.ports[port].name);
  }
  return error->status;
}
