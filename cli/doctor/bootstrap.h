/* Tries what NCCL's bootstrap does: plain TCP, to any port of the one address that each box picks. */
#ifndef ARX_CLI_DOCTOR_BOOTSTRAP_H
#define ARX_CLI_DOCTOR_BOOTSTRAP_H

#include <net/if.h>

#include "topology/address.h"

/* Where a box listens. It crosses the wire. */
typedef struct doctor_bootstrap {
  char interface[IF_NAMESIZE];
  arx_address address;
  uint32_t scope; /* of a link-local address. NCCL passes it on as it is, right or wrong for the other box */
  uint16_t port;  /* 0: it does not listen */
  uint16_t error; /* why not, if it has tried */
} doctor_bootstrap;

/* How a connection went. It crosses the wire. */
typedef struct doctor_reach {
  uint16_t tried, error;
} doctor_reach;

typedef struct doctor_probe {
  bool begun;
  int socket;
  uint64_t give_up_at;
  doctor_reach reach;
} doctor_probe;

/* Listens until the process ends. The kernel takes the connections, so a busy doctor still answers. */
doctor_bootstrap doctor_bootstrap_listen(void);

/* Its address alone, as in 10.0.0.1. */
arx_address_text doctor_bootstrap_show(const doctor_bootstrap *bootstrap);

/* Begins a connection, or looks at it, without blocking. `probe` begins empty. */
void doctor_probe_advance(doctor_probe *probe, const doctor_bootstrap *far);
void doctor_probe_abandon(doctor_probe *probe);

static inline bool doctor_is_reached(doctor_reach reach) { return reach.tried && !reach.error; }

/* Words for `error`. */
const char *doctor_why_unreached(doctor_reach reach);

#endif
