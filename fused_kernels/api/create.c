/* Builds a communicator in steps. After each, the ranks compare notes, so all go on or all stop. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/settings.h"
#include "fused_kernels/api/budget.h"
#include "fused_kernels/api/comm.h"
#include "fused_kernels/proxy/calibrate.h"

enum {
  PROTOCOL = 0x61727801, /* "arx", and the version of the notes, the schedules and the geometry */
  TCP_COST = 64,         /* more than any route over RDMA */
};

#define BACKSTOP_MARGIN (10 * ARX_SECOND)

/* Settings that shape the rounds, and so must be the same on all ranks. */
enum { ONE_SHOT_KB, CHUNK_KB, SEQ_START, AGREED_SETTINGS };
static const arx_setting agreed_settings[] = {ARX_SET_ONE_SHOT_KB, ARX_SET_CHUNK_KB, ARX_SET_SEQ_START};

/* What a rank has to say after a step. Its size and first field stay the same in every version. */
typedef union note {
  struct {
    uint32_t protocol;
    int32_t rank, world;
    arx_error error;
    arx_member member;
    int64_t settings[AGREED_SETTINGS];
    uint64_t offer;
    uint8_t hops[ARX_MAX_RANKS], tcp[ARX_MAX_RANKS];
    arx_speed speed;
  };
  char room[1024];
} note;

static_assert(sizeof(note) == 1024, "notes pass between versions");

typedef struct builder {
  arx_comm *comm;
  int rank, world;
  arx_bootstrap_fn bootstrap;
  void *context;
  long timeout_s, spin_timeout_s, fail_after, slow_copy_us, stages;
  note mine, all[ARX_MAX_RANKS];
  arx_trees trees;
  arx_schedule schedule; /* scratch */
  /* The most that any rank has. */
  int sends[ARX_EXCHANGES], receives[ARX_EXCHANGES], places;
  bool measures;
  uint64_t first[ARX_EXCHANGES]; /* rounds */
  char *my_handles, *all_handles;
} builder;

static arx_status gather(const builder *b, const void *mine, void *all, size_t bytes) {
  int result = b->bootstrap(b->context, mine, all, bytes);
  if (result == 0) return ARX_OK;
  return arx_fail(arx_thread_error(), ARX_ERROR_REMOTE, "the bootstrap's all-gather failed with %d", result);
}

static arx_status compare_notes(builder *b) {
  arx_error *error = arx_thread_error();
  if (b->world == 1) {
    b->all[0] = b->mine;
  } else if (gather(b, &b->mine, b->all, sizeof b->mine)) {
    return error->status;
  }
  const note *culprit = NULL;
  for (int rank = 0; rank < b->world; rank++) {
    note *theirs = &b->all[rank];
    if (theirs->protocol != PROTOCOL) {
      return arx_fail(error, ARX_ERROR_USAGE,
                      "rank %d runs another version of arx, or the bootstrap did not deliver its bytes",
                      rank);
    }
    if (theirs->rank != rank || theirs->world != b->world) {
      return arx_fail(error, ARX_ERROR_USAGE, "the bootstrap's rank %d of %d calls itself rank %d of %d",
                      rank, b->world, theirs->rank, theirs->world);
    }
    /* A rank that only saw another fail is not the one to quote. */
    if (theirs->error.status && (!culprit || culprit->error.status == ARX_ERROR_REMOTE)) culprit = theirs;
  }
  if (!culprit) return ARX_OK;
  return arx_fail(error, culprit->error.status, "rank %d (%.31s) could not create the communicator: %.700s",
                  culprit->rank, culprit->member.box, culprit->error.text);
}

static arx_status out_of_memory(arx_error *error) {
  return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
}

/* ---- The steps ---- */

static arx_status read_settings(builder *b, arx_error *error) {
  if (arx_settings_check(error) || arx_setting_number(ARX_SET_TIMEOUT_S, &b->timeout_s, error) ||
      arx_setting_number(ARX_SET_SPIN_TIMEOUT_S, &b->spin_timeout_s, error) ||
      arx_setting_number(ARX_SET_FAIL_AFTER, &b->fail_after, error) ||
      arx_setting_number(ARX_SET_TEST_SLOW_COPY_US, &b->slow_copy_us, error) ||
      arx_setting_number(ARX_SET_STAGES, &b->stages, error)) {
    return error->status;
  }
  for (int i = 0; i < AGREED_SETTINGS; i++) {
    long value = 0;
    if (arx_setting_number(agreed_settings[i], &value, error)) return error->status;
    b->mine.settings[i] = value;
  }
  return ARX_OK;
}

