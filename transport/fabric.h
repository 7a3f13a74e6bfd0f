/* The fabric: reliable, ordered, one-way flows of messages between any two arx processes.
 *
 * A process has one fabric, whichever arx libraries it loads. The fabric finds its neighbours, relays for
 * others, and moves a flow to another route when a lane is lost; callers see none of that. It runs from
 * arx_fabric_start until the process exits. docs/internals.md explains how it works, and defines its words.
 *
 * Any thread may call these functions, and none blocks unless it says so. The calls on one flow's messages
 * (arx_send, arx_recv, arx_test) come from one thread at a time. This header is private to arx. */
#ifndef ARX_TRANSPORT_FABRIC_H
#define ARX_TRANSPORT_FABRIC_H

#include "transport/common/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The process ---- */

/* Starts the fabric. A later call only reads the devices again. */
arx_status arx_fabric_start(arx_error *error);

/* Call before the start, to find peers by broadcast on the LAN. Anyone there can then join, so this process
 * stays off the cables for good, and lets nobody into a job on them. */
void arx_fabric_use_open_lan(void);

/* Call with +1 for each new communicator, and -1 when it ends. While this process has a communicator or a
 * flow, a neighbour delays its own exit if this process has no other route than through that neighbour. */
void arx_fabric_add_users(int change);

/* For exit handlers. True if a signal handler called exit on a thread that held one of the fabric's locks; no
 * other call is then safe. The check tries the locks, and blocks for two seconds if one stays held. */
bool arx_fabric_is_interrupted(void);

/* This process's node id, which is random, and where it listens. */
arx_node_address arx_fabric_address(void);

/* Blocks until all of `peers` can be reached, and the first attempt at a lane to each neighbour has ended.
 * The limit is ARX_TIMEOUT_S, or ARX_ACCEPT_TIMEOUT_S while a peer is frozen (stopped, but its kernel
 * answers). */
arx_status arx_fabric_wait_for_peers(const arx_node_address *peers, size_t count, arx_error *error);

typedef struct arx_reach {
  int hops;                /* on the best route; 0 when there is none */
  bool tcp;                /* whether that route has a hop that is not RDMA */
  char box[ARX_BOX_BYTES]; /* empty when the process is unknown */
} arx_reach;

arx_reach arx_fabric_reach(uint64_t node);

/* Copies the map (topology/map.h), in which node 0 is this process. Some nodes may be out of reach. */
void arx_fabric_map(arx_map *map);

/* For a caller that waits for other nodes without blocking. Times are in nanoseconds. */
typedef struct arx_wait_state {
  uint64_t now, lane_timeout; /* the fabric's clock, and ARX_LANE_TIMEOUT_MS */
  bool settled;               /* no first attempt at a lane is still under way */
} arx_wait_state;

arx_wait_state arx_fabric_wait_state(void);

/* Checks a wait for `node` that has lasted `waited` nanoseconds. Returns ARX_AGAIN while it is within its
 * limit: ARX_ACCEPT_TIMEOUT_S if the node is reachable or frozen, and otherwise ARX_TIMEOUT_S. Past the
 * limit, the error reads "BOX has waited 30 s (ARX_TIMEOUT_S) for OTHER_BOX `purpose`". */
arx_status arx_fabric_check_wait(uint64_t node, uint64_t waited, const char *purpose, arx_error *error);

/* ---- Flows ----
 *
 * arx_listen makes the receiving end, and fills in a *handle*: ARX_HANDLE_BYTES that say how to reach that
 * end. The caller gets the handle to the sender by other means, such as NCCL's bootstrap. */

arx_status arx_listen(unsigned flags, void *handle, arx_flow **flow, arx_error *error);
arx_status arx_connect(const void *handle, arx_flow **flow, arx_error *error);

/* As arx_connect, but using only the lane with this id, which must lead to the listener. -1 means any. */
arx_status arx_connect_over(const void *handle, int lane, arx_flow **flow, arx_error *error);

/* arx_connect and arx_flow_ready in one, for a caller with nowhere to keep the flow meanwhile. The attempt's
 * state is kept in `handle`, and `*flow` is set only with ARX_OK. On failure `*lost` is as arx_flow_is_lost,
 * and every later call with that handle fails at once. `owner` is only a tag. An attempt that is no longer
 * polled is closed by arx_connect_abandon with the same tag, or after ARX_ACCEPT_TIMEOUT_S. */
arx_status arx_connect_poll(void *handle, const void *owner, arx_flow **flow, bool *lost, arx_error *error);
void arx_connect_abandon(const void *owner, const arx_error *reason);

/* Returns ARX_AGAIN until the two ends are connected, or the time limit passes. The ends connect even if the
 * other end's owner makes no call. */
arx_status arx_flow_ready(arx_flow *flow);

/* Why a call on this flow failed. The fabric does not log it: that is the caller's to do, once. */
const arx_error *arx_flow_error(const arx_flow *flow);

/* Whether the flow failed because some process has ended or is out of reach, and not because it was
 * closed. */
bool arx_flow_is_lost(const arx_flow *flow);

