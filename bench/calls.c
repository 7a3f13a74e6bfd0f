#include "bench/calls.h"

#include <limits.h>

#include "base/clock.h"
#include "bench/fatal.h"
#include "bench/libraries.h"
#include "bench/steering.h"

#define NCCL(function, ...) require_nccl(nccl.function(__VA_ARGS__), #function)
#define ARX(function, ...) require_arx(kernels.function(__VA_ARGS__), #function)

static const int nccl_types[] = {
    [ARX_BF16] = NCCL_TYPE_BF16, [ARX_FP16] = NCCL_TYPE_F16, [ARX_FP32] = NCCL_TYPE_F32};

/* One communicator has NCCL's own number of channels. The other serves choices that name theirs, and has
 * the most that any of them names: that number decides which of the two trees a channel takes. */
enum { USUAL, FIXED, NCCL_COMMS };

static const worker *owner;
static nccl_api nccl;
static kernel_api kernels;
static nccl_setup setups[NCCL_COMMS];
static nccl_comm current;

/* Storing one publishes it, and the functions that go with it, to the watchdog's loads. */
static _Atomic(nccl_comm) nccl_comms[NCCL_COMMS];
static _Atomic(arx_comm *) own_comm;

static void require_nccl(nccl_result status, const char *call) {
  if (status == NCCL_SUCCESS) return;
  const char *kind = nccl.ncclGetErrorString(status), *cause = nccl.ncclGetLastError(NULL);
  die("%s: %.*s: %s", call, (int)strcspn(kind, "("), kind,
      cause && cause[0] ? cause : "NCCL_DEBUG=INFO tells more");
}

static void require_arx(arx_status status, const char *call) {
  if (status != ARX_OK) die("%s: %s", call, kernels.arx_last_error());
}

static void open_nccl_comm(int which, int channels) {
  const team *ranks = &owner->team;
  nccl_id id = {0}, ids[ARX_MAX_RANKS];
  if (ranks->rank == 0) NCCL(ncclGetUniqueId, &id);
  team_gather(ranks, &id, ids, sizeof id);
  struct { /* the start of NCCL's configuration since 2.17; it gives the rest their defaults */
    size_t bytes;
    unsigned magic, version;
    int blocking, cluster_size, least_channels, most_channels;
  } config = {sizeof config, 0xcafebeef, 21700, INT_MIN, INT_MIN, channels, channels};
  nccl_comm comm = NULL;
  if (channels)
    NCCL(ncclCommInitRankConfig, &comm, ranks->world, ids[0], ranks->rank, &config);
  else
    NCCL(ncclCommInitRank, &comm, ranks->world, ids[0], ranks->rank);
  atomic_store(&nccl_comms[which], comm);
  nccl_setup setup = nccl_log_read(owner->log_path, ranks->world), all[ARX_MAX_RANKS];
  team_gather(ranks, &setup, all, sizeof setup);
  setups[which] = all[0];
  if (setups[which].channels && setups[which].channels < channels)
    die("NCCL made %d channels, not %d; unset NCCL_MAX_NCHANNELS and NCCL_MAX_CTAS", setups[which].channels,
        channels);
}

static int gather_for_arx(void *context, const void *mine, void *all, size_t bytes) {
  (void)context;
  team_gather(&owner->team, mine, all, bytes);
  return 0;
}

void calls_open(const worker *self) {
  owner = self;
  if (self->backend == BACKEND_ARX) {
    arx_comm *comm;
    kernels = load_kernels();
    ARX(arx_comm_create, self->team.rank, self->team.world, gather_for_arx, NULL, &comm);
    atomic_store(&own_comm, comm);
    return;
  }
  nccl = load_nccl(self->backend == BACKEND_INTERPOSER);
  NCCL(ncclGetVersion, &self->run->nccl_version);
  open_nccl_comm(USUAL, 0);
  current = nccl_comms[USUAL];
  self->run->channels = setups[USUAL].channels;
  snprintf(self->run->network, sizeof self->run->network, "%.31s", setups[USUAL].network);
}