static arx_status introduce(builder *b, arx_error *error) {
  snprintf(b->mine.member.box, sizeof b->mine.member.box, "%s", arx_box_name());
  arx_comm *comm = b->comm = calloc(1, sizeof *comm);
  if (!comm) return out_of_memory(error);
  pthread_mutex_init(&comm->engine.failure_lock, NULL);
  comm->owner = getpid();
  comm->engine.members[b->rank] = b->mine.member;
  comm->info.rank = comm->engine.site.rank = b->rank;
  comm->info.world = comm->engine.site.world = b->world;
  if (read_settings(b, error) || arx_device_open(&comm->device, error)) return error->status;
  comm->drain_ns = (uint64_t)b->timeout_s * ARX_SECOND;
  if (b->world == 1) return ARX_OK;
  if (b->stages && !(comm->engine.stages = arx_stages_new())) return out_of_memory(error);
  if (arx_fabric_start(error)) return error->status;
  b->mine.member.node = arx_fabric_node();
  b->mine.offer = comm->budgeted_bytes = arx_budget_offer();
  return ARX_OK;
}

static arx_status check_peer(const builder *b, int rank, arx_error *error) {
  if (b->all[rank].member.node == b->mine.member.node) {
    return arx_fail(error, ARX_ERROR_USAGE, "rank %d is in the same process. Each rank needs its own", rank);
  }
  for (int i = 0; i < AGREED_SETTINGS; i++) {
    if (b->all[rank].settings[i] == b->mine.settings[i]) continue;
    return arx_fail(error, ARX_ERROR_USAGE,
                    "%s is %" PRId64 " there and %" PRId64 " on rank %d. Give all ranks the same value",
                    arx_setting_describe(agreed_settings[i])->name, b->mine.settings[i],
                    b->all[rank].settings[i], rank);
  }
  return ARX_OK;
}

static arx_status survey(builder *b, arx_error *error) {
  uint64_t nodes[ARX_MAX_RANKS];
  if (b->world == 1) return ARX_OK;
  for (int rank = 0; rank < b->world; rank++) {
    b->comm->engine.members[rank] = b->all[rank].member;
    nodes[rank] = b->all[rank].member.node;
    if (rank != b->rank && check_peer(b, rank, error)) return error->status;
  }
  if (arx_fabric_settle(nodes, (size_t)b->world, error)) return error->status;
  for (int rank = 0; rank < b->world; rank++) {
    if (rank == b->rank) continue;
    arx_reach reach = arx_fabric_reach(b->all[rank].member.node);
    if (reach.hops == 0) {
      return arx_fail(error, ARX_ERROR_REMOTE, "the route to rank %d (%s) was lost", rank,
                      b->all[rank].member.box);
    }
    b->mine.hops[rank] = (uint8_t)arx_least((uint64_t)reach.hops, TCP_COST - 1);
    b->mine.tcp[rank] = reach.tcp;
  }
  return ARX_OK;
}

static void choose_routes(builder *b) {
  arx_distances distances = {.world = b->world};
  arx_comm_info *info = &b->comm->info;
  for (int rank = 0; rank < b->world; rank++) {
    const note *theirs = &b->all[rank];
    for (int peer = 0; peer < b->world; peer++) {
      distances.cost[rank][peer] = (uint8_t)(theirs->hops[peer] + (theirs->tcp[peer] ? TCP_COST : 0));
      info->uses_tcp |= theirs->tcp[peer];
      if (theirs->hops[peer] > info->max_hops) info->max_hops = theirs->hops[peer];
    }
  }
  arx_grow_trees(&distances, &b->trees);
}

static void raise_to(int *most, int value) {
  if (value > *most) *most = value;
}

static void choose_geometry(builder *b) {
  uint64_t offer = UINT64_MAX;
  for (int rank = 0; rank < b->world; rank++) {
    int places = 0;
    for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
      arx_make_schedule(&b->trees, (arx_exchange)exchange, rank, &b->schedule);
      places += b->schedule.places;
      raise_to(&b->sends[exchange], b->schedule.sends);
      raise_to(&b->receives[exchange], b->schedule.legs - b->schedule.sends);
    }
    raise_to(&b->places, places);
    offer = arx_least(offer, b->all[rank].offer);
  }
  const int64_t *settings = b->mine.settings;
  arx_tuning *tuning = &b->comm->tuning;
  /* A rank that is alone stages nothing, so no slot limits its chunks. */
  tuning->capacity = arx_slot_capacity(b->world == 1 ? UINT64_MAX : offer, b->places);
  tuning->chunk = (uint64_t)settings[CHUNK_KB] << 10;
  /* Between two ranks, a second exchange saves no bytes. */
  tuning->one_shot_bytes = ARX_MAX_CALL_BYTES;
  if (b->world > 1 && settings[ONE_SHOT_KB] >= 0)
    tuning->one_shot_bytes = (uint64_t)settings[ONE_SHOT_KB] << 10;
  b->measures = b->world > 1 && (settings[ONE_SHOT_KB] < 0 || !settings[CHUNK_KB]);
}

