/* arx: bit-exact collectives on CUDA streams.
 *
 * The sum rule: per element, an fp32 accumulator starts at +0, adds ranks 0 to N-1 in that order, and
 * is rounded once to nearest even. It holds at every size and on every cabling.
 *
 * Every collective is queued on its stream and returns at once; all can be captured in CUDA graphs.
 * All ranks make the same calls in the same order. Calls on one communicator come from one thread at
 * a time and must not overlap on the GPU: use one stream, or order the streams with events. Buffers
 * are device memory, and need only be aligned to their element.
 *
 * A collective that fails on the GPU blocks its stream, so that no later work uses its output. The
 * communicator stays failed: arx_comm_status and every later call return the cause. After ARX_HOLD_S (5 s)
 * the stream ends in a CUDA error, as does the whole context. To recover instead, poll arx_comm_status while
 * you wait for the stream, and abort or destroy the communicator when it fails. The stream then goes on, and
 * what was unfinished is filled with 0xff bytes (NaN). */
#ifndef ARX_ARX_H
#define ARX_ARX_H

#include <arx/status.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ARX_MAX_RANKS 16
#define ARX_MAX_PREFETCH 4
#define ARX_MAX_TOPK 16

typedef struct arx_comm arx_comm;
typedef struct CUstream_st *arx_stream; /* a cudaStream_t */

typedef enum arx_dtype { ARX_BF16 = 0, ARX_FP16 = 1, ARX_FP32 = 2 } arx_dtype;

/* ARX_AVG divides the sum rule's fp32 sum by N in fp32, and then rounds once. */
typedef enum arx_op { ARX_SUM = 0, ARX_AVG = 1 } arx_op;

/* Gathers `bytes` from every rank into `all`, in rank order, in host memory. Blocks; returns 0 on success. */
typedef int (*arx_bootstrap_fn)(void *context, const void *mine, void *all, size_t bytes);

const char *arx_version(void);

/* The cause of the last error that a call returned on this thread. */
const char *arx_last_error(void);

/* Creates a communicator on the current CUDA device. All ranks must call this, and all succeed or all fail.
 * `bootstrap` is used only during this call. */
arx_status arx_comm_create(int rank, int world, arx_bootstrap_fn bootstrap, void *context, arx_comm **comm);

/* Waits for this rank's queued calls and for the data that it must still forward for its peers, then frees
 * everything. Not collective. NULL is allowed. */
arx_status arx_comm_destroy(arx_comm *comm);

/* Fails the communicator, releases its waiting kernels and tells the peers. Never blocks, and any thread may
 * call it. arx_comm_destroy is still needed. */
void arx_comm_abort(arx_comm *comm);

/* Returns ARX_OK, or why the communicator failed. Does not synchronise, and any thread may call it. After it
 * returns an error, call arx_comm_abort in time, or the failed collective ends the CUDA context. A program
 * that polls all its communicators has ARX_HOLD_ASKED_S (120 s) for that; others have ARX_HOLD_S. Both are
 * environment variables. */
arx_status arx_comm_status(const arx_comm *comm);

typedef struct arx_comm_info {
  int rank, world;
  int max_hops;          /* cables between the farthest two ranks: 1 on a switch */
  int uses_tcp;          /* whether some ranks are joined by TCP and not by RDMA */
  size_t pinned_bytes;   /* this communicator's share of the process's pinned memory */
  size_t one_shot_bytes; /* all-reduces up to this size take one exchange, larger ones two */
} arx_comm_info;

arx_status arx_comm_get_info(const arx_comm *comm, arx_comm_info *info);

/* `count` elements in and out. `out` may be `in`. */
arx_status arx_all_reduce(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype, arx_op op,
                          arx_stream stream);

typedef struct arx_range {
  const void *start;
  size_t bytes;
} arx_range;

/* Like arx_all_reduce, but pulls the first ARX_MAX_PREFETCH device `ranges` into L2 while it waits
 * for its peers. */
arx_status arx_all_reduce_prefetch(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                                   arx_op op, const arx_range *ranges, size_t range_count, arx_stream stream);

/* N x `count` elements in, `count` out. `out` may be this rank's part of `in`. */
arx_status arx_reduce_scatter(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                              arx_op op, arx_stream stream);

/* `bytes` in, N x `bytes` out. `in` may be this rank's part of `out`. */
arx_status arx_all_gather(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream);

/* `bytes` from `root` to every rank's `out`. Only the root reads `in`, which may be its `out`. */
arx_status arx_broadcast(arx_comm *comm, const void *in, void *out, size_t bytes, int root,
                         arx_stream stream);

/* N x `bytes` in and out: part r of `in` goes to rank r, and part r of `out` comes from it. `out` may be
 * `in`. */
arx_status arx_all_to_all(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream);

/* The last step of a mixture-of-experts layer. Row t starts as fp32 shared[t], takes one fused
 * multiply-add of weights[t][k] and experts[pos[t][k]] for each k in order, and is rounded to bf16.
 * With `scales`, the multiplier is the fp32 product weights[t][k] x scales[pos[t][k]][column / 128].
 * Rows from `tokens` to `padded_tokens` are +0. A `pos` outside `expert_rows` fails the communicator.
 * `hidden` is a multiple of 8, or of 128 with `scales`. For the reduce-scatter, `padded_tokens` is a
 * multiple of N. */
typedef struct arx_moe {
  const void *experts;  /* [expert_rows][hidden]: bf16, or FP8 e4m3 when `scales` is given */
  const float *scales;  /* [expert_rows][hidden / 128], or NULL */
  const int32_t *pos;   /* [tokens][topk] */
  const float *weights; /* [tokens][topk] */
  const void *shared;   /* [tokens][hidden] bf16 */
  size_t expert_rows, tokens, padded_tokens, hidden, topk;
} arx_moe;

/* Computes this rank's rows alone, with no communication: `out` is bf16 [padded_tokens][hidden]. */
arx_status arx_moe_finalize(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream);

/* Sums all ranks' rows by the sum rule: `out` is this rank's part, bf16 [padded_tokens / N][hidden]. */
arx_status arx_moe_finalize_reduce_scatter(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream);

/* All-reduce, residual add and RMSNorm over [rows][hidden]; every array has the type `dtype`.
 *   x            = `in` summed by the sum rule, rounded to dtype
 *   residual_out = x + residual, added in fp32 and rounded to dtype
 *   out          = residual_out / sqrt(mean(residual_out^2) + epsilon) x weight, rounded to dtype
 * The order of the mean's sum depends on `hidden` alone, so a row's bits do not depend on `rows`.
 * `out` may be `in`, and `residual_out` may be `residual`. */
typedef struct arx_norm {
  const void *in, *residual, *weight;
  void *out, *residual_out;
  size_t rows, hidden;
  float epsilon;
} arx_norm;

arx_status arx_all_reduce_rms_norm(arx_comm *comm, const arx_norm *norm, arx_dtype dtype, arx_stream stream);

#ifdef __cplusplus
}
#endif
#endif
