#include "cli/setup/config.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/setup/box.h"

#define NETWORKD "/run/systemd/network/"
#define NM_PROFILES "/run/NetworkManager/system-connections/"

static void print_lanes(const setup_plan *plan, setup_file *to) {
  for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
    const char *between = ":";
    SETUP_APPEND(to, "#   %s/%d", setup_show(lane->subnet).text, SETUP_PREFIX);
    for (int b = 0; b < plan->box_count; b++) {
      if (lane->port_of[b] == SETUP_NONE) continue;
      SETUP_APPEND(to, "%s .%u %s %s", between, setup_address(0, b), plan->boxes[b].name,
                   plan->boxes[b].ports[lane->port_of[b]].name);
      between = ",";
    }
    SETUP_APPEND(to, "\n");
  }
}

static void print_routes(const setup_plan *plan, const setup_assignment *own, setup_file *to) {
  const char *heading = "      routes:\n";
  for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
    if (lane->via_port != own->port) continue;
    SETUP_APPEND(to, "%s        - {to: %s/%d, via: %s, metric: %d}\n", heading, setup_show(lane->subnet).text,
                 SETUP_PREFIX, setup_show(setup_address(own->subnet, lane->via_box)).text,
                 ARX_RING_ROUTE_METRIC);
    heading = "";
  }
}

void setup_print_netplan(const setup_plan *plan, setup_file *to) {
  SETUP_APPEND(to, "# /" SETUP_NETPLAN " of %s, made by `arx setup`. The lanes of all %d boxes:\n",
               plan->boxes[plan->self].name, plan->box_count);
  print_lanes(plan, to);
  SETUP_APPEND(to, "network:\n  version: 2\n  ethernets:\n");
  for (const setup_assignment *own = plan->own; own < plan->own + plan->own_count; own++) {
    SETUP_APPEND(to, "    \"%s\":\n      addresses: [%s/%d]\n", own->name, setup_show(own->address).text,
                 SETUP_PREFIX);
    /* Another file may turn DHCP on, and NetworkManager takes a port down if it finds no server. The port is
     * optional, so that the box does not wait for its neighbour when it boots. */
    SETUP_APPEND(to, "      dhcp4: false\n      mtu: %u\n      optional: true\n", own->mtu);
    print_routes(plan, own, to);
  }
  SETUP_APPEND(to, "# It needs these sysctls, in /" SETUP_SYSCTLS ":\n");
  setup_print_sysctls(plan, "#   ", to);
}

/* The ARP sysctls: a physical port's two interfaces share a cable, and by default each answers and sends ARP
 * for the other's address. `forwarding` and `rp_filter` are set only with --routes. On a ring a reply may
 * come the other way round, which strict reverse-path filtering (rp_filter = 1) would drop. */
void setup_print_sysctls(const setup_plan *plan, const char *indent, setup_file *to) {
  static const char *const lines[] = {"arp_ignore = 1", "arp_announce = 2", "forwarding = 1",
                                      "rp_filter = 2"};
  const int count = plan->boxes[0].routes ? 4 : 2;
  for (const setup_assignment *own = plan->own; own < plan->own + plan->own_count; own++)
    for (int i = 0; i < count; i++) SETUP_APPEND(to, "%s" SETUP_SYSCTL_KEY "\n", indent, own->name, lines[i]);
}

bool setup_next_sysctl(const char **text, setup_sysctl *s) {
  while (*(*text += strspn(*text, " \n"))) {
    const char *line = *text;
    *text = strchrnul(line, '\n');
    if (sscanf(line, "net/ipv4/conf/%15[^/]/%15[a-z_] = %15s", s->port, s->name, s->value) != 3) continue;
    snprintf(s->key, sizeof s->key, SETUP_SYSCTL_KEY, s->port, s->name);
    if (!strstr(*text, s->key)) return true;
  }
  return false;
}

arx_status setup_write_sysctls(const char *text, arx_error *error) {
  for (setup_sysctl s; setup_next_sysctl(&text, &s);) {
    FILE *to = fopen(setup_format("/proc/sys/%s", s.key).text, "we");
    if (to) fputs(s.value, to);
    if (to ? fclose(to) : errno != ENOENT)
      return arx_fail(error, ARX_ERROR_SYSTEM, "cannot set the sysctl %s: %m", s.key);
  }
  return ARX_OK;
}

/* Runs `netplan generate`. That rewrites every file, and networkd then resets each interface whose file has a
 * new inode or time. So the old files are kept as hidden hard links, and put back where the text is the
 * same. */
static arx_status generate(arx_error *error) {
  glob_t old = {0};
  glob(NETWORKD "10-netplan-*.network", 0, NULL, &old);
  for (size_t i = 0; i < old.gl_pathc; i++) {
    const setup_path kept = setup_format(NETWORKD ".arx-%zu", i);
    if (link(old.gl_pathv[i], kept.text)) unlink(kept.text);
  }
  const arx_status status = SETUP_RUN(error, "netplan", "generate");
  for (size_t i = 0; i < old.gl_pathc; i++) {
    const setup_path kept = setup_format(NETWORKD ".arx-%zu", i);
    if (!SETUP_RUN(NULL, "cmp", kept.text, old.gl_pathv[i])) rename(kept.text, old.gl_pathv[i]);
    unlink(kept.text);
  }
  globfree(&old);
  return status;
}

/* `netplan apply` resets every interface that netplan configures, the LAN and Wi-Fi included. So it is used
 * only to start a renderer (NetworkManager or networkd) that is not running. The file that netplan generates
 * shows a port's renderer. */
arx_status setup_reload(const char *sysctls, const char *awaited, arx_error *error) {
  if (generate(error)) return error->status;
  const bool networkd_runs = !SETUP_RUN(NULL, "networkctl", "reload");
  const bool manager_runs = !SETUP_RUN(NULL, "nmcli", "connection", "reload");
  for (setup_sysctl s; setup_next_sysctl(&sysctls, &s);) {
    setup_link link;
    if (strcmp(s.name, "arp_ignore")) continue;                    /* once for each port */
    if (!setup_read_link(if_nametoindex(s.port), &link)) continue; /* the port is gone for now */
    const setup_path profile = setup_format(NM_PROFILES "netplan-%s.nmconnection", s.port);
    const bool by_manager = !access(profile.text, F_OK);
    const bool by_networkd = !access(setup_format(NETWORKD "10-netplan-%s.network", s.port).text, F_OK);
    if ((by_networkd && !networkd_runs) || (by_manager && !manager_runs))
      return SETUP_RUN(error, "netplan", "apply");
    if (by_networkd && SETUP_RUN(error, "networkctl", "reconfigure", s.port)) return error->status;
    const char *seconds = strstr(awaited, s.key) ? "90" : "0";
    if (by_manager && link.carrier &&
        SETUP_RUN(error, "nmcli", "--wait", seconds, "connection", "up", "filename", profile.text))
      return error->status;
  }
  return ARX_OK;
}
