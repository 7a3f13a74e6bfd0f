/* What the interposer and the Python package need of libarx.so beyond <arx/arx.h>. This is not public API. */
#ifndef ARX_FUSED_KERNELS_API_FRAMEWORK_H
#define ARX_FUSED_KERNELS_API_FRAMEWORK_H

#include <arx/arx.h>
#include <stdbool.h>

#include "fused_kernels/api/hold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One reduce: `count` elements from every rank, summed by the sum rule (docs/bits.md) into `out` on `root`.
 * Only the root uses `out`, which may be its `in` but must overlap no other input. */
typedef struct arx_reduction {
  const void *in;
  void *out;
  size_t count;
  int root;
} arx_reduction;

/* Queues `length` reduces. Reduces with different roots share a launch. All ranks must list the same counts
 * and roots, in the same order. */
arx_status arx_reduce_each(arx_comm *comm, const arx_reduction *list, size_t length, arx_dtype dtype,
                           arx_op op, arx_stream stream);

/* What the bytes of an all-gather, a broadcast or an all-to-all hold. It chooses how they are compressed. */
typedef enum arx_content {
  ARX_HOLDS_BF16 = ARX_BF16,
  ARX_HOLDS_FP16 = ARX_FP16,
  ARX_HOLDS_FP32 = ARX_FP32,
  ARX_HOLDS_OTHER
} arx_content;

typedef struct arx_call_options {
  unsigned max_blocks; /* CUDA blocks in a launch; 0 for no limit */
  void *launched;      /* a CUDA event to record once all blocks have started, or NULL */
  arx_content content; /* equal on all ranks */
} arx_call_options;

/* The options apply to all later calls, until they are set again. */
void arx_comm_set_call_options(arx_comm *comm, arx_call_options options);

/* Counts a call that the interposer gave to NCCL, for `arx status`. Also signals ARX_CALL_QUEUED. */
void arx_comm_count_nccl_call(arx_comm *comm);

/* ---- Failures. Any thread may call these. ---- */

/* Like arx_comm_status, but for arx's own use: it does not count as the program's check for errors. */
arx_status arx_comm_peek_status(const arx_comm *comm);

/* Whether the communicator has failed, other than by a rank's abort. arx_last_error then says why. */
bool arx_comm_is_broken(const arx_comm *comm);

/* These call arx_hold_notify and arx_hold_enforce (hold.h) on the communicator's arx_hold. */
arx_hold_state arx_comm_notify(arx_comm *comm, arx_hold_event event);
void arx_comm_enforce_hold(arx_comm *comm, bool enforced);

/* Fails the communicator because of `why`, and queues a kernel on `stream` that behaves like a failed call.
 * This is how a hung NCCL kernel is ended. Nothing may be blocking `stream`. */
arx_status arx_comm_queue_failure(arx_comm *comm, const char *why, arx_stream stream);

#ifdef __cplusplus
}
#endif
#endif
