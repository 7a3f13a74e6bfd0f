#include "cli/setup/print.h"

#include "cli/setup/sysctls.h"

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
    /* NetworkManager takes a port down if DHCP is on, as another file may have it, and finds no server.
     * Optional, so that the box does not wait for its neighbour when it boots. */
    fprintf(
        to,
        "    \"%s\":\n      addresses: [%s/%d]\n      dhcp4: false\n      mtu: %u\n      optional: true\n",
        box->ports[port].name, setup_show(setup_address(lane->subnet, plan->self)).text, SETUP_PREFIX,
        lane->mtu);
    print_routes(plan, lane, to);
  }
  fputs("# It needs these sysctls, in /" SETUP_SYSCTLS ":\n", to);
  const setup_sysctls sysctls = setup_planned_sysctls(plan);
  setup_print_sysctls(&sysctls, "#   ", to);
}
