/* What the interposer and the Python package need of libarx.so beyond <arx/arx.h>. It is private to arx. */
#ifndef ARX_FUSED_KERNELS_API_FRAMEWORK_H
#define ARX_FUSED_KERNELS_API_FRAMEWORK_H

#include <arx/arx.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `count` elements from every rank, summed by the rule into `out` on `root`. Only the root looks at `out`,
 * which may be its `in` but overlaps no other input. */
typedef struct arx_reduction {
  const void *in;
  void *out;
  size_t count;
  int root;
} arx_reduction;

/* Those with different roots travel together. All ranks list the same counts and roots, in the same order. */
arx_status arx_reduce_each(arx_comm *comm, const arx_reduction *list, size_t length, arx_dtype dtype,
                           arx_op op, arx_stream stream);

typedef struct arx_launch_wishes {
  unsigned most_blocks; /* CUDA blocks in a launch; 0 for no limit */
  void *launched;       /* a CUDA event to record once all blocks have started, or NULL */
  bool gathers_raw; /* an all-gather's bytes are no bf16 values, and would not code; the same on all ranks */
} arx_launch_wishes;

/* They hold for the communicator's calls until the next wishes. */
void arx_comm_wish(arx_comm *comm, arx_launch_wishes wishes);

/* The program's call on this communicator has gone to NCCL. `arx status` shows how many have. */
void arx_comm_count_nccl_call(arx_comm *comm);

typedef enum arx_patience {
  ARX_UNASKED, /* ARX_HOLD_S */
  ARX_ASKED,   /* ARX_HOLD_ASKED_S: the program has been told of the failure, and may be about to abort */
  ARX_UNHELD,  /* none: it is aborting, and must wait for the GPU to do so */
  ARX_PATIENCES
} arx_patience;

/* From any thread, for callers whose programs take a finished stream for a result. A call that fails then
 * keeps its stream from going on, until arx_comm_abort lets it go or the time is up. In that case it ends the
 * CUDA context, so that all work on it fails. The time counts from the call's failure, and applies to calls
 * that are queued or captured already. */
void arx_comm_hold_failures(arx_comm *comm, arx_patience patience);

/* From any thread: whether it has failed, other than by a rank's abort. arx_last_error then says why. */
bool arx_comm_is_broken(const arx_comm *comm);

/* From any thread, when somebody else's kernel will never end. Fails the communicator because of `why`, and
 * queues a failed call on `stream`, which must be free to run. */
arx_status arx_comm_give_up(arx_comm *comm, const char *why, arx_stream stream);

#ifdef __cplusplus
}
#endif
#endif
