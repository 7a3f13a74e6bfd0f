/* Makes arx's communicator beside an NCCL communicator, and stores it in the shadow (shadow.h). */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"
#include "interposer/events.def"
#include "interposer/libraries.h"
#include "interposer/real.h"
#include "interposer/report.h"
#include "interposer/setup.h"

enum { PIECE_BYTES = 4096 };

/* What the ranks tell each other first. Its size and its first field are the same in every version. */
typedef struct hello {
  char version[24];
  uint64_t launch_order; /* arbitrary; all ranks take rank 0's value for arx_shadow.launch_order */
  uint32_t strict, has_kernels;
  char no_kernels[472]; /* why the kernels cannot be loaded, if `has_kernels` is 0 */
} hello;
NCCL_PIN_SIZE(hello, 512);

#define HELLO "arx " ARX_VERSION

typedef struct exchange {
  arx_shadow *shadow;
  long timeout_s;
  arx_error error;
} exchange;

/* Aborts NCCL's communicator. The abort also ends an all-gather that is still waiting on the GPU, which would
 * block every cudaFree. */
static void abandon(arx_shadow *shadow) {
  if (arx_shadow_close(shadow) != ARX_PHASE_CLOSED) ARX_REAL(ncclCommAbort, (atomic_load(&shadow->real)));
}

static arx_status fail_in_nccl(exchange *self, nccl_result result) {
  if (arx_shadow_is_closed(self->shadow))
    return arx_fail(&self->error, ARX_ERROR_ABORTED, "the communicator was aborted while it was being made");
  return arx_fail(&self->error, result == NCCL_REMOTE_ERROR ? ARX_ERROR_REMOTE : ARX_ERROR_SYSTEM,
                  "NCCL's first all-gather failed (%s): %s", ncclGetErrorString(result),
                  ncclGetLastError(NULL));
}

static arx_status await_all_gather(exchange *self) {
  uint64_t start = arx_now();
  for (;;) {
    nccl_result state = arx_shadow_poll(self->shadow);
    if (arx_nccl_failed(state)) return fail_in_nccl(self, state);
    cuda_result done = state ? CUDA_NOT_READY : arx_driver.cuStreamQuery(self->shadow->bootstrap_stream);
    if (done != CUDA_NOT_READY) return arx_driver_check(done, "finish NCCL's first all-gather", &self->error);
    if (self->timeout_s && arx_now() - start > (uint64_t)self->timeout_s * ARX_SECOND)
      return arx_fail(
          &self->error, ARX_ERROR_TIMEOUT,
          "some rank did not join arx's set-up within %ld s (ARX_SPIN_TIMEOUT_S); start every rank "
          "with `arx run`, and all or none with --plugins-only",
          self->timeout_s);
    arx_sleep(50 * ARX_US);
  }
}

/* All-gathers up to PIECE_BYTES through NCCL. Rank r's piece lands at `all` + r x `stride`. */
static arx_status gather_piece(exchange *self, const char *mine, char *all, size_t bytes, size_t stride) {
  arx_shadow *shadow = self->shadow;
  arx_stream stream = shadow->bootstrap_stream;
  char *gathered = shadow->bootstrap_memory, *own = gathered + (size_t)shadow->rank * bytes;
  cuda_result copied = arx_driver.cuMemcpyHtoDAsync_v2(own, mine, bytes, stream);
  if (copied) return arx_driver_check(copied, "copy to the GPU", &self->error);

  nccl_result result = NCCL_INVALID_USAGE;
  pthread_mutex_lock(&shadow->lock);
  if (!arx_shadow_is_closed(shadow))
    result =
        ARX_REAL(ncclAllGather, (own, gathered, bytes, NCCL_TYPE_U8, atomic_load(&shadow->real), stream));
  pthread_mutex_unlock(&shadow->lock);
  if (arx_nccl_failed(result)) return fail_in_nccl(self, result);
  if (await_all_gather(self)) return self->error.status;

  for (size_t rank = 0; !copied && rank < (size_t)shadow->world; rank++)
    copied = arx_driver.cuMemcpyDtoHAsync_v2(all + rank * stride, gathered + rank * bytes, bytes, stream);
  if (!copied) copied = arx_driver.cuStreamSynchronize(stream);
  return arx_driver_check(copied, "copy from the GPU", &self->error);
}

static int gather(void *context, const void *mine, void *all, size_t bytes) {
  exchange *self = context;
  for (size_t at = 0; at < bytes && !self->error.status; at += PIECE_BYTES)
    gather_piece(self, (const char *)mine + at, (char *)all + at,
                 bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES, bytes);
  if (self->error.status) abandon(self->shadow);
  return (int)self->error.status;
}

/* Reads the settings, and makes the event, stream and device memory that the set-up needs. The memory is not
 * freed until the communicator is, because freeing memory waits for the whole GPU. */
