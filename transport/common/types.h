/* The part of transport/fabric.h that the layers below it share. */
#ifndef ARX_TRANSPORT_COMMON_TYPES_H
#define ARX_TRANSPORT_COMMON_TYPES_H

#include "topology/map.h"

enum {
  ARX_HANDLE_BYTES = 120, /* NCCL's handle has 128, and the net plugin uses the rest */
  ARX_FLOW_DEPTH = 32,    /* the most messages of a flow that are posted and not yet reported by arx_test */
  ARX_MAX_FLOWS = 16384,
  ARX_MAX_MESSAGE = 1 << 30,
};

/* A node's id and name, and where it can be dialled if its broadcasts do not get through. */
typedef struct arx_node_address {
  uint64_t node;
  char box[ARX_BOX_BYTES];
  uint64_t box_id;
  arx_hint hints[ARX_HINTS];
  uint32_t rdma; /* 0 if the node uses TCP */
} arx_node_address;

/* A lane that is up. It also crosses the wire, in a status reply. */
typedef struct arx_lane_report {
  char device[ARX_NAME_BYTES], peer_device[ARX_NAME_BYTES]; /* RDMA devices, or interfaces on a TCP lane */
  char peer_box[ARX_BOX_BYTES];
  uint64_t peer;
  int32_t rdma;
  int32_t root;                        /* which of this box's PCIe roots the device is on, from 0 */
  int32_t gid_index, mtu;              /* on an RDMA lane */
  uint64_t sent_bytes, received_bytes; /* message bytes, relayed ones included */
  uint32_t peer_pid, megabits;
  uint32_t faults;        /* how many earlier lanes from this device to that box ended in a fault */
  uint16_t lane_id, kind; /* `kind` is an arx_lane_kind */
} arx_lane_report;

typedef struct arx_counter_set {
#define COUNTER(name, help) uint64_t name;
#include "base/counters.def"
#undef COUNTER
} arx_counter_set;

typedef struct arx_flow arx_flow;
typedef struct arx_region arx_region;
typedef struct arx_request arx_request;

/* For arx_listen */
enum {
  /* Tell the sender of posted receives in batches. For a receiver that always keeps many posted. */
  ARX_FLOW_BATCH_CTS = 1,
  /* A posted receive has no time limit until arx_await, so an idle flow survives any outage. */
  ARX_FLOW_PREPOSTED = 2,
};

typedef enum arx_flow_ending {
  ARX_ENDED_BY_FAULT,    /* the fabric found a fault, at either end */
  ARX_ENDED_BY_PEER,     /* the peer closed it and gave no reason */
  ARX_ENDED_WITH_REASON, /* arx_flow_error is what the peer gave to arx_flow_close */
} arx_flow_ending;

#endif
