/* What every process on the wire sees, in one shared memory segment. A process may be killed or stopped at
 * any instruction, so nothing here is guarded by a lock. */
#ifndef ARX_TESTS_RIG_WIRE_SHARED_H
#define ARX_TESTS_RIG_WIRE_SHARED_H

#include <infiniband/verbs.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { BOXES = 64, ROOTS = 2, PORTS = 16, DEPTH = 4096, PARCEL_BYTES = 4096, CACHE_LINE = 64 };

/* A queue pair's number and a region's key are an index, under a count of that entry's uses. */
enum { QP_BITS = 13, QPS = 1 << QP_BITS, QP_NUMBER_BITS = 24, REGION_BITS = 16, REGIONS = 1 << REGION_BITS };

/* The time until which a path is booked, and what a byte costs on it; 0 if it costs nothing. */
typedef struct throttle {
  _Atomic uint64_t busy_until;
  _Atomic double ns_per_byte;
} throttle;

typedef struct port {
  _Atomic unsigned ifindex;
  _Atomic int segment; /* which lane or switch it is plugged into; 0 if unknown */
  _Atomic int mtu;     /* of RoCE, as an enum ibv_mtu */
  _Atomic bool up, mute, hung, slow;
  throttle out, in, both;
} port;

typedef struct box {
  _Atomic uint64_t netns, sends_at[ROOTS], takes_at[ROOTS];
  alignas(CACHE_LINE) port ports[PORTS];
} box;

/* Who has an entry of a table. */
typedef struct lease {
  _Atomic pid_t pid;
  unsigned uses;
} lease;

typedef struct region {
  _Atomic uint32_t key; /* 0 when dead; stored last, so that it publishes the rest */
  _Atomic int access;
  _Atomic uint64_t pd, start, bytes;

  /* See views.h. The region lies at `offset` in the owner's descriptor `fd`, unless that is -1. */
  _Atomic int fd;
  _Atomic uint64_t offset, inode;
  _Atomic uint64_t serial; /* tells apart the regions that have had this key */
} region;

/* A posted receive, which the sender's NIC turns into its completion. */
typedef struct receive {
  uint64_t id;
  struct ibv_sge sge;
  uint32_t bytes, immediate;
  enum ibv_wr_opcode opcode;
} receive;

/* See parcels.h. */
typedef struct parcel {
  _Atomic uint32_t label; /* the sender's number and a phase; it publishes the rest */
  uint32_t key, bytes;
  int access;
  uint64_t address;
  char data[PARCEL_BYTES];
} parcel;

/* How a queue pair was connected. It is set before the state that publishes it. */
typedef struct path {
  union ibv_gid source, destination;
  enum ibv_gid_type gid_type;
  uint32_t peer, first_psn;
  enum ibv_mtu mtu;
} path;

/* The side of a queue pair that its peer's NIC works on. */
typedef struct endpoint {
  _Atomic uint32_t number; /* 0 when dead */
  _Atomic int state, access;
  pid_t pid;
  int box, root, port;
  uint64_t pd;
  path path;
  unsigned mask;      /* of `receives` */
  _Atomic bool spins; /* whether its NIC thread watches the inbox */

  /* See visit.h. `window` has the layout of a struct iovec. */
  alignas(CACHE_LINE) _Atomic uint64_t visitor;
  _Atomic uint64_t window[2];

  alignas(CACHE_LINE) parcel inbox;

  alignas(CACHE_LINE) _Atomic unsigned posted; /* by the owner, for the peer's NIC */
  alignas(CACHE_LINE) _Atomic unsigned filled; /* by the peer's NIC, for the owner's poll_cq */
  alignas(CACHE_LINE) receive receives[DEPTH];
} endpoint;

typedef struct shared_state {
  box boxes[BOXES];
  lease region_leases[REGIONS], endpoint_leases[QPS];
  region regions[REGIONS];
  endpoint endpoints[QPS];
} shared_state;

extern shared_state *shared;
extern pid_t this_pid;

/* Maps the segment, and returns which box this process is on, or -1. */
int shared_attach(void);

/* The index of that interface among the box's ports, or -1. */
int shared_port(int box_index, unsigned ifindex);

/* Takes a free entry at or after `first`, or one whose process has ended. Returns its index, or -1. */
int lease_take(lease *table, int first, int count);

/* A name for the entry that is never 0, fits in `bits`, and differs from the last few hundred it had. */
uint32_t lease_name(lease *table, int index, int index_bits, int bits);

bool process_is_gone(pid_t pid);

static inline endpoint *endpoint_of(uint32_t number) { return &shared->endpoints[number % QPS]; }

static inline bool is_receiving(const endpoint *e) {
  int state = e->state;
  return state == IBV_QPS_RTR || state == IBV_QPS_RTS;
}

#endif