static arx_status lay_track(builder *b, arx_exchange exchange, arx_counters *counters, arx_error *error) {
  arx_track *track = &b->comm->engine.tracks[exchange];
  uint64_t used = arx_calibration_rounds(exchange, b->measures);
  counters->next[exchange] = arx_most((uint64_t)b->mine.settings[SEQ_START], used);
  uint64_t first = b->first[exchange] = counters->next[exchange] - used;
  arx_make_schedule(&b->trees, exchange, b->rank, &b->schedule);
  *track = (arx_track){.exchange = exchange, .rung = first, .arrived = first, .consumed = first};
  track->links = calloc((size_t)b->schedule.legs + 1, sizeof *track->links);
  if (!track->links) return out_of_memory(error);
  track->link_count = b->schedule.legs;
  for (int i = 0; i < track->link_count; i++) {
    track->links[i] = (arx_link){.leg = b->schedule.leg[i], .posted = first, .done = first};
  }
  return ARX_OK;
}

static arx_status allocate(builder *b, arx_error *error) {
  arx_comm *comm = b->comm;
  arx_site *site = &comm->engine.site;
  arx_counters counters = {0};
  choose_routes(b);
  choose_geometry(b);
  if (lay_track(b, ARX_GATHER, &counters, error) || lay_track(b, ARX_SCATTER, &counters, error)) {
    return error->status;
  }
  uint64_t bytes = arx_pinned_bytes(comm->tuning.capacity, b->world == 1 ? 0 : b->world + b->schedule.places);
  if (arx_budget_resize(&comm->budgeted_bytes, bytes, error) ||
      arx_device_allocate(&comm->device, bytes, &counters, error)) {
    return error->status;
  }
  comm->info.pinned_bytes = bytes;
  site->signals = memset(comm->device.pinned, 0, bytes);
  site->counters = comm->device.counters;
  site->stride = b->world == 1 ? 0 : comm->tuning.capacity + ARX_LINE;
  site->places[ARX_GATHER] = (char *)(site->signals + 1);
  site->places[ARX_SCATTER] = arx_slot(site, ARX_GATHER, b->world, 0);
  site->backstop_ns = b->spin_timeout_s ? (uint64_t)b->spin_timeout_s * ARX_SECOND + BACKSTOP_MARGIN : 0;
  site->slow_copy_ns = (uint64_t)b->slow_copy_us * ARX_US;
  return ARX_OK;
}

/* A rank's handles are those of its GATHER receives in order, and then those of SCATTER. */
static size_t handle_offset(const builder *b, int rank, int exchange, int position) {
  int index = rank * (b->receives[ARX_GATHER] + b->receives[ARX_SCATTER]) + position;
  return (size_t)(index + (exchange == ARX_SCATTER ? b->receives[ARX_GATHER] : 0)) * ARX_HANDLE_BYTES;
}

static arx_status listen_to_peers(builder *b, arx_error *error) {
  b->my_handles = calloc(1, handle_offset(b, 1, ARX_GATHER, 0));
  b->all_handles = calloc(1, handle_offset(b, b->world, ARX_GATHER, 0));
  if (!b->my_handles || !b->all_handles) return out_of_memory(error);
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    arx_track *track = &b->comm->engine.tracks[exchange];
    int position = 0;
    for (arx_link *link = track->links; link < track->links + track->link_count; link++) {
      if (link->leg.sends) continue;
      char *handle = b->my_handles + handle_offset(b, 0, exchange, position++);
      if (arx_listen(ARX_FLOW_BATCH_OFFERS, handle, &link->flow, error)) return error->status;
    }
  }
  return ARX_OK;
}

static arx_status connect_to_peers(builder *b, arx_error *error) {
  if (gather(b, b->my_handles, b->all_handles, handle_offset(b, 1, ARX_GATHER, 0))) {
    *error = *arx_thread_error();
    return error->status;
  }
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    arx_track *track = &b->comm->engine.tracks[exchange];
    for (arx_link *link = track->links; link < track->links + track->link_count; link++) {
      if (!link->leg.sends) continue;
      arx_make_schedule(&b->trees, track->exchange, link->leg.peer, &b->schedule);
      size_t offset =
          handle_offset(b, link->leg.peer, exchange, arx_matching_receive(&b->schedule, &link->leg));
      if (arx_connect(b->all_handles + offset, &link->flow, error)) return error->status;
    }
  }
  return ARX_OK;
}

