/* NCCL's functions that make communicators. Each communicator gets a shadow (shadow.h). */
#include "base/settings.h"
#include "interposer/group.h"
#include "interposer/libraries.h"
#include "interposer/real.h"
#include "interposer/report.h"
#include "interposer/setup.h"

/* As in NCCL, NCCL_MAX_CTAS overrides a config, and a child that is given no config has its parent's. */
static unsigned max_blocks_of(const nccl_comm_config *config, const arx_shadow *parent) {
  long blocks = 0;
  arx_error never;
  arx_setting_number(ARX_SET_NCCL_MAX_CTAS, &blocks, &never);
  if (blocks) return (unsigned)blocks;
  if (!config) return parent ? parent->max_blocks : 0;
  return config->size >= sizeof *config && config->max_blocks > 0 ? (unsigned)config->max_blocks : 0;
}

/* Makes the shadow for a new communicator, or returns NULL and sets `refusal`. `launch_order` orders the
 * set-ups of one group, and must be equal on all ranks. */
static arx_shadow *begin(uint64_t launch_order, unsigned max_blocks, nccl_result *refusal) {
  arx_error error = {ARX_ERROR_SYSTEM, "out of memory for a communicator"};
  arx_shadow *shadow = arx_settings_check(&error) || arx_check_release(&error) ? NULL : arx_shadow_new();
  if (!shadow) {
    *refusal = arx_group_note(arx_report_error(&error));
    return NULL;
  }
  shadow->launch_order = launch_order;
  shadow->max_blocks = max_blocks;
  return shadow;
}

static uint64_t hash_of(const nccl_id *id) {
  uint64_t hash = 0;
  for (size_t i = 0; id && i < sizeof id->bytes; i++) hash = hash * 131 + id->bytes[i];
  return hash;
}

/* Ties a shadow to the communicator that NCCL wrote to `*made`, and adds it to the look-up table. */
static void adopt(arx_shadow *shadow, nccl_comm *made, int device) {
  shadow->device = device;
  /* In a group, set-up waits for ncclGroupEnd, and by then `made` may no longer be a valid pointer. */
  if (!arx_in_group()) shadow->destination = made;
  atomic_store(&shadow->real, *made);
  arx_shadow_list(shadow);
}

/* Starts arx's set-up on the current GPU. NCCL has returned `result` and, unless it failed, set `*made`. */
static nccl_result proceed(arx_shadow *shadow, nccl_comm *made, nccl_result result) {
  int device = 0;
  arx_error reported_by_set_up; /* ignored here: arx_bootstrap gets the same error, and reports it */
  if (!arx_nccl_failed(result)) {
    if (!arx_load_driver(&reported_by_set_up)) arx_driver.cuCtxGetDevice(&device);
    adopt(shadow, made, device);
  }
  return arx_group_set_up(shadow, result);
}

#define CREATE(id, config, call)                                                    \
  do {                                                                              \
    if (arx_real_depth || !made) return (call);                                     \
    nccl_result refusal;                                                            \
    arx_shadow *shadow = begin(hash_of(id), max_blocks_of(config, NULL), &refusal); \
    return shadow ? proceed(shadow, made, (call)) : refusal;                        \
  } while (0)

nccl_result ncclCommInitRank(nccl_comm *made, int world, nccl_id id, int rank) {
  CREATE(&id, NULL, ARX_REAL(ncclCommInitRank, (made, world, id, rank)));
}

nccl_result ncclCommInitRankConfig(nccl_comm *made, int world, nccl_id id, int rank, void *config) {
  CREATE(&id, config, ARX_REAL(ncclCommInitRankConfig, (made, world, id, rank, config)));
}

nccl_result ncclCommInitRankScalable(nccl_comm *made, int world, int rank, int id_count, nccl_id *ids,
                                     void *config) {
  CREATE(id_count > 0 ? ids : NULL, config,
         ARX_REAL(ncclCommInitRankScalable, (made, world, rank, id_count, ids, config)));
}

/* Not every rank is given `id`, so begin() cannot use its hash as the `launch_order`. */
nccl_result ncclCommGrow(nccl_comm comm, int world, const nccl_id *id, int rank, nccl_comm *made,
                         void *config) {
  CREATE(NULL, config, ARX_REAL(ncclCommGrow, (comm, world, id, rank, made, config)));
}

nccl_result ncclCommInitAll(nccl_comm *made, int count, const int *devices) {
  if (arx_real_depth || !made) return ARX_REAL(ncclCommInitAll, (made, count, devices));
  arx_shadow *batch = NULL, **end = &batch;
  nccl_result result = NCCL_SUCCESS;
  for (int i = 0; i < count && (*end = begin(0, max_blocks_of(NULL, NULL), &result)); i++)
    end = &(*end)->next_to_set_up;
  if (!result) result = ARX_REAL(ncclCommInitAll, (made, count, devices));
  int i = 0;
  for (arx_shadow *shadow = batch; shadow && !arx_nccl_failed(result); shadow = shadow->next_to_set_up, i++)
    adopt(shadow, &made[i], devices ? devices[i] : i);
  return arx_group_set_up(batch, result);
}

/* Makes the shadow for a split or a shrink. NCCL may write the child's ncclComm_t later, from another thread.
 * So NCCL is given the shadow's `real` to write to, and the program gets the value when arx is ready too.
 * Takes over the caller's reference to `parent`. */
static arx_shadow *begin_child(arx_shadow *parent, const void *config, nccl_comm *made,
                               nccl_result *refusal) {
  *refusal = arx_group_note(arx_shadow_check_ready(parent));
  arx_shadow *child = *refusal ? NULL : begin(parent->launch_order, max_blocks_of(config, parent), refusal);
  if (!child) {
    arx_shadow_release(parent);
    return NULL;
  }
  child->parent = parent;
  child->device = parent->device;
  child->destination = made;
  *made = NULL;
  return child;
}

nccl_result ncclCommSplit(nccl_comm comm, int color, int key, nccl_comm *made, void *config) {
  arx_shadow *parent = made && color != NCCL_NO_COLOR ? arx_shadow_find(comm) : NULL;
  if (!parent) return ARX_REAL(ncclCommSplit, (comm, color, key, made, config));
  nccl_result refusal;
  arx_shadow *child = begin_child(parent, config, made, &refusal);
  if (!child) return refusal;
  return arx_group_set_up(child,
                          ARX_REAL(ncclCommSplit, (comm, color, key, (nccl_comm *)&child->real, config)));
}

nccl_result ncclCommShrink(nccl_comm comm, int *excluded, int count, nccl_comm *made, void *config,
                           int flags) {
  arx_shadow *parent = made ? arx_shadow_find(comm) : NULL;
  if (!parent) return ARX_REAL(ncclCommShrink, (comm, excluded, count, made, config, flags));
  nccl_result refusal;
  arx_shadow *child = begin_child(parent, config, made, &refusal);
  if (!child) return refusal;
  arx_shadow_advance(parent, ARX_GIVES_UP_PEERS);
  if (flags & NCCL_SHRINK_ABORTS) arx_shadow_stop_kernels(parent);
  arx_shadow_notify(arx_shadow_retain(parent), ARX_TEARDOWN_BEGINS);
  nccl_result result = arx_group_set_up(
      child, ARX_REAL(ncclCommShrink, (comm, excluded, count, (nccl_comm *)&child->real, config, flags)));
  arx_shadow_notify(parent, ARX_TEARDOWN_ENDS);
  arx_shadow_release(parent);
  return result;
}
