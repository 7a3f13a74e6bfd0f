/* A communicator in the making. */
#ifndef ARX_FUSED_KERNELS_API_BUILDER_H
#define ARX_FUSED_KERNELS_API_BUILDER_H

#include "fused_kernels/api/comm.h"
#include "fused_kernels/proxy/probe.h"

/* Settings that shape the rounds, and so must be the same on all ranks. */
enum { ONE_SHOT_KB, CHUNK_KB, CODING, AGREED_SETTINGS };
enum { CODING_OFF, CODING_AUTO, CODING_ALWAYS };

/* What a rank has to say after a step. Its size and first field stay the same in every version. */
typedef union note {
  struct {
    uint32_t protocol;
    int32_t rank, world;
    arx_error error;
    arx_node_address member;
    int64_t settings[AGREED_SETTINGS];
    uint64_t offer;
    uint8_t hops[ARX_MAX_RANKS];
    uint32_t tcp; /* a bit for each rank */
    arx_sample sample;
    uint64_t id; /* rank 0's names the communicator */
  };
  char room[1024];
} note;

static_assert(sizeof(note) == 1024, "notes pass between versions");

typedef struct builder {
  arx_comm *comm;
  int rank, world;
  arx_bootstrap_fn bootstrap;
  void *context;
  long timeout_s, spin_timeout_s, stages;
  note mine, all[ARX_MAX_RANKS];
  arx_trees trees;
  arx_schedule schedule; /* scratch */
  /* The most that any rank has. */
  int receives[ARX_EXCHANGES], places;
  arx_network network;
  arx_speed speed;
  bool measures;
  char *my_handles, *all_handles;
} builder;

static inline arx_status gather(builder *b, const void *mine, void *all, size_t bytes) {
  int result = b->bootstrap(b->context, mine, all, bytes);
  if (result == 0) return ARX_OK;
  return arx_fail(arx_thread_error(), ARX_ERROR_REMOTE, "the bootstrap's all-gather failed with %d", result);
}

static inline arx_status out_of_memory(arx_error *error) {
  return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
}

/* ---- flows.c: joins the proxy to its peers, in this order. The last three are steps of their own. ---- */

/* `first` is the exchange's first round. */
arx_status arx_lay_track(builder *b, arx_exchange exchange, uint64_t first, arx_error *error);

/* Divides the communicator's pinned memory into signals and slots. */
void arx_lay_slots(builder *b);

arx_status arx_listen_to_peers(builder *b, arx_error *error);
arx_status arx_connect_to_peers(builder *b, arx_error *error);
arx_status arx_register_slots(builder *b, arx_error *error);

#endif
