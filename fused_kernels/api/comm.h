/* A communicator. create.c builds it, comm.c looks after it, and calls.c queues work on it. */
#ifndef ARX_FUSED_KERNELS_API_COMM_H
#define ARX_FUSED_KERNELS_API_COMM_H

#include <sys/types.h>

#include "fused_kernels/api/framework.h"
#include "fused_kernels/device/device.h"
#include "fused_kernels/proxy/failure.h"
#include "fused_kernels/rank_record.h"
#include "fused_kernels/schedule/plan.h"

struct arx_comm {
  arx_proxy proxy;
  arx_device device;
  arx_tuning tuning;
  arx_launch_wishes wishes;
  arx_comm_info info;
  uint64_t budgeted_bytes;
  uint64_t drain_ns;
  arx_hold hold;
  uint64_t id; /* the same on all ranks */
  _Atomic uint64_t nccl_calls;
  arx_status_callback witness;
  pid_t owner;
  arx_comm *next; /* among those that the process must stop when it exits */
};

/* What arx_last_error returns on this thread. */
arx_error *arx_thread_error(void);

/* Call after CUDA and the fabric have started, so that at exit the communicator stops before they do. */
void arx_comm_enlist(arx_comm *comm);

/* The witness's function. */
void arx_comm_tell(arx_status_callback *witness, uint64_t now, void *out);

/* Stops and frees a communicator on which no kernel is queued, however much of it was built. */
arx_status arx_comm_free(arx_comm *comm);

#endif
