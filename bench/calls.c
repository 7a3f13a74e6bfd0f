/* Opens the back end's library and communicators, and makes the calls. */
#include <dlfcn.h>

#include "bench/worker.h"
#include "fused_kernels/api/framework.h"

/* NCCL and libarx.so (arx's kernels) are opened at run time, so that a worker loads only what it needs. */
nccl_result ncclGetUniqueId(nccl_id *id);

/* clang-format off */
#define NCCL_FUNCTIONS(X) \
  X(ncclGetVersion) X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommInitRankConfig) \
  X(ncclCommDestroy) X(ncclCommAbort) X(ncclCommGetAsyncError) X(ncclGetErrorString) \
  X(ncclGetLastError) X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) \
  X(ncclReduceScatter) X(ncclAllGather) X(ncclBroadcast) X(ncclSend) X(ncclRecv)
#define KERNEL_FUNCTIONS(X) \
  X(arx_last_error) X(arx_comm_create) X(arx_comm_destroy) X(arx_comm_abort) \
  X(arx_comm_status) X(arx_comm_get_info) X(arx_all_reduce) X(arx_reduce_scatter) \
  X(arx_all_gather) X(arx_moe_finalize) X(arx_moe_finalize_reduce_scatter) X(arx_all_reduce_rms_norm) \
  X(arx_broadcast) X(arx_all_to_all) X(arx_comm_set_call_options)
/* clang-format on */
#define POINTER_TO(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define BIND_NCCL(name) nccl.name = symbol(library, #name);
#define BIND_KERNEL(name) kernels.name = symbol(library, #name);
#define NCCL(function, ...) require_nccl(nccl.function(__VA_ARGS__), #function)
#define ARX(function, ...) require_arx(kernels.function(__VA_ARGS__), #function)

static const int nccl_types[] = {
    [ARX_BF16] = NCCL_TYPE_BF16, [ARX_FP16] = NCCL_TYPE_F16, [ARX_FP32] = NCCL_TYPE_F32};

/* DEFAULT_COMM has NCCL's own number of channels. FIXED_COMM serves every choice that names a channel count,
 * and is created with the largest such count. Which of NCCL's two trees a channel uses depends on the
 * communicator's channel count. So a job that uses a tuner table made from these choices should give its
 * communicators as many channels as FIXED_COMM had. */
enum { DEFAULT_COMM, FIXED_COMM, NCCL_COMMS };

static struct { NCCL_FUNCTIONS(POINTER_TO) POINTER_TO(ncclAlltoAll) /* NULL before NCCL 2.28 */ } nccl;
static struct { KERNEL_FUNCTIONS(POINTER_TO) } kernels;
static nccl_setup setups[NCCL_COMMS];
static nccl_comm current;

/* The communicators are atomic because the watchdog's thread reads them. Storing one also publishes the
 * function pointers in `nccl` or `kernels` to that thread. */
static _Atomic(nccl_comm) nccl_comms[NCCL_COMMS];
static _Atomic(arx_comm *) kernel_comm;

static void *symbol(void *library, const char *name) {
  void *address = dlsym(library, name);
  if (!address) die("%s", dlerror());
  return address;
}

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
  const team *ranks = &worker.team;
  nccl_id id = {0}, ids[ARX_MAX_RANKS];
  if (ranks->rank == 0) NCCL(ncclGetUniqueId, &id);
  team_gather(ranks, &id, ids, sizeof id);
  nccl_comm_config config = {sizeof config, NCCL_CONFIG_MAGIC, 21700,   NCCL_UNSET,
                             NCCL_UNSET,    channels,          channels};
  nccl_comm comm = NULL;
  if (channels)
    NCCL(ncclCommInitRankConfig, &comm, ranks->world, ids[0], ranks->rank, &config);
  else
    NCCL(ncclCommInitRank, &comm, ranks->world, ids[0], ranks->rank);
  atomic_store(&nccl_comms[which], comm);
  nccl_setup setup = nccl_log_read(worker.log_path, ranks->world), all[ARX_MAX_RANKS];
  team_gather(ranks, &setup, all, sizeof setup);
  setups[which] = all[0]; /* all ranks use what rank 0's log says */
  if (setups[which].channels && setups[which].channels < channels)
    die("NCCL made %d channels, not %d; unset NCCL_MAX_NCHANNELS and NCCL_MAX_CTAS", setups[which].channels,
        channels);
}

static int gather_for_arx(void *context, const void *mine, void *all, size_t bytes) {
  (void)context;
  team_gather(&worker.team, mine, all, bytes);
  return 0;
}

