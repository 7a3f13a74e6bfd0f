/* A communicator. create.c builds it, comm.c polls and ends it, and calls.c queues work on it. */
#ifndef ARX_FUSED_KERNELS_API_COMM_H
#define ARX_FUSED_KERNELS_API_COMM_H

#include <sys/types.h>

#include "fused_kernels/api/framework.h"
#include "fused_kernels/device/device.h"
#include "fused_kernels/proxy/failure.h"
#include "fused_kernels/rank_record.h"

struct arx_comm {
  arx_proxy proxy;
  arx_device device;
  arx_tuning tuning;
  arx_call_options options;
  arx_comm_info info;
  uint64_t budgeted_bytes;
  uint64_t drain_ns; /* ARX_TIMEOUT_S: how long a destroy waits for the remaining transfers */
  arx_hold hold;
  uint64_t id;                 /* the same on all ranks */
  _Atomic uint64_t nccl_calls; /* calls that the interposer gave to NCCL; read by the progress thread */
  arx_status_callback status_callback;
  pid_t owner;    /* the process that made it; a forked child leaves it alone */
  arx_comm *next; /* in the list of communicators to stop when the process exits */
};

/* What arx_last_error returns on this thread. */
arx_error *arx_thread_error(void);

/* Makes a fully built communicator live: it shows in `arx status`, its failed calls block their stream
 * (hold.h), and it stops at exit. Call this after CUDA and the fabric have started, so that the
 * communicators' exit handler runs before those of CUDA and the fabric. */
void arx_comm_register(arx_comm *comm);

/* The status callback: fills an arx_rank_record for `arx status`. */
void arx_comm_fill_status(arx_status_callback *status_callback, uint64_t now, void *out);

/* Stops and frees a communicator on which no kernel is queued, however much of it was built. */
arx_status arx_comm_free(arx_comm *comm);

#endif