/* Says who ended the flow. Call it only on a flow that has failed. */
arx_flow_ending arx_flow_how_ended(const arx_flow *flow);

/* From any thread: fails the flow at both ends, and sets arx_flow_is_lost to `lost` at both. The owner must
 * close the flow afterwards. */
void arx_flow_abort(arx_flow *flow, const arx_error *reason, bool lost);

/* Aborts every flow that arx_connect_poll has begun for `owner`. Polling one then gives `reason`. */
void arx_connect_abort(const void *owner, const arx_error *reason, bool lost);

/* Drops pending requests, and frees the flow. The receiver still gets every message that arx_test reported
 * as sent. The peer's other requests fail, with the status and text of `reason`, which may be NULL. */
void arx_flow_close(arx_flow *flow, const arx_error *reason);

/* By default, short messages alternate between the PCIe roots in one sequence for the whole process. After
 * this call, the flow alternates on its own: the parity of n + `lane_offset` picks the root for message n.
 * Flows that send in lockstep then stay spread over the roots at both ends, if half of them have odd
 * offsets. The offset is overruled if the lanes differ in speed, or one has clearly more in flight. */
void arx_flow_set_lane_offset(arx_flow *flow, unsigned lane_offset);

/* Makes host memory usable for this flow's messages. If `flow` is a receiving end, its sender can write to
 * the memory; no other peer can. Flows that register the same range share the cost of registering it. */
arx_status arx_register(arx_flow *flow, void *start, size_t bytes, arx_region **region, arx_error *error);

/* Deregisters the region, as closing the flow also does. Afterwards the flow never touches that memory again:
 * if requests are pending in the region, the flow fails. */
void arx_deregister(arx_flow *flow, arx_region *region);

/* ---- Messages. First in, first out; a message may be shorter than its receive, or empty. ---- */

/* Both return ARX_AGAIN while ARX_FLOW_DEPTH requests are pending. A send normally leaves within the call, if
 * the receiver has announced its buffer. */
arx_status arx_send(arx_flow *flow, const void *data, size_t bytes, arx_region *region,
                    arx_request **request);
arx_status arx_recv(arx_flow *flow, void *data, size_t capacity, arx_region *region, arx_request **request);

/* Returns ARX_AGAIN while the request is pending. ARX_OK ends the request: the message has arrived, and its
 * buffer is the caller's again. This call only looks (two atomic loads); arx_progress and the progress thread
 * do the work. */
arx_status arx_test(arx_request *request, size_t *bytes);
arx_flow *arx_request_flow(const arx_request *request);

/* For a flow with ARX_FLOW_PREPOSTED: starts the time limit on this receive. It takes no lock. */
void arx_await(arx_request *request);

/* Does the fabric's pending work on this thread, unless another thread is doing it. */
void arx_progress(void);

/* arx_progress, unless some caller has run it since this flow's last receive was posted or its last call of
 * this. So a loop that waits on many flows polls the lanes once a turn, and not once for each flow. */
void arx_progress_for(arx_flow *flow);

/* ---- Work for the progress thread ---- */

/* A poller is a function that the progress thread calls in a loop, without the fabric's lock. It must not
 * block. It returns true if it did work or expects some: the thread then spins for ARX_IDLE_SPIN_MS more, and
 * after that polls every ARX_IDLE_NAP_US. */
typedef struct arx_poller {
  bool (*poll)(struct arx_poller *self, uint64_t now);
  struct arx_poller *next; /* set by the fabric */
} arx_poller;

void arx_poller_add(arx_poller *poller);

/* After this call the poller is not running, and never runs again. Do not call it from a poller. */
void arx_poller_remove(arx_poller *poller);

/* Wakes the progress thread, because work is coming. It costs one atomic load if the thread is already
 * spinning. */
void arx_fabric_wake(void);

/* ---- For `arx status` ---- */

/* A status callback adds one record, which the transport does not read, to each status reply. `fill` gets the
 * record zeroed. It runs on the progress thread, so it may read what pollers keep. The fabric's lock is held,
 * so `fill` must neither block nor call the fabric. */
typedef struct arx_status_callback {
  void (*fill)(struct arx_status_callback *self, uint64_t now, void *record);
  size_t record_bytes;              /* a multiple of 8 */
  struct arx_status_callback *next; /* set by the fabric */
} arx_status_callback;

void arx_status_callback_add(arx_status_callback *callback);

/* After this call the callback is not running, and never runs again. */
void arx_status_callback_remove(arx_status_callback *callback);

/* ---- Counters ---- */

/* Lists the lanes that are up, and returns how many it wrote. */
size_t arx_fabric_lanes(arx_lane_report *lanes, size_t capacity);

typedef struct arx_fabric_report {
  bool rdma;    /* false when this process fell back to TCP */
  int megabits; /* the rate of this box's fastest usable port */
#define COUNTER(name, help) uint64_t name;
#include "base/counters.def"
#undef COUNTER
} arx_fabric_report;

arx_fabric_report arx_fabric_counters(void);

#ifdef __cplusplus
}
#endif
#endif
