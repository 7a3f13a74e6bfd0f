/* Pairs of ports that have heard each other, and which of them become lanes. */
#ifndef ARX_TRANSPORT_CANDIDATES_H
#define ARX_TRANSPORT_CANDIDATES_H

#include "transport/gate.h"
#include "transport/lane.h"

enum { ARX_MAX_CANDIDATES = 1024 };

typedef struct arx_candidate {
  uint64_t number;
  const arx_gate *gate; /* NULL for a process on this box */
  arx_hello hello;
  int score;
  unsigned failures, failed_tests;
  uint64_t first_heard_at, heard_at, failed_at, retry_at;
  bool warned;
  bool claims; /* its two devices, against worse candidates */
} arx_candidate;

typedef struct arx_candidates {
  size_t count;
  uint64_t last_number;
  bool pending; /* a first attempt is yet to be made, by either end */
  arx_candidate all[ARX_MAX_CANDIDATES];
} arx_candidates;

/* Returns whether the pair is new, or back after a silence. */
bool arx_candidates_heard(arx_fabric *f, arx_candidates *candidates, const arx_gate *gate,
                          const arx_hello *hello);
void arx_candidates_forget_gate(arx_candidates *candidates, const arx_gate *gate);
void arx_candidates_lane_ended(arx_candidates *candidates, const arx_lane *lane);

/* Gives each device at most one lane to each neighbour. The node with the lower id dials. */
void arx_candidates_tick(arx_fabric *f, arx_candidates *candidates);

#endif
