#include "fused_kernels/schedule/schedule.h"

#include <string.h>

typedef uint32_t rank_set;

static rank_set only(int rank) { return UINT32_C(1) << rank; }

static rank_set neighbours_of(const rank_set *edges, rank_set ranks) {
  rank_set found = 0;
  for (; ranks; ranks &= ranks - 1) found |= edges[__builtin_ctz(ranks)];
  return found;
}

static rank_set component_of(const rank_set *edges, int rank) {
  rank_set found = only(rank);
  for (rank_set before = 0; found != before;) {
    before = found;
    found |= neighbours_of(edges, found);
  }
  return found;
}

/* Chooses the pairs of ranks that get a flow. A flow that the fabric must relay costs a copy, so it is used
 * only between ranks that cheaper flows leave unconnected. */
static void choose_edges(const arx_distances *distances, rank_set *edges) {
  int world = distances->world;
  for (uint64_t cost = 1; cost <= UINT8_MAX; cost++) {
    rank_set joined[ARX_MAX_RANKS];
    for (int a = 0; a < world; a++) joined[a] = component_of(edges, a);
    for (int a = 0; a < world; a++) {
      for (int b = 0; b < world; b++) {
        bool due = arx_max(distances->cost[a][b], distances->cost[b][a]) == cost;
        if (due && !(joined[a] & only(b))) edges[a] |= only(b);
      }
    }
  }
}

/* If the ranks form a ring, sets `behind` to each rank's predecessor on it. Otherwise `behind` stays
 * empty. */
static void orient_ring(const rank_set *edges, int world, rank_set *behind) {
  for (int rank = 0; rank < world; rank++) {
    if (__builtin_popcount(edges[rank]) != 2) return;
  }
  for (int rank = 0, step = 0; step < world; step++) {
    int next = __builtin_ctz(edges[rank] & ~behind[rank]);
    behind[next] = only(rank);
    rank = next;
  }
}

static int least_loaded(rank_set candidates, const int *load) {
  int best = __builtin_ctz(candidates);
  for (; candidates; candidates &= candidates - 1) {
    if (load[__builtin_ctz(candidates)] < load[best]) best = __builtin_ctz(candidates);
  }
  return best;
}

/* Builds the tree of `origin`, breadth first. `load` counts the chunks that each rank forwards. If a rank has
 * several equally near parents, it prefers its predecessor on a ring. Otherwise it takes the least loaded
 * parent, so that loads stay even. */
static void grow_tree(const rank_set *edges, const rank_set *behind, int origin, int *load, int *parent) {
  parent[origin] = origin;
  for (rank_set seen = only(origin), level = seen; level;) {
    rank_set next = neighbours_of(edges, level) & ~seen;
    for (rank_set left = next; left; left &= left - 1) {
      int rank = __builtin_ctz(left);
      parent[rank] = least_loaded(level & (level & behind[rank] ? behind[rank] : edges[rank]), load);
      for (int hop = parent[rank]; hop != origin; hop = parent[hop]) load[hop]++;
    }
    seen |= next;
    level = next;
  }
}

/* Links the ranks in the order of a depth-first walk, which on a ring goes round it. */
static void make_chain(const rank_set *edges, arx_chain *chain) {
  int path[ARX_MAX_RANKS] = {0}, last = 0;
  rank_set seen = only(0);
  for (int depth = 0; depth >= 0;) {
    rank_set unseen = edges[path[depth]] & ~seen;
    if (!unseen) {
      depth--;
      continue;
    }
    int rank = path[++depth] = __builtin_ctz(unseen);
    seen |= only(rank);
    chain->previous[rank] = last;
    last = chain->next[last] = rank;
  }
  chain->previous[0] = last;
  chain->next[last] = 0;
}

void arx_grow_trees(const arx_distances *distances, arx_trees *trees) {
  rank_set edges[ARX_MAX_RANKS] = {0};
  rank_set behind[ARX_MAX_RANKS] = {0};
  int load[ARX_MAX_RANKS] = {0};
  memset(trees, 0, sizeof *trees);
  trees->world = distances->world;
  choose_edges(distances, edges);
  orient_ring(edges, trees->world, behind);
  make_chain(edges, &trees->chain);
  for (int origin = 0; origin < trees->world; origin++) {
    grow_tree(edges, behind, origin, load, trees->parent[origin]);
  }
}

