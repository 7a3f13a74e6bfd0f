/* The bandwidth test between two processes, from host memory to host memory. The leader does all the timing,
 * from before it asks for anything until everything has arrived, so a delay can never flatter a figure. */
#ifndef ARX_CLUSTER_BANDWIDTH_H
#define ARX_CLUSTER_BANDWIDTH_H

#include "topology/cabling.h"
#include "transport/fabric.h"

/* A test of a fast lane takes CLUSTER_TEST_WINDOWS windows. */
enum { CLUSTER_ALL_LANES = -1, CLUSTER_TEST_ROUNDS = 2, CLUSTER_TEST_WINDOWS = 1 + 3 * CLUSTER_TEST_ROUNDS };

typedef struct cluster_test {
  int lane_id;     /* at this node; or CLUSTER_ALL_LANES */
  uint64_t window; /* for which each burst is sent */
  uint64_t deadline;
  const char *(*poll)(void *context); /* called about every millisecond; returns NULL, or a reason to abort */
  void *context;
} cluster_test;

/* Both ends call it, each with its own flow from arx_listen (ARX_FLOW_BATCH_CTS), which it closes, and the
 * other's handle. The end that passes `figures` leads, and one_way_gbps[0] is from that end. One test runs at
 * a time. */
arx_status cluster_test_run(const cluster_test *test, arx_flow *listener, const void *peer_handle,
                            arx_lane_figures *figures, arx_error *error);

#endif
