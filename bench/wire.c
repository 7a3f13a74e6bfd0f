/* Measures the links between boxes through arx's fabric, from CPU memory to CPU memory. */
#include <sys/param.h>

#include "bench/worker.h"

#define TEST_WINDOW (60 * ARX_MS)

void gather_links(layout *links) {
  const team *ranks = &worker.team;
  arx_node_address address = arx_fabric_address(), addresses[ARX_MAX_RANKS];
  team_gather(ranks, &address, addresses, sizeof address);
  for (int rank = 0; rank < ranks->world; rank++) links->nodes[rank] = addresses[rank].node;
  arx_error error;
  if (arx_fabric_wait_for_peers(addresses, (size_t)ranks->world, &error)) die("%s", error.text);
  team_barrier(ranks);
  int hops[ARX_MAX_RANKS] = {0};
  for (int rank = 0; rank < ranks->world; rank++)
    if (rank != ranks->rank) hops[rank] = arx_fabric_reach(links->nodes[rank]).hops;
  team_gather(ranks, hops, links->hops, sizeof hops);
  box_lanes *mine = &links->lanes[ranks->rank];
  mine->count = (int)arx_fabric_lanes(mine->at, MAX_LANES);
  team_gather(ranks, mine, links->lanes, sizeof *mine);
  links->world = ranks->world;
  for (int from = 0; from < ranks->world; from++)
    for (int to = 0; to < ranks->world; to++) links->max_hops = MAX(links->max_hops, links->hops[from][to]);
}

static const char *keep_watchdog_quiet(void *unused) {
  watchdog_heartbeat();
  return unused;
}

/* The rate at which a box sends while it also receives, measured between rank 0 and its nearest rank. */
static double measure_gbps(const team *ranks, const layout *links) {
  int nearest = 1;
  for (int rank = 2; rank < ranks->world; rank++)
    if (links->hops[0][rank] < links->hops[0][nearest]) nearest = rank;
  char handle[ARX_HANDLE_BYTES] = {0}, handles[ARX_MAX_RANKS][ARX_HANDLE_BYTES];
  arx_flow *listener = NULL;
  arx_lane_figures figures[ARX_MAX_RANKS] = {0};
  arx_error error;
  if ((!ranks->rank || ranks->rank == nearest) && arx_listen(ARX_FLOW_BATCH_CTS, handle, &listener, &error))
    die("%s", error.text);
  team_gather(ranks, handle, handles, sizeof handle);
  const cluster_test test = {CLUSTER_ALL_LANES, TEST_WINDOW,
                             arx_now() + (uint64_t)ranks->timeout_s * ARX_SECOND, keep_watchdog_quiet};
  if (listener && cluster_test_run(&test, listener, handles[ranks->rank ? 0 : nearest],
                                   ranks->rank ? NULL : figures, &error))
    die("%s", error.text);
  team_gather(ranks, figures, figures, sizeof *figures);
  return figures[0].both_ways_gbps / 2; /* both_ways_gbps adds up the two directions */
}

void measure_wire(void) {
  arx_error error;
  if (arx_fabric_start(&error)) die("%s", error.text);
  gather_links(&worker.this_world->links);
  worker.this_world->measured_gbps = measure_gbps(&worker.team, &worker.this_world->links);
}
