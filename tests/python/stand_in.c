/* A libarx.so that writes down how it was called, and does nothing else. */
#include <arx/arx.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fused_kernels/api/framework.h"

struct arx_comm {
  int rank, world;
  _Atomic arx_status status;
};

/* The tests' side. */
char stand_in_call[512];
arx_status stand_in_failure; /* what creation and the collectives return */
arx_status stand_in_fault;   /* the status of a communicator that has not been aborted */
atomic_int stand_in_blocks;  /* 1: the next collective waits for an abort; 2 while it does */
int stand_in_patience = -1;  /* the last that was asked for */
int stand_in_quiet;          /* write nothing down, and so take no time */

__attribute__((format(printf, 2, 3))) static arx_status record(arx_comm *comm, const char *format, ...) {
  if (stand_in_quiet) return ARX_OK;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(stand_in_call, sizeof stand_in_call, format, arguments);
  va_end(arguments);
  if (stand_in_blocks) {
    stand_in_blocks = 2;
    for (int waited_ms = 0; !comm->status && waited_ms < 20000; waited_ms++) usleep(1000);
    stand_in_blocks = 0;
  }
  return comm->status ? comm->status : stand_in_failure;
}

#define AT(pointer) ((size_t)(pointer))

const char *arx_last_error(void) { return "the stand-in's cause"; }

arx_status arx_comm_create(int rank, int world, arx_bootstrap_fn bootstrap, void *context, arx_comm **comm) {
  char mine[2] = {'r', (char)('a' + rank)}, all[2 * ARX_MAX_RANKS + 1] = "";
  if (bootstrap(context, mine, all, sizeof mine)) return ARX_ERROR_REMOTE;
  snprintf(stand_in_call, sizeof stand_in_call, "create %d %d %s", rank, world, all);
  if (stand_in_failure) return stand_in_failure;
  if (!(*comm = calloc(1, sizeof **comm))) return ARX_ERROR_SYSTEM;
  (*comm)->rank = rank;
  (*comm)->world = world;
  return ARX_OK;
}

arx_status arx_comm_destroy(arx_comm *comm) {
  snprintf(stand_in_call, sizeof stand_in_call, "destroy %d", (int)comm->status);
  free(comm);
  return ARX_OK;
}

void arx_comm_abort(arx_comm *comm) { comm->status = ARX_ERROR_ABORTED; }

void arx_comm_hold_failures(arx_comm *comm, arx_patience patience) {
  (void)comm;
  stand_in_patience = (int)patience;
}

arx_status arx_comm_status(const arx_comm *comm) { return comm->status ? comm->status : stand_in_fault; }

arx_status arx_comm_get_info(const arx_comm *comm, arx_comm_info *info) {
  *info = (arx_comm_info){comm->rank, comm->world, 2, 1, (size_t)1 << 33, 4096};
  return ARX_OK;
}

arx_status arx_all_reduce_prefetch(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                                   arx_op op, const arx_range *ranges, size_t range_count,
                                   arx_stream stream) {
  char list[256] = "";
  for (size_t i = 0, used = 0; i < range_count && used < sizeof list; i++)
    used +=
        (size_t)snprintf(list + used, sizeof list - used, " %zu %zu", AT(ranges[i].start), ranges[i].bytes);
  return record(comm, "all_reduce %zu %zu %zu %d %d %zu%s", AT(in), AT(out), count, dtype, op, AT(stream),
                list);
}

arx_status arx_reduce_scatter(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                              arx_op op, arx_stream stream) {
  return record(comm, "reduce_scatter %zu %zu %zu %d %d %zu", AT(in), AT(out), count, dtype, op, AT(stream));
}

arx_status arx_all_gather(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream) {
  return record(comm, "all_gather %zu %zu %zu %zu", AT(in), AT(out), bytes, AT(stream));
}

static arx_status record_moe(arx_comm *comm, const char *name, const arx_moe *moe, void *out,
                             arx_stream stream) {
  return record(comm, "%s %zu %zu %zu %zu %zu %zu %zu %zu %zu %zu %zu %zu", name, AT(moe->experts),
                AT(moe->scales), AT(moe->pos), AT(moe->weights), AT(moe->shared), moe->expert_rows,
                moe->tokens, moe->padded_tokens, moe->hidden, moe->topk, AT(out), AT(stream));
}

arx_status arx_moe_finalize(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream) {
  return record_moe(comm, "moe", moe, out, stream);
}

arx_status arx_moe_finalize_reduce_scatter(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream) {
  return record_moe(comm, "moe_scatter", moe, out, stream);
}

arx_status arx_all_reduce_rms_norm(arx_comm *comm, const arx_norm *norm, arx_dtype dtype, arx_stream stream) {
  return record(comm, "norm %zu %zu %zu %zu %zu %zu %zu %g %d %zu", AT(norm->in), AT(norm->residual),
                AT(norm->weight), AT(norm->out), AT(norm->residual_out), norm->rows, norm->hidden,
                norm->epsilon, dtype, AT(stream));
}
