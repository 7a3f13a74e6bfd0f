/* What the host and the kernels share: the pinned memory's layout, and how a call is cut into rounds.
 *
 * A communicator has two exchanges, each a numbered sequence of rounds. In a round of GATHER every rank
 * has one block and gets everyone's. In a round of SCATTER every rank has a block for each of the others.
 * Round m uses slot m % ARX_SLOTS of every place. docs/internals.md has the protocol. */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_GEOMETRY_H
#define ARX_FUSED_KERNELS_SCHEDULE_GEOMETRY_H

#include <arx/arx.h>
#include <assert.h>
#include <stdbool.h>

#ifdef __CUDACC__
#define ARX_SHARED static inline __host__ __device__
#else
#define ARX_SHARED static inline
#endif

enum {
  ARX_SLOTS = 16,
  ARX_BLOCKS = 12, /* CUDA blocks in a launch, at most */
  /* Round m is reported as arrived only once this rank's own blocks of round m - ARX_SEND_LAG have left.
   * One of any ARX_BLOCKS + 1 rounds in a row is finished before the last is begun, so its slot is free. */
  ARX_SEND_LAG = ARX_SLOTS - ARX_BLOCKS,
  ARX_LAZY_ROUNDS = 4, /* a launch's last rounds, whose slots the next launch's doorbell gives back */
  ARX_PACK = 16,       /* bytes that a thread moves at a time; every block is padded to it */
  ARX_LINE = 128,
  ARX_LARGEST_BLOCK = 256 << 10,
  ARX_THREADS = 512,
};

typedef enum arx_exchange { ARX_GATHER, ARX_SCATTER, ARX_EXCHANGES } arx_exchange;

/* ---- Pinned memory. Each word has one writer. ---- */

/* Follows every block on the wire, so that calls that differ between ranks are found out. */
typedef struct arx_label {
  uint64_t call;      /* the rounds of both exchanges before this call */
  uint64_t signature; /* the kind of call, its type and its size */
} arx_label;

/* Moments in a small all-reduce, for stages.h. */
typedef enum arx_stamp { ARX_STARTED, ARX_STAGED, ARX_RUNG, ARX_FLAGGED, ARX_SUMMED, ARX_STAMPS } arx_stamp;

/* Set in a doorbell's `length` when that is only of the incoming blocks, and `packs` has the others'. */
#define ARX_UNEVEN (UINT64_C(1) << 63)

/* Written by the kernel. */
typedef struct arx_doorbell {
  arx_label label;
  uint64_t first;    /* the launch's first round: all earlier ones are consumed */
  uint64_t length;   /* of each block */
  uint64_t ready;    /* round + 1, once the blocks and the fields above are written */
  uint64_t consumed; /* round + 1, once the peers' blocks are read */
  uint64_t stamps[ARX_STAMPS];
  uint16_t packs[ARX_MAX_RANKS]; /* of the block for each rank; a gathered one has the first */
  uint64_t padding[6 - ARX_STAMPS];
} arx_doorbell;

#define ARX_FAILED (UINT64_C(1) << 63)

/* Written by the host: rounds below `word` have arrived. With ARX_FAILED, no more will. */
typedef struct arx_arrivals {
  uint64_t word;
  uint64_t padding[15];
} arx_arrivals;

typedef enum arx_fault_kind {
  ARX_FAULT_NONE,
  ARX_FAULT_POS,      /* pos[where] is `what` */
  ARX_FAULT_BACKSTOP, /* the host said nothing of round `where` of exchange `what` */
  ARX_FAULT_BLOCK     /* the coded block of round `where` from rank `what` is damaged */
} arx_fault_kind;

/* Written by a kernel that fails. */
typedef struct arx_fault {
  uint64_t kind, where; /* by the first thread, `kind` last */
  int64_t what;
  uint64_t met;    /* 1 once a call has ended in failure, whoever found the cause */
  uint64_t halted; /* 1 just before a hold that has run out ends the CUDA context */
  uint64_t padding[11];
} arx_fault;

/* Written by the host: for how long a failed kernel holds its stream. At 0 it lets go. */
typedef struct arx_hold_limit {
  uint64_t ns;
  uint64_t padding[15];
} arx_hold_limit;

typedef struct arx_signals {
  arx_doorbell doorbells[ARX_EXCHANGES][ARX_SLOTS];
  arx_arrivals arrived[ARX_EXCHANGES];
  arx_fault fault;
  arx_hold_limit hold;
} arx_signals;

static_assert(sizeof(arx_label) == ARX_PACK, "a label crosses the wire");
static_assert(sizeof(arx_signals) == (size_t)ARX_LINE * (ARX_EXCHANGES * (ARX_SLOTS + 1) + 2),
              "each signal has a cache line to itself");

