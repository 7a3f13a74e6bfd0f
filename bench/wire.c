/* Measures the links through the fabric, from host memory to host memory. */
#include "base/clock.h"
#include "bench/fatal.h"
#include "bench/watchdog.h"

enum { MESSAGE_BYTES = 1 << 20, WINDOW = 8, TRIAL_MESSAGES = 2 * WINDOW, ROUNDS = 3 };
static const double round_seconds = 0.06;

void survey_links(const fabric_api *fabric, const team *ranks, layout *links) {
  arx_node_address card = fabric->arx_fabric_address(), cards[ARX_MAX_RANKS];
  team_gather(ranks, &card, cards, sizeof card);
  for (int rank = 0; rank < ranks->world; rank++) links->nodes[rank] = cards[rank].node;
  arx_error error;
  if (fabric->arx_fabric_wait_for_peers(cards, (size_t)ranks->world, &error)) die("%s", error.text);
  team_barrier(ranks);
  int hops[ARX_MAX_RANKS] = {0};
  for (int rank = 0; rank < ranks->world; rank++)
    if (rank != ranks->rank) hops[rank] = fabric->arx_fabric_reach(links->nodes[rank]).hops;
  team_gather(ranks, hops, links->hops, sizeof hops);
  box_lanes *mine = &links->lanes[ranks->rank];
  mine->count = (int)fabric->arx_fabric_lanes(mine->at, MOST_LANES);
  team_gather(ranks, mine, links->lanes, sizeof *mine);
  links->known = true;
}

typedef struct stream {
  bool sends;
  arx_flow *flow;
  arx_region *region;
  char *buffer;
  arx_request *requests[WINDOW];
  uint64_t posted, done;
} stream;

static bool succeeded(const fabric_api *fabric, const stream *way, arx_status status) {
  if (status != ARX_OK && status != ARX_AGAIN) die("%s", fabric->arx_flow_error(way->flow)->text);
  return status == ARX_OK;
}

static void advance(const fabric_api *fabric, stream *way, uint64_t goal) {
  size_t slot = way->posted % WINDOW, bytes;
  if (way->posted < goal && way->posted - way->done < WINDOW) {
    char *data = way->buffer + slot * MESSAGE_BYTES;
    way->posted += succeeded(
        fabric, way,
        way->sends ? fabric->arx_send(way->flow, data, MESSAGE_BYTES, way->region, &way->requests[slot])
                   : fabric->arx_recv(way->flow, data, MESSAGE_BYTES, way->region, &way->requests[slot]));
  }
  if (way->done < way->posted &&
      succeeded(fabric, way, fabric->arx_test(way->requests[way->done % WINDOW], &bytes))) {
    way->done++;
    watchdog_beat();
  }
}

/* Returns the seconds that it took. */
static double exchange(const fabric_api *fabric, stream ways[2], uint64_t messages) {
  const uint64_t start = arx_now(), goal = ways[0].done + messages;
  while (ways[0].done < goal || ways[1].done < goal) {
    advance(fabric, &ways[0], goal);
    advance(fabric, &ways[1], goal);
    fabric->arx_progress();
  }
  return (double)(arx_now() - start) / ARX_SECOND;
}

static void open_streams(const fabric_api *fabric, const team *ranks, int peer, stream ways[2]) {
  char handle[ARX_HANDLE_BYTES] = {0}, handles[ARX_MAX_RANKS][ARX_HANDLE_BYTES];
  arx_error error;
  if (peer >= 0 && fabric->arx_listen(0, handle, &ways[0].flow, &error)) die("%s", error.text);
  team_gather(ranks, handle, handles, sizeof handle);
  if (peer < 0) return;
  if (fabric->arx_connect(handles[peer], &ways[1].flow, &error)) die("%s", error.text);
  ways[1].sends = true;
  for (stream *way = ways; way < ways + 2; way++) {
    while (!succeeded(fabric, way, fabric->arx_flow_ready(way->flow))) arx_sleep(100 * ARX_US);
    way->buffer = memset(allocate(WINDOW, MESSAGE_BYTES), 0x5a, (size_t)WINDOW * MESSAGE_BYTES);
    if (fabric->arx_register(way->flow, way->buffer, (size_t)WINDOW * MESSAGE_BYTES, &way->region, &error))
      die("%s", error.text);
  }
}

/* Between rank 0 and its nearest rank, both ways at once. A limit is wanted, so the best round counts. */
static double measure_gbps(const fabric_api *fabric, const team *ranks, const layout *links) {
  static stream ways[2];
  int nearest = 1;
  for (int rank = 2; rank < ranks->world; rank++)
    if (links->hops[0][rank] < links->hops[0][nearest]) nearest = rank;
  const int peer = ranks->rank == 0 ? nearest : ranks->rank == nearest ? 0 : -1;
  open_streams(fabric, ranks, peer, ways);
  double best = 0, messages = TRIAL_MESSAGES;
  for (int round = 0; round <= ROUNDS; round++) {
    double mine = peer < 0 ? 0 : exchange(fabric, ways, (uint64_t)messages), all[ARX_MAX_RANKS];
    team_gather(ranks, &mine, all, sizeof mine);
    watchdog_beat();
    double per_second = messages / fmax(all[0], all[nearest]);
    best = fmax(best, per_second * MESSAGE_BYTES * 8 / 1e9);
    messages = floor(fmax(TRIAL_MESSAGES, per_second * round_seconds));
  }
  return best;
}

void study_wire(const worker *self) {
  const fabric_api fabric = load_fabric();
  arx_error error;
  if (fabric.arx_fabric_start(&error)) die("%s", error.text);
  survey_links(&fabric, &self->team, &self->findings->links);
  self->findings->measured_gbps = measure_gbps(&fabric, &self->team, &self->findings->links);
}
