/* The state of arx_comm_create, which create.c and flows.c share. */
#ifndef ARX_FUSED_KERNELS_API_BUILDER_H
#define ARX_FUSED_KERNELS_API_BUILDER_H

#include "fused_kernels/api/comm.h"

/* Settings that decide how a call is cut up, and so must be the same on all ranks. */
enum { ONE_SHOT_KB, CHUNK_KB, CODING, AGREED_SETTINGS };
enum { CODING_OFF, CODING_AUTO, CODING_ALWAYS }; /* ARX_CODING's choices, in base/settings.def's order */

/* What each rank sends to all others after a step of the creation. Its size and its first field are the same
 * in every version, so that a mismatch can be reported. */
typedef union rank_info {
  struct {
    uint32_t protocol;
    int32_t rank, world;
    arx_error error;
    arx_node_address member;
    int64_t settings[AGREED_SETTINGS];
    uint64_t budget_share;
    uint8_t hops[ARX_MAX_RANKS]; /* from this rank to each rank */
    uint32_t tcp;                /* a bit for each rank that is reached over TCP */
    arx_sample sample;
    uint64_t id; /* rank 0's value becomes the communicator's id */
  };
  char reserved[1024];
} rank_info;

static_assert(sizeof(rank_info) == 1024, "its size is the same in every version");

typedef struct builder {
  arx_comm *comm;
  int rank, world;
  arx_bootstrap_fn bootstrap;
  void *context;
  long timeout_s, spin_timeout_s, stages;
  rank_info mine, all[ARX_MAX_RANKS];
  arx_trees trees;
  arx_schedule schedule; /* scratch */
  int receives[2],
      fifos; /* the most of any rank: receives in a GATHER and a SCATTER, and the FIFOs of both */
  arx_network network;
  bool measures; /* whether to measure the links' speed, because a threshold depends on it */
  char *handles; /* all ranks' arx_listen handles, followed by room to build this rank's */
} builder;

static inline arx_status gather(builder *b, const void *mine, void *all, size_t bytes, arx_error *error) {
  int result = b->bootstrap(b->context, mine, all, bytes);
  if (result == 0) return ARX_OK;
  return arx_fail(error, ARX_ERROR_REMOTE, "the bootstrap's all-gather failed with %d", result);
}

static inline arx_status out_of_memory(arx_error *error) {
  return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
}

/* ---- flows.c: connects arx's proxy (proxy/proxy.h) to its peers. Call these in order. ---- */

/* Builds this rank's transfers for one exchange. Its rounds start at `first`, which is 0 except in tests. */
arx_status arx_init_exchange(builder *b, arx_exchange exchange, uint64_t first, arx_error *error);

arx_status arx_listen_to_peers(builder *b, arx_error *error);
arx_status arx_connect_to_peers(builder *b, arx_error *error);
arx_status arx_register_slots(builder *b, arx_error *error);

#endif
