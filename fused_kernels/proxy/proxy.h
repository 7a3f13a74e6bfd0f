/* The host's half of a communicator: on the fabric's progress thread, it sends what the kernel has staged,
 * passes on the blocks of others, and tells the kernel what has arrived. */
#ifndef ARX_FUSED_KERNELS_PROXY_PROXY_H
#define ARX_FUSED_KERNELS_PROXY_PROXY_H

#include <pthread.h>
#include <stdatomic.h>

#include "fused_kernels/proxy/stages.h"
#include "fused_kernels/schedule/schedule.h"
#include "transport/fabric.h"

/* A leg at work. Rounds below `done` have crossed it, and those below `posted` are with the fabric. */
typedef struct arx_live_leg {
  arx_leg leg;
  arx_flow *flow;
  arx_region *region;
  uint64_t posted, done;
  bool gone; /* its peer has left */
  arx_request *requests[ARX_SLOTS];
  size_t received[ARX_SLOTS]; /* bytes, with the label */
} arx_live_leg;

/* A signature has its kernel in these bits. */
enum { ARX_KERNEL_SHIFT = 4, ARX_KERNEL_CODES = 16 };

/* One exchange. Each counter is the first round of which the word does not hold yet. */
typedef struct arx_track {
  arx_exchange exchange;
  int leg_count;
  arx_live_leg *legs;
  uint64_t rung, arrived, consumed;
  uint64_t waiting_since; /* for round `arrived`; 0 when no kernel waits */
  bool owes_receives;
  struct {
    arx_label label;
    uint64_t length; /* of the incoming blocks */
    bool uneven;
    uint16_t packs[ARX_MAX_RANKS];
  } rounds[ARX_SLOTS];
  uint64_t launches[ARX_KERNEL_CODES]; /* counted from the doorbells, so a graph's replays are among them */
} arx_track;

/* The rank for which round `arrived` waits on this leg, or -1. */
static inline int arx_awaited_on(const arx_track *track, const arx_live_leg *live) {
  const arx_leg *leg = &live->leg;
  if (leg->sends && leg->after == ARX_DOORBELL && live->done + ARX_SEND_LAG <= track->arrived)
    return leg->peer;
  return leg->delivers && live->done <= track->arrived ? leg->origin : -1;
}

typedef struct arx_proxy {
  arx_poller poller; /* first, so that the two share an address */
  arx_site site;
  arx_track tracks[ARX_EXCHANGES];
  uint64_t active_at, looked_at, audited_at;
  uint64_t coded_bytes, decoded_bytes; /* of the coded blocks that have come for this rank */
  bool polling, closed;
  bool saw_fault_met, saw_halt;
  unsigned halts;     /* in this process, before the proxy started */
  arx_stages *stages; /* NULL without ARX_STAGES */
  arx_node_address members[ARX_MAX_RANKS];

  /* Shared with other threads. */
  _Atomic uint64_t limit_ns; /* on a wait; 0 for none */
  atomic_bool leaving, drained;
  atomic_bool failed;    /* released once `failure` is written */
  atomic_bool announced; /* `failure` has been logged as a warning, or needs none */
  pthread_mutex_t failure_lock;
  arx_error failure;
  bool aborted; /* here or elsewhere, which is the cause of `failure` */
} arx_proxy;

/* With the flows ready and registered: posts the receives and hands the proxy to the progress thread. */
void arx_proxy_start(arx_proxy *proxy);

/* Waits up to `limit_ns` for what this rank still has to pass on, and closes the flows. Repeatable. */
arx_status arx_proxy_stop(arx_proxy *proxy, uint64_t limit_ns);

/* One turn of the proxy's poller, for another poller that cannot wait for it. */
bool arx_proxy_poll(arx_proxy *proxy, uint64_t now);

#endif
