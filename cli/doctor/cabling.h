/* The boxes and the lanes between them, whichever processes showed them, and what was measured. */
#ifndef ARX_CLI_DOCTOR_CABLING_H
#define ARX_CLI_DOCTOR_CABLING_H

#include "cli/doctor/adapter.h"
#include "cli/doctor/bootstrap.h"
#include "topology/route.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  DOCTOR_MAX_BOXES = ARX_MAX_NODES,
  DOCTOR_MAX_LANES = 1024,
  DOCTOR_NO_BOX = -1,
  DOCTOR_TUNER_BYTES = 64,
  DOCTOR_BOX_NAME_BYTES = sizeof((arx_node *)0)->name
};

/* What a doctor tells the others of its box. It crosses the wire. */
typedef struct doctor_card {
  int32_t nccl_version;
  uint16_t transport;       /* a doctor_transport: that of a program started as it is */
  uint16_t roots;           /* PCIe roots with an RDMA device */
  uint32_t megabits;        /* of its fastest usable RDMA port */
  doctor_versions versions; /* of that port */
  doctor_bootstrap bootstrap;
} doctor_card;

typedef enum doctor_runs { DOCTOR_RUNS_RELAY, DOCTOR_RUNS_RANK, DOCTOR_RUNS_DOCTOR } doctor_runs;

/* The boxes after this one, the far one included. */
typedef struct doctor_way {
  int hops;
  uint8_t boxes[ARX_MAX_HOPS];
} doctor_way;

typedef struct doctor_box {
  uint64_t id;
  char name[DOCTOR_BOX_NAME_BYTES];
  doctor_runs runs; /* the last of these that it runs */
  bool has_card;
  doctor_card card;
  doctor_reach outward, inward;   /* from this box to its bootstrap, and from it to this box's */
  char tuner[DOCTOR_TUNER_BYTES]; /* equal on boxes that choose alike; empty when unknown */
  int way_count;                  /* of the route from this box: two where both ways round tie */
  doctor_way ways[2];
  int paths; /* on which a message is striped */
  bool tcp;
} doctor_box;

/* The best of all attempts. It crosses the wire. */
typedef struct doctor_figures {
  float latency_us;
  float one_way_gbps[2]; /* from each end */
  float both_ways_gbps;  /* the sum of the two directions */
  uint16_t attempts, successes;
} doctor_figures;

typedef struct doctor_end {
  int box, root;
  char device[ARX_NAME_BYTES];
} doctor_end;

typedef struct doctor_lane {
  doctor_end ends[2]; /* in the order of the boxes' names */
  bool rdma;
  int mtu;
  doctor_figures figures;
  char failure[ARX_ERROR_BYTES / 2]; /* of this doctor's last attempt */
  /* As of the last map: */
  bool measurable; /* it is RDMA, and has a doctor at each end */
  uint64_t peer;   /* the doctor at the far end, if this is the one at the near end; or 0 */
  uint16_t label, peer_label;
  uint64_t retry_at;
} doctor_lane;

typedef struct doctor_cabling {
  int box_count, lane_count; /* box 0 is this one */
  int most_edges;            /* of any map so far */
  doctor_box boxes[DOCTOR_MAX_BOXES];
  doctor_lane lanes[DOCTOR_MAX_LANES];
} doctor_cabling;

/* Adds what the map shows. Nothing is taken out, since a doctor that began earlier also ends earlier. */
void doctor_cabling_update(doctor_cabling *cabling, const arx_map *map);

int doctor_box_find(const doctor_cabling *cabling, uint64_t id);

/* By name, with numbers in numeric order. Every doctor gets the same order. */
int doctor_box_compare(const doctor_cabling *cabling, int a, int b);

/* The lane's end on this box, 0 or 1, or -1. */
int doctor_end_on(const doctor_lane *lane, int box);

static inline bool doctor_lane_joins(const doctor_lane *lane, int a, int b) {
  return a != b && doctor_end_on(lane, a) >= 0 && doctor_end_on(lane, b) >= 0;
}

/* Whether a lane ends at this port of this box. */
bool doctor_has_lane(const doctor_cabling *cabling, const arx_port *port);

/* A box with one PCIe root, if the twin of this box's port has lanes to such boxes alone. Otherwise NULL. */
const doctor_box *doctor_lacks_a_partner(const doctor_cabling *cabling, const arx_ports *ports,
                                         const doctor_adapter *adapters, size_t port);

/* Whether a node can be reached, is a doctor, and is not about to exit. */
bool doctor_is_present(const arx_map *map, int node);

typedef struct doctor_lane_text {
  char text[2 * (DOCTOR_BOX_NAME_BYTES + ARX_NAME_BYTES) + 8];
} doctor_lane_text;

/* As in "box0 rocep1s0f1 - box1 rocep1s0f0". */
doctor_lane_text doctor_lane_show(const doctor_cabling *cabling, const doctor_lane *lane);

#ifdef __cplusplus
}
#endif
#endif
