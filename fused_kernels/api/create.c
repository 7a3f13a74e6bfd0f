/* Builds a communicator in steps. After each step the ranks all-gather their rank_info, so either all go on
 * or all stop. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"
#include "fused_kernels/api/budget.h"
#include "fused_kernels/api/builder.h"
#include "fused_kernels/proxy/events.def"

enum {
  PROTOCOL = 0x61727806, /* "arx", and the version of rank_info, the schedules and the geometry */
  TCP_COST = 64,         /* added to the hops of a route over TCP, to exceed any RDMA route's cost */
};

/* The kernel's timeout is this much longer, so that the proxy times out first and names the late rank. */
#define KERNEL_TIMEOUT_MARGIN (10 * ARX_SECOND)
/* A failed kernel blocks its stream (hold.h) this much longer on rank r + 1 than on rank r. If ranks that
 * share a GPU trap at the same instant, driver 580 can lose one rank's error, and that rank hangs. */
#define HOLD_STAGGER (500 * ARX_MS)

static const arx_setting agreed_settings[] = {ARX_SET_ONE_SHOT_KB, ARX_SET_CHUNK_KB, ARX_SET_CODING};

/* All-gathers rank_info. If any rank's step has failed, every rank returns the same error. */
static arx_status exchange_info(builder *b) {
  arx_error *error = arx_thread_error();
  if (b->world == 1) {
    b->all[0] = b->mine;
  } else if (gather(b, &b->mine, b->all, sizeof b->mine, error)) {
    return error->status;
  }
  const rank_info *culprit = NULL;
  for (int rank = 0; rank < b->world; rank++) {
    rank_info *theirs = &b->all[rank];
    if (theirs->protocol != PROTOCOL) {
      return arx_fail(error, ARX_ERROR_USAGE,
                      "rank %d runs another version of arx, or the bootstrap did not deliver its bytes",
                      rank);
    }
    if (theirs->rank != rank || theirs->world != b->world) {
      return arx_fail(error, ARX_ERROR_USAGE, "the bootstrap's rank %d of %d calls itself rank %d of %d",
                      rank, b->world, theirs->rank, theirs->world);
    }
    arx_clean_name(theirs->member.box, sizeof theirs->member.box);
    arx_clean_name(theirs->error.text, sizeof theirs->error.text);
    if (theirs->error.status == ARX_AGAIN || (unsigned)theirs->error.status > ARX_ERROR_ABORTED)
      theirs->error.status = ARX_ERROR_REMOTE;
    /* Prefer a rank that failed by itself to one that only saw another fail. */
    if (theirs->error.status && (!culprit || culprit->error.status == ARX_ERROR_REMOTE)) culprit = theirs;
  }
  if (!culprit) return ARX_OK;
  return arx_fail(error, culprit->error.status, "rank %d (%s) could not create the communicator: %.640s",
                  culprit->rank, culprit->member.box, culprit->error.text);
}

/* ---- The steps ---- */

static arx_status read_settings(builder *b, arx_error *error) {
  long hold_s = 0, hold_asked_s = 0;
  if (arx_settings_check(error) || arx_setting_number(ARX_SET_TIMEOUT_S, &b->timeout_s, error) ||
      arx_setting_number(ARX_SET_SPIN_TIMEOUT_S, &b->spin_timeout_s, error) ||
      arx_setting_number(ARX_SET_STAGES, &b->stages, error) ||
      arx_setting_number(ARX_SET_HOLD_S, &hold_s, error) ||
      arx_setting_number(ARX_SET_HOLD_ASKED_S, &hold_asked_s, error)) {
    return error->status;
  }
  uint64_t stagger = hold_s ? (uint64_t)b->rank * HOLD_STAGGER : 0;
  b->comm->hold.short_ns = (uint64_t)hold_s * ARX_SECOND + stagger;
  b->comm->hold.long_ns =
      hold_s ? arx_max((uint64_t)hold_s, (uint64_t)hold_asked_s) * ARX_SECOND + stagger : 0;
  for (int i = 0; i < AGREED_SETTINGS; i++) {
    long value = 0;
    if (arx_setting_number(agreed_settings[i], &value, error)) return error->status;
    b->mine.settings[i] = value;
  }
  return ARX_OK;
}

