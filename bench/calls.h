/* The worker's communicator, whether NCCL's or arx's, and the calls on it. A failure dies. */
#ifndef ARX_BENCH_CALLS_H
#define ARX_BENCH_CALLS_H

#include "bench/nccl_log.h"
#include "bench/worker.h"

/* Collective. */
void calls_open(const worker *self);
void calls_close(void);

/* Collective: makes the following calls with `choice`. Returns what NCCL says of their communicator. */
const nccl_setup *calls_choose(arx_choice choice);

/* From any thread. */
void calls_check_health(void);
void calls_abort(void);

/* `count` is the elements of one rank's part. */
void call_all_reduce(const void *in, void *out, size_t count, arx_dtype dtype);
void call_all_gather(const void *in, void *out, size_t count, arx_dtype dtype);
void call_reduce_scatter(const void *in, void *out, size_t count, arx_dtype dtype);

/* A peer of -1 leaves that half out. */
void call_send_receive(const void *in, int to, void *out, int from, size_t count, arx_dtype dtype);
void call_finalize(const arx_moe *moe, void *out, bool scatters);
void call_norm(const arx_norm *norm, arx_dtype dtype);

#endif
