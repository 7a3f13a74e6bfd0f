/* Meets the other doctors, measures the lanes with them, and shares the results. */
#ifndef ARX_CLI_DOCTOR_SURVEY_H
#define ARX_CLI_DOCTOR_SURVEY_H

#include <net/if.h>

#include "cli/doctor/adapter.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "cluster/members.h"
#include "cluster/tcp.h"

enum { DOCTOR_TUNER_BYTES = 64 };

/* Where a box listens as NCCL's bootstrap would: on any port of the one address that NCCL picks. */
typedef struct doctor_bootstrap {
  char interface[IF_NAMESIZE];
  arx_address address;
  uint32_t scope; /* of a link-local address. NCCL passes it on as it is, right or wrong for the other box */
  uint16_t port;  /* 0: it does not listen */
  uint16_t error; /* why not, if it has tried */
} doctor_bootstrap;

/* Listens until the process ends. The kernel takes the connections, so a busy doctor still answers. */
doctor_bootstrap doctor_bootstrap_listen(void);

/* What a doctor tells the others of its box. It crosses the wire. */
typedef struct doctor_box_info {
  int32_t nccl_version;
  uint16_t transport;       /* a doctor_transport: that of a program started as it is */
  uint16_t roots;           /* PCIe roots with an RDMA device */
  uint32_t megabits;        /* of its fastest usable RDMA port */
  doctor_versions versions; /* of that port */
  doctor_bootstrap bootstrap;
} doctor_box_info;

/* What the doctor knows of a box besides its cables. It has the box's index in the cabling. */
typedef struct doctor_peer {
  bool has_info;
  doctor_box_info info;
  cluster_reach outward, inward;  /* from this box to its bootstrap, and from it to this box's */
  char tuner[DOCTOR_TUNER_BYTES]; /* equal on boxes that choose alike; empty when unknown */
} doctor_peer;

typedef enum doctor_runs { DOCTOR_RUNS_RELAY, DOCTOR_RUNS_RANK, DOCTOR_RUNS_DOCTOR } doctor_runs;

static inline doctor_runs doctor_runs_of(const arx_box *box) {
  if (box->flags & ARX_NODE_SERVES(CLUSTER_DOCTORS)) return DOCTOR_RUNS_DOCTOR;
  return box->flags & ARX_NODE_BUSY ? DOCTOR_RUNS_RANK : DOCTOR_RUNS_RELAY;
}

/* A box with one PCIe root, if the twin of this box's port has lanes only to such boxes. Otherwise NULL. */
const arx_box *doctor_lacks_a_partner(const arx_cabling *cabling, const doctor_peer *peers,
                                      const arx_ports *ports, const doctor_adapter *adapters, size_t port);

typedef struct doctor_survey_plan {
  uint64_t wait_until, deadline; /* for others to show up; for everything */
  uint64_t test_limit;           /* for one test of one lane */
  int boxes;                     /* the wait ends once so many have; 0 when the number is unknown */
  bool measures;
  float least_gbps;
  doctor_box_info info;
  char tuner[DOCTOR_TUNER_BYTES];
  const arx_ports *ports;
  const doctor_adapter *adapters; /* of `ports`, if those are RDMA */
} doctor_survey_plan;

/* Starts the fabric. `cabling` and `peers` begin all zero. */
arx_status doctor_survey(const doctor_survey_plan *plan, arx_cabling *cabling,
                         doctor_peer peers[ARX_MAX_BOXES], arx_error *error);

#ifdef __cplusplus
}
#endif
#endif