static arx_status await_flow(const builder *b, const arx_link *link, uint64_t deadline, arx_error *error) {
  arx_status status = arx_flow_ready(link->flow);
  for (; status == ARX_AGAIN && arx_now() < deadline; status = arx_flow_ready(link->flow)) {
    arx_fabric_wake();
    arx_sleep(100 * ARX_US);
  }
  if (status == ARX_OK) return ARX_OK;
  return arx_fail(error, status == ARX_AGAIN ? ARX_ERROR_REMOTE : status, "no flow to rank %d (%s): %s",
                  link->leg.peer, b->all[link->leg.peer].member.box,
                  status == ARX_AGAIN ? "no answer within ARX_TIMEOUT_S" : arx_flow_error(link->flow)->text);
}

/* A receive registers its own place alone. So its sender can write nowhere else, and the fabric can take
 * the place back without disturbing a lane. The sends share one registration. */
static arx_status register_link(const builder *b, arx_exchange exchange, arx_link *link, arx_error *error) {
  const arx_site *site = &b->comm->engine.site;
  char *start = link->leg.sends ? site->places[ARX_GATHER] : arx_slot(site, exchange, link->leg.place, 0);
  size_t bytes =
      link->leg.sends ? b->comm->info.pinned_bytes - sizeof(arx_signals) : ARX_SLOTS * site->stride;
  return arx_register(link->flow, start, bytes, &link->region, error);
}

static arx_status register_slots(builder *b, arx_error *error) {
  arx_engine *engine = &b->comm->engine;
  uint64_t deadline = arx_now() + b->comm->drain_ns;
  for (arx_track *track = engine->tracks; track < engine->tracks + ARX_EXCHANGES; track++) {
    for (arx_link *link = track->links; link < track->links + track->link_count; link++) {
      if (await_flow(b, link, deadline, error) || register_link(b, track->exchange, link, error)) {
        return error->status;
      }
    }
  }
  return ARX_OK;
}

static arx_status start_engine(builder *b, arx_error *error) {
  arx_engine *engine = &b->comm->engine;
  atomic_store(&engine->limit_ns, b->comm->drain_ns);
  arx_engine_start(engine);
  if (arx_calibrate(engine, b->first, b->measures, &b->mine.speed)) *error = engine->failure;
  return error->status;
}

static void finish(builder *b) {
  arx_comm *comm = b->comm;
  arx_speed speeds[ARX_MAX_RANKS];
  for (int rank = 0; rank < b->world; rank++) speeds[rank] = b->all[rank].speed;
  arx_speed speed = arx_typical_speed(speeds, b->world);
  if (b->measures) comm->tuning.ample_chunk = arx_ample_chunk(&speed);
  if (b->world > 2 && b->mine.settings[ONE_SHOT_KB] < 0) {
    comm->tuning.one_shot_bytes = arx_one_shot_limit(&speed, b->world, b->sends);
  }
  comm->info.one_shot_bytes = comm->tuning.one_shot_bytes;
  uint64_t rounds = 0;
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    rounds += b->first[exchange] + arx_calibration_rounds((arx_exchange)exchange, b->measures);
  }
  atomic_store(&comm->engine.limit_ns, (uint64_t)b->spin_timeout_s * ARX_SECOND);
  atomic_store(&comm->engine.fail_at, b->fail_after ? rounds + (uint64_t)b->fail_after : 0);
  arx_comm_enlist(comm);
  arx_log(ARX_LOG_INFO,
          "rank %d of %d: up to %d hops over %s, %zu KiB pinned in slots of %" PRIu64
          " KiB, chunks up to %" PRIu64 " KiB, one shot up to %zu KiB (gathers took %" PRIu64
          " ns, and %" PRIu64 " ns a MiB)",
          b->rank, b->world, comm->info.max_hops, comm->info.uses_tcp ? "TCP" : "RDMA",
          comm->info.pinned_bytes >> 10, comm->tuning.capacity >> 10,
          arx_least(comm->tuning.ample_chunk, comm->tuning.capacity) >> 10, comm->info.one_shot_bytes >> 10,
          b->mine.speed.round_ns, b->mine.speed.mib_ns);
}

static arx_status build(builder *b) {
  static arx_status (*const steps[])(builder *, arx_error *) = {
      introduce, survey, allocate, listen_to_peers, connect_to_peers, register_slots, start_engine};
  for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
    if (b->world == 1 && steps[i] == listen_to_peers) break;
    steps[i](b, &b->mine.error);
    arx_status status = compare_notes(b);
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
  free(b->my_handles);
  free(b->all_handles);
  free(b);
  return status;
}
