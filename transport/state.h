/* The fabric's state. One lock guards all of it but the members marked atomic, and every function in
 * the transport's internal headers is called with that lock held. */
#ifndef ARX_TRANSPORT_STATE_H
#define ARX_TRANSPORT_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/log.h"
#include "transport/protocol.h"

typedef struct arx_lane arx_lane;
typedef struct arx_memory arx_memory;

/* After traffic the progress thread polls for this long, and then sleeps. A sender that has paused for
 * well under that sends ARX_MESSAGE_WAKE first, so no completion channel is needed. */
#define ARX_WARM (500 * ARX_MS)
#define ARX_WAKE_AFTER (200 * ARX_MS)
#define ARX_TICK (100 * ARX_MS)

enum { ARX_ADVICE_LIMIT = 256, ARX_MAX_HUSKS = 64 };

/* What is left of an RDMA lane until it can be destroyed without waiting. */
typedef struct arx_husk {
  struct ibv_qp *queues[ARX_QUEUES];
  struct ibv_cq *completions;
  struct ibv_pd *domain;
  uint64_t due;
} arx_husk;

typedef struct arx_config {
  uint64_t timeout, accept_timeout, lane_timeout, linger, spin, nap; /* nanoseconds */
  uint16_t udp_port;
  uint8_t traffic_class, service_level;
  long gid_index;
  arx_port_settings ports;
} arx_config;

typedef enum arx_thread_state { ARX_SPINNING, ARX_NAPPING, ARX_ASLEEP } arx_thread_state;

/* What an epoll event is about: the kind in the high half of its data, an index or label in the low. */
typedef enum arx_source {
  ARX_ON_WAKE,
  ARX_ON_NETLINK,
  ARX_ON_HELLO,
  ARX_ON_LISTENER,
  ARX_ON_LANE
} arx_source;

typedef struct arx_fabric {
  pthread_mutex_t lock;
  atomic_int waiters;       /* threads that want the lock; pollers stand back for them */
  atomic_uint caller_polls; /* lets the progress thread stand back while a caller polls */
  uint64_t now;             /* read whenever the lock is taken */
  arx_config config;
  arx_identity self;
  arx_ports ports;
  bool exiting;
  int holds;

  /* The progress thread */
  int epoll_fd, wake_fd;
  _Atomic uint64_t due, warm_until, hot_until;
  _Atomic(arx_thread_state) thread_state;
  uint64_t ticked_at;
  unsigned turn;

  /* Lanes */
  arx_lane *lanes, *lane_at[ARX_MAX_LANES];
  uint64_t last_turn;
  uint16_t last_label;
  bool missed_flush; /* in closing the last RDMA lane */
  uint64_t lane_news_at, warned_peer, warned_at;
  struct arx_discovery *discovery;
  arx_memory *memories;
  arx_husk husks[ARX_MAX_HUSKS];
  size_t husk_count;

  /* The map, and routes computed from it on demand */
  arx_map map;
  arx_route routes[ARX_MAX_NODES];
  bool route_known[ARX_MAX_NODES];
  bool routes_changed, self_changed;
  bool lost_a_lane;                        /* that neither end meant to close */
  char last_loss[4 * ARX_NAME_BYTES + 32]; /* the lane that vanished last, for error messages */

  /* Flows */
  arx_flow *flows, *flow_at[ARX_MAX_FLOWS];
  arx_flow *first_active, *last_active; /* those with something to send */
  uint16_t last_flow;
  atomic_bool announced;
  struct arx_inbox *inbox;

  uint64_t advice_given[ARX_ADVICE_LIMIT];
  size_t advice_count;
  arx_fabric_report counters;
  uint64_t relayed_at;
} arx_fabric;

void arx_lock(arx_fabric *f);
void arx_unlock(arx_fabric *f);

/* Has the progress thread run its timers at `when`, or earlier. */
void arx_remind(arx_fabric *f, uint64_t when);

/* Making a lane pins memory and calls the firmware, which can be slow. This says when the lock has been held
 * for so long that further lanes must wait for the next pass, or those that are up would fall silent. */
bool arx_pass_is_long(const arx_fabric *f);

/* There is traffic: the progress thread must not sleep. */
void arx_keep_warm(arx_fabric *f);

/* There is traffic that only the progress thread serves: it should spin. */
void arx_keep_hot(arx_fabric *f, uint64_t now);

bool arx_watch(arx_fabric *f, int operation, int fd, uint32_t events, arx_source source, uint32_t index);
uint64_t arx_hash(const void *bytes, size_t count);
bool arx_random(void *bytes, size_t count);

#endif
