/* Host memory that lanes read or write.
 *
 * Each RDMA lane has a protection domain of its own, and memory is registered with a lane only when
 * that lane needs it. So the hardware refuses a peer any memory that was not meant for it. */
#ifndef ARX_TRANSPORT_MEMORY_H
#define ARX_TRANSPORT_MEMORY_H

#include "topology/verbs.h"
#include "transport/lane.h"

enum { ARX_PINNED_LIMIT = 32 << 20, ARX_PAGE = 64 << 10 /* the largest in use */ };

struct arx_memory {
  arx_fabric *fabric;
  arx_memory *next;
  char *start;
  size_t bytes;
  uint64_t writer; /* the node that may write to it, or 0 */
  unsigned users;
  bool own, counted; /* the fabric's own buffer; and counted in pinned_bytes */
  bool exposed;      /* its writer holds an offer that has been withdrawn: see arx_regions_fence */
  struct ibv_mr *on_lane[ARX_MAX_LANES];
};

/* A caller's memory. The same range for the same writer gives the same object. NULL: out of memory. */
arx_memory *arx_memory_share(arx_fabric *f, void *start, size_t bytes, uint64_t writer);

/* A buffer of the fabric's own, which counts against ARX_PINNED_LIMIT once it is attached. */
arx_memory *arx_memory_allocate(arx_fabric *f, size_t bytes);

void arx_memory_release(arx_memory *memory);

/* Registers the memory with the lane, unless it is already or the lane is not RDMA. */
arx_status arx_memory_attach(arx_memory *memory, const arx_lane *lane, arx_error *error);

static inline struct ibv_mr *arx_memory_on(const arx_memory *memory, const arx_lane *lane) {
  return memory->on_lane[lane->label % ARX_MAX_LANES];
}

void arx_memory_detach_all(const arx_lane *lane);

#endif
