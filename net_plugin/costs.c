/* A tuner inside the net plugin, which NCCL uses when it finds no tuner plugin. If the boxes are cabled as a
 * ring, it raises the cost of NCCL's Tree algorithm, whose messages would need relays.
 *
 * The device's properties cannot express this: NCCL gives Tree and Ring the same latency and speed, and does
 * not compare the latency between ranks. Ranks that choose different algorithms hang, so they first vote on
 * whether they form a ring (vote.h). */
#include <stdlib.h>

#include "base/clock.h"
#include "nccl/tuner_abi.h"
#include "net_plugin/events.def"
#include "net_plugin/plugin.h"
#include "net_plugin/vote.h"

/* NCCL's costs are left alone outside this range. In a ring of three, no tree needs a relay. With more than
 * eight ranks, NCCL prefers Tree for fp8, because it is more precise. */
enum { MIN_RANKS = 4, MAX_RANKS = 8 };
static_assert((int)MAX_RANKS <= (int)ARX_MAX_VOTERS, "every rank votes");

#define VOTE_WAIT_AT_INIT (500 * ARX_MS)

typedef struct ring_state {
  arx_vote vote;
  bool has_result, is_ring;
} ring_state;

static arx_status count_votes(ring_state *self, uint64_t deadline, arx_error *error) {
  arx_status status;
  while ((status = arx_vote_count(&self->vote, &self->is_ring, error)) == ARX_AGAIN && arx_now() < deadline)
    arx_sleep(ARX_MS);
  self->has_result = status == ARX_OK;
  if (self->has_result) arx_emit(ARX_EVENT(RING_VOTE_ENDED, .is_ring = self->is_ring));
  return status;
}

static nccl_result init(void **context, uint64_t comm_id, size_t ranks, size_t nodes, nccl_logger logger,
                        void *nvlink_domains, void *constants) {
  (void)logger, (void)nvlink_domains, (void)constants;
  *context = NULL;
  if (ranks != nodes || ranks < MIN_RANKS || ranks > MAX_RANKS || !plugin_in_use()) return NCCL_SUCCESS;
  ring_state *self = *context = calloc(1, sizeof *self);
  if (!self) return NCCL_SUCCESS; /* without this rank's vote, all ranks get "no" */
  arx_vote_open(&self->vote, comm_id, ranks);
  while (!arx_vote_cast(&self->vote)) arx_sleep(ARX_MS);
  /* Counts the votes now, while all ranks are alive. The wait is short, since a rank that makes no collective
   * call may exit before its vote has arrived. */
  arx_error ignored; /* if there is no result yet, `choose` counts the votes again */
  count_votes(self, arx_now() + VOTE_WAIT_AT_INIT, &ignored);
  return NCCL_SUCCESS;
}

/* If the boxes form a ring, adds Ring's cost to Tree's, so that Tree never wins: with its relays, a tree
 * crosses as many cables in sequence as Ring does, and sends the whole message over each. A cost below 0
 * marks a choice that the user or NCCL has ruled out. */
static nccl_result choose(void *context, int collective, size_t bytes, int pipelined, float *costs,
                          int algorithms, int protocols, int registered, int *channels) {
  (void)collective, (void)bytes, (void)pipelined, (void)algorithms, (void)registered, (void)channels;
  ring_state *self = context;
  for (int protocol = 0; self && protocol < protocols; protocol++) {
    float *tree = &costs[NCCL_TREE * protocols + protocol], ring = costs[NCCL_RING * protocols + protocol];
    if (*tree < 0 || ring < 0) continue;
    arx_error error;
    if (!self->has_result && count_votes(self, UINT64_MAX, &error)) {
      arx_emit(ARX_EVENT(FAILED, .error = &error));
      return arx_to_nccl_result(error.status);
    }
    if (self->is_ring) *tree += ring;
  }
  return NCCL_SUCCESS;
}

static nccl_result finalize(void *context) {
  ring_state *self = context;
  if (self) arx_vote_close(&self->vote);
  free(self);
  return NCCL_SUCCESS;
}

/* Only v5 is exported: older tuner tables do not pass the communicator's id, which the vote needs. */
const nccl_tuner_v5 ncclTunerPlugin_v5 = {"arx-net", init, choose, finalize};