static_assert(ARX_LARGEST_BLOCK / ARX_PACK <= UINT16_MAX, "a doorbell counts a block's packs");

/* ---- Device memory. It outlives launches, which is why graphs replay. ---- */

typedef struct arx_counters {
  uint64_t next[ARX_EXCHANGES]; /* the next launch's first rounds */
  uint64_t seen[ARX_EXCHANGES]; /* rounds below these are known to have arrived */
  uint64_t failed;
  uint64_t tickets, staged, finished; /* of the running launch; 0 between launches */
} arx_counters;

/* What all launches of a communicator have in common. */
typedef struct arx_site {
  arx_signals *signals;
  arx_counters *counters;
  char *places[ARX_EXCHANGES];
  uint64_t stride; /* from slot to slot: the largest block, and a line for its label */
  uint64_t backstop_ns;
  int rank, world;
} arx_site;

ARX_SHARED char *arx_slot(const arx_site *site, arx_exchange exchange, int place, uint64_t round) {
  return site->places[exchange] + ((uint64_t)place * ARX_SLOTS + round % ARX_SLOTS) * site->stride;
}

/* GATHER's places are the ranks. SCATTER's are the outgoing blocks, the incoming ones, and then transit. */
ARX_SHARED int arx_outgoing_place(int rank, int peer) { return peer - (peer > rank ? 1 : 0); }

ARX_SHARED int arx_incoming_place(arx_exchange exchange, int world, int rank, int peer) {
  return exchange == ARX_GATHER ? peer : world - 1 + arx_outgoing_place(rank, peer);
}

/* ---- A call ---- */

typedef enum arx_kernel {
#define KERNEL(id, ...) id,
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
  ARX_KERNELS
} arx_kernel;

/* The columns of kernels.def. */
enum { ARX_GATHERS = 1 << ARX_GATHER, ARX_SCATTERS = 1 << ARX_SCATTER };
typedef enum arx_cut { ARX_WHOLE, ARX_SHARDS, ARX_PADDED_SHARDS } arx_cut;
typedef enum arx_variants { ARX_SINGLE, ARX_BY_TYPE, ARX_BY_EXPERTS } arx_variants;

/* `total` bytes are cut into shards, one a rank, and round i takes the i-th chunk of each. A one-shot
 * all-reduce has one shard. None of this depends on a pointer, so it is the same on all ranks; but in a
 * reduce, `total` and `shard` are what this rank is the root of. */
typedef struct arx_plan {
  uint64_t total, shard, chunk, rounds;
  uint64_t signature;
} arx_plan;

/* What a reduce sums for each root. */
typedef struct arx_rooted {
  const char *in[ARX_MAX_RANKS];
  uint64_t bytes[ARX_MAX_RANKS];
} arx_rooted;

typedef struct arx_launch {
  arx_site site;
  arx_plan plan;
  arx_kernel kernel;
  arx_dtype dtype;
  arx_op op;
  unsigned blocks;
  bool stamps;
  const char *in;
  char *out;                            /* NULL where a two-shot sum is for another rank */
  arx_range prefetch[ARX_MAX_PREFETCH]; /* whole packs; the first empty range ends the list */
  uint64_t norm_batches;                /* of rows, to be normalised after the rounds; 0 for none */
  bool norm_collects; /* the batches read the result from the slots, and `out` never holds it */
  union {
    arx_norm norm;
    arx_moe moe;
    arx_rooted rooted;
  };
} arx_launch;

ARX_SHARED uint64_t arx_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
ARX_SHARED uint64_t arx_max(uint64_t a, uint64_t b) { return a > b ? a : b; }
ARX_SHARED uint64_t arx_divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }
ARX_SHARED uint64_t arx_round_up(uint64_t a, uint64_t b) { return arx_divide_up(a, b) * b; }
ARX_SHARED unsigned arx_element_bytes(arx_dtype dtype) { return dtype == ARX_FP32 ? 4 : 2; }

ARX_SHARED bool arx_uses(arx_kernel kernel, arx_exchange exchange) {
#define KERNEL(id, name, exchanges, ...) \
  if (kernel == (id)) return (exchanges) >> exchange & 1;
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
  return false;
}

/* Threads that share a row of the norm. It fixes the order of the row's sum. */
ARX_SHARED unsigned arx_norm_lanes(uint64_t row_bytes) {
  unsigned lanes = 32;
  while (lanes < ARX_THREADS && (uint64_t)lanes * ARX_PACK < row_bytes) lanes *= 2;
  return lanes;
}

#endif
