/* Which transport a job across boxes would get, in this environment and in variations on it. */
#ifndef ARX_CLI_DOCTOR_PREDICT_H
#define ARX_CLI_DOCTOR_PREDICT_H

#include <net/if.h>

#include "cli/doctor/libraries.h"
#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The values cross the wire. */
typedef enum doctor_transport {
  DOCTOR_NO_TRANSPORT,
  DOCTOR_ARX_RDMA,
  DOCTOR_ARX_TCP,
  DOCTOR_NCCL_IB,
  DOCTOR_NCCL_SOCKET,
  DOCTOR_OTHER_PLUGIN,
  DOCTOR_TRANSPORTS
} doctor_transport;

const char *doctor_transport_name(doctor_transport transport);

static inline bool doctor_is_arx(doctor_transport transport) {
  return transport == DOCTOR_ARX_RDMA || transport == DOCTOR_ARX_TCP;
}

typedef struct doctor_outcome {
  doctor_transport transport;
  char why[2 * ARX_ERROR_BYTES];
} doctor_outcome;

enum { DOCTOR_CONFIGURATIONS = 9, DOCTOR_MAX_CHANGES = 6 };

typedef struct doctor_change {
  const char *name, *value; /* a NULL value unsets */
} doctor_change;

typedef struct doctor_configuration {
  const char *name;
  doctor_change changes[DOCTOR_MAX_CHANGES + 1]; /* ends with a NULL name */
  char bootstrap[IF_NAMESIZE];                   /* empty with none, or when NCCL_COMM_ID decides */
  bool bootstrap_fails;
  doctor_outcome as_is, under_run; /* the program started as it is, and by `arx run` */
} doctor_configuration;

typedef struct doctor_forecast {
  char lan[IF_NAMESIZE + 1];                       /* the right value of NCCL_SOCKET_IFNAME */
  doctor_configuration all[DOCTOR_CONFIGURATIONS]; /* the first has no changes */
} doctor_forecast;

bool doctor_is_rdma_interface(const arx_ports *rdma, const char *netdev);

/* It changes the environment and changes it back, so call it before the process has a second thread. */
void doctor_predict(const doctor_libraries *libraries, const arx_ports *rdma, doctor_forecast *forecast);

#ifdef __cplusplus
}
#endif
#endif
