#include "cli/setup/print.h"

#include <limits.h>

/* A port's two functions share a wire, on which each would answer ARP for the other, and ask in its name.
 * On a ring, an answer may come back the other way round, which a strict rp_filter drops. */
static const struct {
  const char *name, *value;
  bool for_routes;
} sysctls[] = {
    {"arp_ignore", "1\n"}, {"arp_announce", "2\n"}, {"forwarding", "1\n", true}, {"rp_filter", "2\n", true}};

static void list_sysctls(const setup_plan *plan, const char *indent, bool present, FILE *to) {
  const setup_record *box = &plan->boxes[plan->self];
  for (unsigned port = 0; port < box->port_count; port++) {
    for (size_t i = 0; setup_lane_on(plan, port) && i < sizeof sysctls / sizeof *sysctls; i++) {
      if (sysctls[i].for_routes && !box->routes) continue;
      char key[NAME_MAX], path[PATH_MAX], now[16];
      /* With slashes, a dot in the interface's name stays a dot. */
      snprintf(key, sizeof key, "net/ipv4/conf/%s/%s", box->ports[port].name, sysctls[i].name);
      snprintf(path, sizeof path, "/proc/sys/%s", key);
      FILE *file = present ? fopen(path, "re") : NULL;
      const char *value = present ? NULL : sysctls[i].value;
      if (file) {
        value = fgets(now, sizeof now, file);
        fclose(file);
      }
      if (value) fprintf(to, "%s%s = %s", indent, key, value);
    }
  }
}

void setup_print_sysctls(const setup_plan *plan, FILE *to) {
  fputs("# Made by `arx setup`.\n", to);
  list_sysctls(plan, "", false, to);
}

void setup_print_present_sysctls(const setup_plan *plan, FILE *to) { list_sysctls(plan, "", true, to); }

static void print_lanes(const setup_plan *plan, FILE *to) {
  for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
    const char *between = ":";
    fprintf(to, "#   %s/%d", setup_show(lane->subnet).text, SETUP_PREFIX);
    for (int b = 0; b < plan->box_count; b++) {
      if (lane->port_of[b] == SETUP_NONE) continue;
      fprintf(to, "%s .%u %s %s", between, setup_address(0, b), plan->boxes[b].name,
              plan->boxes[b].ports[lane->port_of[b]].name);
      between = ",";
    }
    fputc('\n', to);
  }
}

static void print_routes(const setup_plan *plan, const setup_lane *through, FILE *to) {
  const char *heading = "      routes:\n";
  for (const setup_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count; lane++) {
    if (lane->first_lane != through - plan->lanes) continue;
    fprintf(to, "%s        - {to: %s/%d, via: %s, metric: %d}\n", heading, setup_show(lane->subnet).text,
            SETUP_PREFIX, setup_show(setup_address(through->subnet, lane->first_box)).text,
            ARX_RING_ROUTE_METRIC);
    heading = "";
  }
}

void setup_print_netplan(const setup_plan *plan, FILE *to) {
  const setup_record *box = &plan->boxes[plan->self];
  fprintf(to, "# /" SETUP_NETPLAN " of %s, made by `arx setup`. The lanes of all %d boxes:\n", box->name,
          plan->box_count);
  print_lanes(plan, to);
  fputs("network:\n  version: 2\n  ethernets:\n", to);
  for (unsigned port = 0; port < box->port_count; port++) {
    const setup_lane *lane = setup_lane_on(plan, port);
    if (!lane) continue;
    /* Optional, so that the box does not wait for its neighbour when it boots. */
    fprintf(to, "    \"%s\":\n      addresses: [%s/%d]\n      mtu: %d\n      optional: true\n",
            box->ports[port].name, setup_show(setup_address(lane->subnet, plan->self)).text, SETUP_PREFIX,
            SETUP_MTU);
    print_routes(plan, lane, to);
  }
  fputs("# It needs these sysctls, in /" SETUP_SYSCTLS ":\n", to);
  list_sysctls(plan, "#   ", false, to);
}