static arx_status start_locally(builder *b, arx_error *error) {
  snprintf(b->mine.member.box, sizeof b->mine.member.box, "%s", arx_box_name());
  arx_comm *comm = b->comm = calloc(1, sizeof *comm);
  if (!comm) return out_of_memory(error);
  pthread_mutex_init(&comm->proxy.failure_lock, NULL);
  comm->owner = getpid();
  comm->proxy.members[b->rank] = b->mine.member;
  comm->info.rank = comm->proxy.dev_comm.rank = b->rank;
  comm->info.world = comm->proxy.dev_comm.world = b->world;
  if (read_settings(b, error) || arx_device_open(&comm->device, error)) return error->status;
  comm->drain_ns = (uint64_t)b->timeout_s * ARX_SECOND;
  if (b->world == 1) return ARX_OK;
  if (b->stages && !(comm->proxy.stages = arx_stages_new())) return out_of_memory(error);
  if (arx_fabric_start(error)) return error->status;
  b->mine.member = arx_fabric_address();
  static _Atomic uint64_t made;
  /* `arx status` prints only a part of the id. The multiplier makes even that part differ between the ids of
   * one process. */
  b->mine.id = b->mine.member.node + ++made * UINT64_C(0x9e3779b97f4a7c15);
  b->mine.budget_share = comm->budgeted_bytes = arx_budget_reserve_share();
  return ARX_OK;
}

static arx_status check_peer(const builder *b, int rank, arx_error *error) {
  if (b->all[rank].member.node == b->mine.member.node) {
    return arx_fail(error, ARX_ERROR_USAGE, "rank %d is in the same process. Each rank needs its own", rank);
  }
  for (int i = 0; i < AGREED_SETTINGS; i++) {
    if (b->all[rank].settings[i] == b->mine.settings[i]) continue;
    const arx_setting_row *row = arx_setting_describe(agreed_settings[i]);
    if (row->kind == ARX_KIND_CHOICE)
      return arx_fail(error, ARX_ERROR_USAGE, "%s differs on rank %d. Give all ranks the same value",
                      row->name, rank);
    return arx_fail(error, ARX_ERROR_USAGE,
                    "%s is %" PRId64 " on rank %d and %" PRId64 " on rank %d. Give all ranks the same value",
                    row->name, b->mine.settings[i], b->rank, b->all[rank].settings[i], rank);
  }
  return ARX_OK;
}

static arx_status find_routes(builder *b, arx_error *error) {
  for (int rank = 0; rank < b->world; rank++) {
    b->comm->proxy.members[rank] = b->all[rank].member;
    if (rank != b->rank && check_peer(b, rank, error)) return error->status;
  }
  if (arx_fabric_wait_for_peers(b->comm->proxy.members, (size_t)b->world, error)) return error->status;
  for (int rank = 0; rank < b->world; rank++) {
    if (rank == b->rank) continue;
    arx_reach reach = arx_fabric_reach(b->all[rank].member.node);
    if (reach.hops == 0) {
      return arx_fail(error, ARX_ERROR_REMOTE, "the route to rank %d (%s) was lost", rank,
                      b->all[rank].member.box);
    }
    b->mine.hops[rank] = (uint8_t)arx_min((uint64_t)reach.hops, TCP_COST - 1);
    b->mine.tcp |= (uint32_t)reach.tcp << rank;
  }
  return ARX_OK;
}