static arx_status prepare(exchange *self) {
  arx_shadow *shadow = self->shadow;
  long mixes_graphs;
  if (arx_setting_number(ARX_SET_SPIN_TIMEOUT_S, &self->timeout_s, &self->error) ||
      arx_setting_number(ARX_SET_NCCL_GRAPH_MIXING, &mixes_graphs, &self->error))
    return self->error.status;
  shadow->order.mixes_graphs = mixes_graphs;
  cuda_result result = arx_driver.cuEventCreate(&shadow->order.event, CUDA_EVENT_NO_TIMING);
  if (!result)
    result = arx_driver.cuStreamCreateWithPriority(&shadow->bootstrap_stream, CUDA_STREAM_NON_BLOCKING,
                                                   CUDA_FIRST_PRIORITY);
  if (!result)
    result = arx_driver.cuMemAlloc_v2(&shadow->bootstrap_memory, (size_t)shadow->world * PIECE_BYTES);
  return arx_driver_check(result, "prepare arx's set-up", &self->error);
}

/* Checks the ranks' versions, and agrees on `strict` and `launch_order`. Sets `no_kernels` if some rank
 * cannot load the kernels. */
static arx_status exchange_hellos(exchange *self) {
  arx_shadow *shadow = self->shadow;
  hello mine = {HELLO, arx_now() ^ ((uint64_t)getpid() << 40), shadow->strict}, all[ARX_MAX_RANKS] = {0};
  arx_error missing;
  mine.has_kernels = !arx_load_kernels(&missing);
  arx_append(mine.no_kernels, sizeof mine.no_kernels, "%s", missing.text);
  if (gather(self, &mine, all, sizeof mine)) return self->error.status;
  shadow->launch_order = all[0].launch_order;
  for (int rank = 0; rank < shadow->world; rank++) {
    hello *theirs = &all[rank];
    arx_clean_name(theirs->no_kernels, sizeof theirs->no_kernels);
    if (memcmp(theirs->version, mine.version, sizeof mine.version) != 0)
      return arx_fail(&self->error, ARX_ERROR_USAGE,
                      "rank %d is not running the interposer of " HELLO
                      "; start every rank with the same `arx run`",
                      rank);
    shadow->strict = shadow->strict || theirs->strict;
    if (!theirs->has_kernels && !shadow->no_kernels.status)
      arx_fail(&shadow->no_kernels, ARX_ERROR_SYSTEM, "on rank %d, %s", rank, theirs->no_kernels);
  }
  return ARX_OK;
}

static void create(exchange *self) {
  arx_shadow *shadow = self->shadow;
  if (prepare(self) || exchange_hellos(self) || shadow->no_kernels.status) return;
  arx_comm *arx = NULL;
  arx_status status = arx_kernels.arx_comm_create(shadow->rank, shadow->world, gather, self, &arx);
  if (status)
    arx_fail(&shadow->no_kernels, status, "arx could not set this communicator up: %s",
             arx_kernels.arx_last_error());
  atomic_store(&shadow->arx, arx);
}

static void create_on_device(exchange *self) {
  arx_shadow *shadow = self->shadow;
  if (arx_load_driver(&self->error) ||
      arx_driver_check(arx_driver.cuDevicePrimaryCtxRetain(&shadow->context, shadow->device), "use the GPU",
                       &self->error))
    return;
  int mode = CUDA_CAPTURE_RELAXED; /* otherwise allocating here would break another thread's capture */
  cuda_context previous = arx_shadow_enter(shadow);
  arx_driver.cuThreadExchangeStreamCaptureMode(&mode);
  create(self);
  arx_driver.cuThreadExchangeStreamCaptureMode(&mode);
  arx_shadow_leave(shadow, previous);
}

static nccl_result describe(arx_shadow *shadow) {
  nccl_comm comm = atomic_load(&shadow->real);
  nccl_result result = NCCL_INVALID_USAGE;
  pthread_mutex_lock(&shadow->lock);
  if (!arx_shadow_is_closed(shadow)) result = ARX_REAL(ncclCommCount, (comm, &shadow->world));
  if (!result) result = ARX_REAL(ncclCommUserRank, (comm, &shadow->rank));
  if (!result) result = ARX_REAL(ncclCommCuDevice, (comm, &shadow->device));
  pthread_mutex_unlock(&shadow->lock);
  return result;
}

nccl_result arx_bootstrap(arx_shadow *shadow) {
  exchange self = {shadow};
  nccl_result result = describe(shadow);
  shadow->strict = arx_strict();
  if (!result && shadow->world > ARX_MAX_RANKS)
    arx_fail(&shadow->no_kernels, ARX_ERROR_USAGE,
             "the communicator has %d ranks, and arx's kernels serve at most %d", shadow->world,
             ARX_MAX_RANKS);
  else if (!result && shadow->world > 1)
    create_on_device(&self);
  if (self.error.status) result = arx_report_error(&self.error);
  if (result)
    abandon(shadow);
  else if (shadow->world > 1)
    arx_emit(ARX_EVENT(COMM_INTERPOSED, .rank = shadow->rank, .world = shadow->world,
                       .no_kernels = &shadow->no_kernels));
  return result;
}