/* The rank to which `rank` sends the chunk that goes from `origin` to `destination`, or -1 if `rank` is not
 * on that path. */
static int next_hop(const arx_trees *trees, int origin, int destination, int rank) {
  for (int hop = destination; hop != origin; hop = trees->parent[origin][hop]) {
    if (trees->parent[origin][hop] == rank) return hop;
  }
  return -1;
}

static void add_send(arx_schedule *schedule, arx_transfer chunk, int peer) {
  chunk.sends = true;
  chunk.delivers = false;
  chunk.peer = peer;
  schedule->transfer[schedule->transfers++] = chunk;
  schedule->sends++;
}

/* Adds a receive, and returns the template for the sends that forward its chunk. */
static arx_transfer add_receive(arx_schedule *schedule, arx_transfer chunk, int peer) {
  chunk.peer = peer;
  schedule->transfer[schedule->transfers] = chunk;
  chunk.after = schedule->transfers++;
  return chunk;
}

/* Adds the transfers with which `rank` receives and sends the gathered chunk of `origin`. Peers are taken in
 * order from `rank` on, so that the ranks do not all send to the same peer first. */
static void add_gathered(const arx_trees *trees, int rank, int origin, arx_schedule *schedule) {
  const int *parent = trees->parent[origin];
  arx_transfer chunk = {
      .delivers = true, .origin = origin, .destination = ARX_EVERYONE, .fifo = origin, .after = ARX_DOORBELL};
  if (origin != rank) chunk = add_receive(schedule, chunk, parent[rank]);
  for (int forwards = 1; forwards >= 0; forwards--) { /* first to the ranks that must forward it */
    for (int step = 1; step < trees->world; step++) {
      int child = (rank + step) % trees->world;
      bool has_children = false;
      for (int other = 0; other < trees->world; other++) has_children |= parent[other] == child;
      if (parent[child] == rank && has_children == forwards) add_send(schedule, chunk, child);
    }
  }
}

static void add_scattered(const arx_trees *trees, int rank, int origin, arx_schedule *schedule) {
  int from = trees->parent[origin][rank];
  arx_transfer chunk = {.origin = origin, .after = ARX_DOORBELL};
  for (int forwards = 1; forwards >= 0; forwards--) {
    for (int step = 1; step < trees->world; step++) {
      chunk.destination = (rank + step) % trees->world;
      int hop = next_hop(trees, origin, chunk.destination, rank);
      if (hop < 0 || (hop != chunk.destination) != forwards) continue;
      chunk.fifo = origin == rank ? arx_outgoing_fifo(rank, chunk.destination) : schedule->fifos++;
      add_send(schedule, origin == rank ? chunk : add_receive(schedule, chunk, from), hop);
    }
  }
  if (origin == rank) return;
  chunk.delivers = true;
  chunk.destination = rank;
  chunk.fifo = arx_incoming_fifo(ARX_SCATTER, trees->world, rank, origin);
  add_receive(schedule, chunk, from);
}

void arx_make_schedule(const arx_trees *trees, arx_exchange exchange, int rank, arx_schedule *schedule) {
  schedule->transfers = schedule->sends = 0;
  schedule->fifos = exchange != ARX_SCATTER ? trees->world : 2 * (trees->world - 1);
  for (int step = 0; step < trees->world; step++) {
    (exchange != ARX_SCATTER ? add_gathered : add_scattered)(trees, rank, (rank + step) % trees->world,
                                                             schedule);
  }
}

int arx_matching_receive(const arx_schedule *theirs, const arx_transfer *send) {
  int position = 0;
  for (const arx_transfer *transfer = theirs->transfer; transfer < theirs->transfer + theirs->transfers;
       transfer++) {
    if (transfer->sends) continue;
    if (transfer->origin == send->origin && transfer->destination == send->destination) return position;
    position++;
  }
  return -1;
}