static void choose_routes(builder *b) {
  arx_distances distances = {.world = b->world};
  arx_comm_info *info = &b->comm->info;
  for (int rank = 0; rank < b->world; rank++) {
    const rank_info *theirs = &b->all[rank];
    for (int peer = 0; peer < b->world; peer++) {
      bool tcp = theirs->tcp >> peer & 1;
      distances.cost[rank][peer] = (uint8_t)(theirs->hops[peer] + (tcp ? TCP_COST : 0));
      info->uses_tcp |= tcp;
      info->max_hops = MAX(info->max_hops, theirs->hops[peer]);
    }
  }
  arx_grow_trees(&distances, &b->trees);
  b->comm->proxy.chain = b->trees.chain;
}

static void choose_geometry(builder *b) {
  uint64_t budget_share = UINT64_MAX;
  for (int rank = 0; rank < b->world; rank++) {
    int fifos = 0;
    for (int exchange = ARX_GATHER; exchange <= ARX_SCATTER; exchange++) {
      arx_make_schedule(&b->trees, (arx_exchange)exchange, rank, &b->schedule);
      fifos += b->schedule.fifos;
      b->network.sends[exchange] = MAX(b->network.sends[exchange], b->schedule.sends);
      b->receives[exchange] = MAX(b->receives[exchange], b->schedule.transfers - b->schedule.sends);
    }
    b->fifos = MAX(b->fifos, fifos);
    budget_share = arx_min(budget_share, b->all[rank].budget_share);
  }
  const int64_t *settings = b->mine.settings;
  arx_tuning *tuning = &b->comm->tuning;
  /* A communicator of one rank sends nothing, so no slot limits its chunks. */
  arx_size_slots(b->world == 1 ? UINT64_MAX : budget_share, b->world, b->fifos, tuning);
  tuning->has_flagless &= b->world > 1;
  tuning->chunk = (uint64_t)settings[CHUNK_KB] << 10;
  /* The default is one exchange at every size, which suits two ranks: a second would save no bytes. */
  tuning->one_shot_bytes = ARX_MAX_CALL_BYTES;
  if (b->world > 1 && settings[ONE_SHOT_KB] >= 0)
    tuning->one_shot_bytes = (uint64_t)settings[ONE_SHOT_KB] << 10;
  tuning->direct_broadcast_bytes = ARX_FLAGLESS_CHUNK; /* unless the links are measured */
  b->network.world = b->world;
  b->network.hops = b->comm->info.max_hops;
  b->network.tcp = b->comm->info.uses_tcp;
  b->network.chooses_one_shot = b->world > 2 && settings[ONE_SHOT_KB] < 0;
  b->network.chooses_coding = settings[CODING] == CODING_AUTO;
  /* For CODING_AUTO, arx_fit_tuning sets the threshold. */
  tuning->min_coded_shard = b->world > 1 && settings[CODING] == CODING_ALWAYS ? ARX_CODE_ALL : 0;
  b->measures =
      b->world > 1 && (settings[ONE_SHOT_KB] < 0 || !settings[CHUNK_KB] || b->network.chooses_coding);
}

static arx_status allocate(builder *b, arx_error *error) {
  arx_comm *comm = b->comm;
  arx_device_comm *dev_comm = &comm->proxy.dev_comm;
  arx_counters counters = {0};
  choose_routes(b);
  choose_geometry(b);
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    counters.next[exchange] = arx_probe_rounds((arx_exchange)exchange, b->measures);
    if (arx_init_exchange(b, (arx_exchange)exchange, 0, error)) return error->status;
  }
  arx_make_schedule(&b->trees, ARX_SCATTER, b->rank, &b->schedule); /* a gather has a FIFO for each rank */
  size_t bytes = arx_pinned_bytes(&comm->tuning, b->world, b->world == 1 ? 0 : b->world + b->schedule.fifos);
  if (arx_budget_resize(&comm->budgeted_bytes, bytes, error) ||
      arx_device_allocate(&comm->device, bytes, &counters, error)) {
    return error->status;
  }
  comm->info.pinned_bytes = bytes;
  dev_comm->signals = memset(comm->device.pinned, 0, bytes);
  char *fifos = (char *)(dev_comm->signals + 1);
  for (arx_exchange exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    dev_comm->strides[exchange] = b->world == 1 ? 0 : (uint32_t)arx_stride(&comm->tuning, exchange);
    dev_comm->fifos[exchange] = fifos;
    fifos = arx_slot(dev_comm, exchange, exchange == ARX_SCATTER ? b->schedule.fifos : b->world, 0);
  }
  dev_comm->counters = comm->device.counters;
  dev_comm->timeout_ns =
      b->spin_timeout_s ? (uint64_t)b->spin_timeout_s * ARX_SECOND + KERNEL_TIMEOUT_MARGIN : 0;
  return ARX_OK;
}