void calls_open(void) {
  if (worker.backend == BACKEND_ARX) {
    arx_comm *comm;
    void *library = open_arx_library("libarx.so.0");
    KERNEL_FUNCTIONS(BIND_KERNEL);
    ARX(arx_comm_create, worker.team.rank, worker.team.world, gather_for_arx, NULL, &comm);
    kernels.arx_comm_set_call_options(comm, (arx_call_options){.content = (arx_content)plan.dtype});
    atomic_store(&kernel_comm, comm);
    return;
  }
  void *library = arx_open_nccl(RTLD_NOW | RTLD_LOCAL);
  if (!library)
    die("cannot load NCCL (%s); set ARX_NCCL_LIBRARY to a libnccl.so.2, such as PyTorch's in "
        "site-packages/nvidia/nccl/lib",
        dlerror());
  if (worker.backend == BACKEND_INTERPOSER) library = open_arx_library("libarx-nccl.so");
  NCCL_FUNCTIONS(BIND_NCCL);
  NCCL(ncclGetVersion, &worker.run->nccl_version);
  if (worker.run->nccl_version >= 22800) BIND_NCCL(ncclAlltoAll);
  open_nccl_comm(DEFAULT_COMM, 0);
  current = nccl_comms[DEFAULT_COMM];
  worker.run->channels = setups[DEFAULT_COMM].channels;
  snprintf(worker.run->network, sizeof worker.run->network, "%.31s", setups[DEFAULT_COMM].network);
}

const nccl_setup *calls_choose(arx_choice choice) {
  const int max = plan.max_channels;
  const int which =
      choice.channels && max && max != setups[DEFAULT_COMM].channels ? FIXED_COMM : DEFAULT_COMM;
  if (which == FIXED_COMM && !nccl_comms[FIXED_COMM]) open_nccl_comm(FIXED_COMM, max);
  current = nccl_comms[which];
  force_choice(choice);
  return &setups[which];
}

void calls_close(void) {
  if (backend_uses_fabric(worker.backend)) worker.run->pinned_bytes = arx_fabric_counters().pinned_bytes;
  if (kernel_comm) {
    arx_comm_info info;
    ARX(arx_comm_get_info, kernel_comm, &info);
    worker.run->pinned_bytes += info.pinned_bytes;
    ARX(arx_comm_destroy, kernel_comm);
  }
  for (int i = NCCL_COMMS - 1; i >= 0; i--)
    if (nccl_comms[i]) NCCL(ncclCommDestroy, nccl_comms[i]);
}

void calls_check_health(void) {
  if (kernel_comm) ARX(arx_comm_status, kernel_comm);
  for (int i = 0; i < NCCL_COMMS; i++) {
    nccl_result status = NCCL_SUCCESS;
    if (nccl_comms[i]) NCCL(ncclCommGetAsyncError, nccl_comms[i], &status);
    if (status != NCCL_IN_PROGRESS) require_nccl(status, "a transfer failed");
  }
}

void calls_abort(void) {
  if (kernel_comm) {
    kernels.arx_comm_abort(kernel_comm);
    arx_sleep(200 * ARX_MS); /* arx_comm_abort does not wait for the kernels to end */
  }
  for (int i = NCCL_COMMS - 1; i >= 0; i--)
    if (nccl_comms[i]) nccl.ncclCommAbort(nccl_comms[i]);
}

/* What PyTorch does for an all-to-all on an NCCL that has none. */
static void send_to_all(const workload *load, int type, arx_stream stream) {
  const size_t part = load->count * dtype_bytes(load->dtype);
  require_nccl(nccl.ncclGroupStart(), "ncclGroupStart");
  for (int peer = 0; peer < worker.team.world; peer++) {
    NCCL(ncclSend, load->in + (size_t)peer * part, load->count, type, peer, current, stream);
    NCCL(ncclRecv, load->out + (size_t)peer * part, load->count, type, peer, current, stream);
  }
  require_nccl(nccl.ncclGroupEnd(), "ncclGroupEnd");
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
    case OP_BROADCAST:
      NCCL(ncclBroadcast, load->in, load->out, load->count, type, load->root, current, stream);
      break;
    case OP_ALL_TO_ALL:
      if (nccl.ncclAlltoAll)
        NCCL(ncclAlltoAll, load->in, load->out, load->count, type, current, stream);
      else
        send_to_all(load, type, stream);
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
    case OP_BROADCAST:
      ARX(arx_broadcast, comm, load->in, load->out, count * width, load->root, stream);
      break;
    case OP_ALL_TO_ALL: ARX(arx_all_to_all, comm, load->in, load->out, count * width, stream); break;
    case OP_COPY: gpu_copy(load->out, load->in, load->out_count * width); break;
    case OP_NORM: ARX(arx_all_reduce_rms_norm, comm, &load->norm, load->dtype, stream); break;
    case OP_FINALIZE: ARX(arx_moe_finalize, comm, &load->moe, load->out, stream); break;
    default: ARX(arx_moe_finalize_reduce_scatter, comm, &load->moe, load->out, stream);
  }
}

void calls_enqueue(const workload *load) {
  if (!load->takes_part) return;
  if (current) /* NULL for BACKEND_ARX, which has no NCCL communicator */
    call_nccl(load, gpu_stream());
  else
    call_arx(load, kernel_comm, gpu_stream());
}