const nccl_setup *calls_choose(arx_choice choice) {
  int most = plan_most_channels(owner->plan);
  int which = choice.channels && most && most != setups[USUAL].channels ? FIXED : USUAL;
  if (which == FIXED && !nccl_comms[FIXED]) open_nccl_comm(FIXED, most);
  current = nccl_comms[which];
  steer(choice);
  return &setups[which];
}

void calls_close(void) {
  if (backend_uses_fabric(owner->backend)) owner->run->pinned_bytes = arx_fabric_counters().pinned_bytes;
  if (own_comm) {
    arx_comm_info info;
    ARX(arx_comm_get_info, own_comm, &info);
    owner->run->pinned_bytes += info.pinned_bytes;
    ARX(arx_comm_destroy, own_comm);
  }
  for (int i = NCCL_COMMS - 1; i >= 0; i--)
    if (nccl_comms[i]) NCCL(ncclCommDestroy, nccl_comms[i]);
}

void calls_check_health(void) {
  if (own_comm) ARX(arx_comm_status, own_comm);
  for (int i = 0; i < NCCL_COMMS; i++) {
    nccl_result status = NCCL_SUCCESS;
    if (nccl_comms[i]) NCCL(ncclCommGetAsyncError, nccl_comms[i], &status);
    if (status != NCCL_IN_PROGRESS) require_nccl(status, "a transfer failed");
  }
}

void calls_abort(void) {
  if (own_comm) {
    kernels.arx_comm_abort(own_comm);
    arx_sleep(200 * ARX_MS); /* it does not wait for the kernels to leave */
  }
  for (int i = NCCL_COMMS - 1; i >= 0; i--)
    if (nccl_comms[i]) nccl.ncclCommAbort(nccl_comms[i]);
}

static void call_nccl(const workload *load, arx_stream stream) {
  const int type = nccl_types[load->dtype];
  switch (load->op) {
    case OP_ALL_REDUCE:
      NCCL(ncclAllReduce, load->in, load->out, load->count, type, NCCL_OP_SUM, current, stream);
      break;
    case OP_ALL_GATHER: NCCL(ncclAllGather, load->in, load->out, load->count, type, current, stream); break;
    case OP_REDUCE_SCATTER:
      NCCL(ncclReduceScatter, load->in, load->out, load->count, type, NCCL_OP_SUM, current, stream);
      break;
    default:
      require_nccl(nccl.ncclGroupStart(), "ncclGroupStart");
      if (load->to >= 0) NCCL(ncclSend, load->in, load->count, type, load->to, current, stream);
      if (load->from >= 0) NCCL(ncclRecv, load->out, load->count, type, load->from, current, stream);
      require_nccl(nccl.ncclGroupEnd(), "ncclGroupEnd");
  }
}

static void call_arx(const workload *load, arx_comm *comm, arx_stream stream) {
  const size_t count = load->count, width = dtype_bytes(load->dtype);
  switch (load->op) {
    case OP_ALL_REDUCE:
      ARX(arx_all_reduce, comm, load->in, load->out, count, load->dtype, ARX_SUM, stream);
      break;
    case OP_ALL_GATHER: ARX(arx_all_gather, comm, load->in, load->out, count * width, stream); break;
    case OP_REDUCE_SCATTER:
      ARX(arx_reduce_scatter, comm, load->in, load->out, count, load->dtype, ARX_SUM, stream);
      break;
    case OP_COPY: gpu_copy(load->out, load->in, load->out_count * width); break;
    case OP_NORM: ARX(arx_all_reduce_rms_norm, comm, &load->norm, load->dtype, stream); break;
    case OP_FINALIZE: ARX(arx_moe_finalize, comm, &load->moe, load->out, stream); break;
    default: ARX(arx_moe_finalize_reduce_scatter, comm, &load->moe, load->out, stream);
  }
}

void calls_make(const workload *load) {
  if (load->takes_part) current ? call_nccl(load, gpu_stream()) : call_arx(load, own_comm, gpu_stream());
}