static arx_status start_proxy(builder *b, arx_error *error) {
  arx_proxy *proxy = &b->comm->proxy;
  atomic_store(&proxy->timeout_ns, b->comm->drain_ns); /* ARX_TIMEOUT_S, until finish() replaces it */
  arx_proxy_start(proxy);
  if (arx_probe_links(proxy, b->measures ? &b->mine.sample : NULL)) *error = proxy->failure;
  return error->status;
}

/* ---- Running the steps ---- */

static void finish(builder *b) {
  arx_comm *comm = b->comm;
  arx_speed speed = {0};
  if (b->measures) {
    arx_sample samples[ARX_MAX_RANKS] = {0};
    for (int rank = 0; rank < b->world; rank++) samples[rank] = b->all[rank].sample;
    speed = arx_estimate_speed(&b->network, samples);
    arx_fit_tuning(&b->network, &speed, &comm->tuning);
  }
  comm->info.one_shot_bytes = comm->tuning.one_shot_bytes;
  atomic_store(&comm->proxy.timeout_ns, (uint64_t)b->spin_timeout_s * ARX_SECOND);
  comm->id = b->all[0].id;
  arx_comm_register(comm);
  char tuning[256];
  arx_describe_tuning(&comm->tuning, &speed, tuning, sizeof tuning);
  arx_emit(
      ARX_EVENT(COMM_CREATED, .info = &comm->info, .slot_bytes = comm->tuning.capacity, .tuning = tuning));
}

static arx_status build(builder *b) {
  static const struct {
    arx_status (*run)(builder *b, arx_error *error);
    bool needs_peers;
  } steps[] = {{start_locally, false},      {find_routes, true},          {allocate, false},
               {arx_listen_to_peers, true}, {arx_connect_to_peers, true}, {arx_register_slots, true},
               {start_proxy, true}};
  for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
    if (b->world > 1 || !steps[i].needs_peers) steps[i].run(b, &b->mine.error);
    arx_status status = exchange_info(b);
    if (status) return status;
  }
  finish(b);
  return ARX_OK;
}

arx_status arx_comm_create(int rank, int world, arx_bootstrap_fn bootstrap, void *context, arx_comm **comm) {
  arx_error *error = arx_thread_error();
  if (!comm) return arx_fail(error, ARX_ERROR_ARGUMENT, "comm is NULL");
  *comm = NULL;
  if (world < 1 || world > ARX_MAX_RANKS) {
    return arx_fail(error, ARX_ERROR_ARGUMENT, "world is %d, and must be 1 to %d", world, ARX_MAX_RANKS);
  }
  if (rank < 0 || rank >= world) {
    return arx_fail(error, ARX_ERROR_ARGUMENT, "rank is %d, and must be 0 to %d", rank, world - 1);
  }
  if (!bootstrap && world > 1) return arx_fail(error, ARX_ERROR_ARGUMENT, "bootstrap is NULL");
  builder *b = calloc(1, sizeof *b);
  if (!b) return out_of_memory(error);
  b->mine.protocol = PROTOCOL;
  b->mine.rank = b->rank = rank;
  b->mine.world = b->world = world;
  b->bootstrap = bootstrap;
  b->context = context;

  arx_status status = build(b);
  if (status == ARX_OK) {
    *comm = b->comm;
  } else if (b->comm) {
    arx_error cause = *error;
    arx_comm_free(b->comm);
    *error = cause;
  }
  free(b->handles);
  free(b);
  return status;
}
