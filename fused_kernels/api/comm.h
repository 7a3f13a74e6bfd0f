/* A communicator. create.c builds it, comm.c looks after it, and calls.c queues work on it. */
#ifndef ARX_FUSED_KERNELS_API_COMM_H
#define ARX_FUSED_KERNELS_API_COMM_H

#include <sys/types.h>

#include "fused_kernels/device/device.h"
#include "fused_kernels/proxy/engine.h"
#include "fused_kernels/schedule/plan.h"

struct arx_comm {
  arx_engine engine;
  arx_device device;
  arx_tuning tuning;
  arx_comm_info info;
  uint64_t budgeted_bytes;
  uint64_t drain_ns;
  pid_t owner;
  arx_comm *next; /* among those that the process must stop when it exits */
};

/* What arx_last_error returns on this thread. */
arx_error *arx_thread_error(void);

/* Call after CUDA and the fabric have started, so that at exit the communicator stops before they do. */
void arx_comm_enlist(arx_comm *comm);

/* Stops and frees a communicator on which no kernel is queued, however much of it was built. */
arx_status arx_comm_free(arx_comm *comm);

#endif
