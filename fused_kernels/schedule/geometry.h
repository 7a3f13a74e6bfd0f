/* What the kernels share with the CPU's half of a communicator ("the host", proxy/proxy.h): the layout of the
 * pinned memory, and how a call is cut into rounds.
 *
 * An exchange is a numbered sequence of rounds. In a round of GATHER, every rank sends one chunk to all
 * others. In a round of SCATTER, it sends a different chunk to each. A shard is one rank's part of a call's
 * data, and a chunk is the piece of a shard that one round moves. Chunks pass through FIFOs of ARX_SLOTS
 * slots in pinned memory, and round m uses slot m % ARX_SLOTS of every FIFO. The kernel copies ("stages") its
 * chunks into slots, and then rings the round's doorbell for the host.
 *
 * The smallest calls have a second GATHER of their own, FLAGLESS. There a free slot is filled with ARX_EMPTY,
 * so the data is its own flag: the host sends a chunk, and the kernel uses one, once no such word is left.
 * docs/internals.md has both protocols. */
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
  ARX_MAX_BLOCKS = 12, /* the most CUDA blocks in a launch that has rounds */
  /* A call of this many rounds is "large": it lasts long enough that a program may compute beside it. */
  ARX_LARGE_ROUNDS = 32,
  /* A large call's blocks start in clusters of two. Multiprocessors come in pairs, and a matrix product that
   * is launched in clusters loses a whole pair to one block. */
  ARX_CLUSTER = 2,
  /* The host reports round m as arrived only once this rank's own sends of round m - ARX_SEND_LAG have
   * completed. At most ARX_MAX_BLOCKS rounds are in flight, so a kernel can refill an outgoing slot with no
   * further check. */
  ARX_SEND_LAG = ARX_SLOTS - ARX_MAX_BLOCKS,
  /* How many of a launch's last rounds need not release their slots. The next launch's doorbell releases
   * those slots, which saves a fence. */
  ARX_LAZY_ROUNDS = 4,
  ARX_PACK = 16,  /* a pack: the bytes that a thread moves at a time; chunks are whole packs */
  ARX_LINE = 128, /* bytes in a GPU cache line */
  ARX_MAX_CHUNK = 256 << 10,
  ARX_MAX_PINNED = 96 << 20, /* by all of a process's communicators; the fabric pins up to 32 MiB more */
  ARX_THREADS = 512,         /* in a CUDA block */
  ARX_INBOX = 72 << 10,      /* bytes of a block's shared memory into which it fetches coded chunks */
  /* A flagless call is one round, of a pack for each thread. With more, the time that the host takes to scan
   * and clear the slots outweighs the gain. */
  ARX_FLAGLESS_CHUNK = ARX_THREADS * ARX_PACK,
};

typedef enum arx_exchange { ARX_GATHER, ARX_SCATTER, ARX_FLAGLESS, ARX_EXCHANGES } arx_exchange;

/* Each word of a free flagless slot. It is a NaN with an odd payload in bf16, fp16 and fp32. Data may hold it
 * too, and then only takes longer: see device/flagless.cuh. */
#define ARX_EMPTY UINT32_C(0xffd3ffb5)

/* ---- Pinned memory. Each word has one writer at a time. ---- */

/* The tag that follows every chunk on the wire, so that calls that differ between ranks are detected. */
typedef struct arx_call_tag {
  uint64_t call;      /* the launch's number, counted from 1; see also ARX_RAW */
  uint64_t signature; /* the kind of call, its type and its size */
} arx_call_tag;

/* Set in the tag's `call` if a round of a coded call goes uncoded, because its data would not shrink. */
#define ARX_RAW (UINT64_C(1) << 63)

/* The timestamps that a small all-reduce takes for ARX_STAGES. */
typedef enum arx_stamp { ARX_STARTED, ARX_STAGED, ARX_RUNG, ARX_FLAGGED, ARX_SUMMED, ARX_STAMPS } arx_stamp;

/* Written by the kernel, to say that a round's chunks can be sent, and later that it has read the peers'. In
 * a flagless round the first four words are 0 until the kernel writes them, in any order, and `ready` follows
 * only if the data holds ARX_EMPTY. */
typedef struct arx_doorbell {
  arx_call_tag tag;
  uint64_t first;  /* the launch's first round + 1; the GPU has read the chunks of all earlier launches */
  uint64_t length; /* bytes in each incoming chunk, before any compression */
  uint64_t ready;  /* round + 1, once the chunks, their tags and the other fields are written */
  /* Each outgoing chunk's length, if coded or in a reduce. A gather uses [0]. */
  uint16_t packs[ARX_MAX_RANKS];
  uint64_t consumed;  /* round + 1, once the peers' chunks have been read */
  uint64_t raw_peers; /* written by the host: a bit for each rank whose chunk is ARX_RAW */
  uint64_t stamps[ARX_STAMPS];
} arx_doorbell;

/* The host's words arx_signals.arrived and arx_signals.cleared have a round's number from bit ARX_ROUND_AT
 * up, and these below it. */
enum {
  ARX_RAW_PEERS = (1 << ARX_MAX_RANKS) - 1, /* `raw_peers` of the latest coded round */
  ARX_RAW_VARIES = 1 << ARX_MAX_RANKS,      /* an earlier round that may still be read had others */
  ARX_FAILED = 2 << ARX_MAX_RANKS,          /* the number will not rise again */
  ARX_ROUND_AT = ARX_MAX_RANKS + 2,
};

/* A word that the host writes, on a cache line of its own. */
typedef struct arx_host_word {
  uint64_t word;
  uint64_t padding[15];
} arx_host_word;

typedef enum arx_fault_kind {
  ARX_FAULT_NONE,
  ARX_FAULT_POS,     /* pos[where] is `what` */
  ARX_FAULT_TIMEOUT, /* round `where` of exchange `what` did not arrive in time */
  ARX_FAULT_DAMAGED  /* the compressed chunk of round `where` from rank `what` is damaged */
} arx_fault_kind;

/* Written by a kernel that fails. */
typedef struct arx_fault {
  uint64_t kind, where; /* written by the first thread to fail, `kind` last */
  int64_t what;
  uint64_t kernel_failed; /* 1 once a kernel has failed, even if the host found the cause */
  uint64_t ended_context; /* 1 just before a failed kernel ends the CUDA context (api/hold.h) */
  uint64_t padding[11];
} arx_fault;

typedef struct arx_signals {
  arx_doorbell doorbells[ARX_EXCHANGES][ARX_SLOTS];
  arx_host_word arrived[ARX_EXCHANGES]; /* the first round that has not arrived */
  arx_host_word cleared;                /* the first flagless round whose slots are not yet empty */
  arx_fault fault;
  arx_host_word hold_ns; /* for how long a failed kernel holds its stream: see api/hold.h */
} arx_signals;

static_assert(sizeof(arx_call_tag) == ARX_PACK, "a tag crosses the wire");
static_assert(sizeof(arx_signals) == (size_t)ARX_LINE * (ARX_EXCHANGES * (ARX_SLOTS + 1) + 3),
              "no two signals share a cache line");

static_assert(ARX_MAX_CHUNK / ARX_PACK <= UINT16_MAX, "a doorbell counts a chunk's packs");

/* ---- Device memory ---- */

/* The round numbers live here and not in a launch's arguments, so that graphs can be replayed. */
typedef struct arx_counters {
  uint64_t next[ARX_EXCHANGES]; /* the next launch's first rounds */
  uint64_t launches;
  uint64_t seen[ARX_EXCHANGES]; /* the host's word as last seen: `arrived`, or for ARX_FLAGLESS `cleared` */
  uint64_t noisy;               /* a hint: the latest chunk of a coded call would not shrink */
  uint64_t failed;              /* not 0 once any kernel has failed; never cleared */
  /* The rest are the running launch's, and are 0 between launches. */
  uint64_t tickets, staged; /* tickets taken (see kLeftAt), and rounds staged */
  uint64_t invited_at;      /* when the last lead let the helpers start: see device/helpers.cuh */
} arx_counters;

/* The part of a communicator that the kernels get, like NCCL's ncclDevComm. */
typedef struct arx_device_comm {
  arx_signals *signals;
  arx_counters *counters;
  char *fifos[ARX_EXCHANGES];
  uint32_t strides[ARX_EXCHANGES]; /* bytes from slot to slot: the largest chunk, and its tag */
  uint64_t timeout_ns;             /* how long a kernel waits while no round arrives; 0 for no limit */
  int rank, world;
} arx_device_comm;

ARX_SHARED char *arx_slot(const arx_device_comm *dev_comm, arx_exchange exchange, int fifo, uint64_t round) {
  uint32_t offset =
      ((uint32_t)fifo * ARX_SLOTS + (uint32_t)(round % ARX_SLOTS)) * dev_comm->strides[exchange];
  return dev_comm->fifos[exchange] + offset;
}

/* GATHER has a FIFO for each rank. SCATTER has first one for each outgoing chunk, then one for each incoming
 * chunk, and then those for chunks that this rank only forwards. */
ARX_SHARED int arx_outgoing_fifo(int rank, int peer) { return peer - (peer > rank ? 1 : 0); }

ARX_SHARED int arx_incoming_fifo(arx_exchange exchange, int world, int rank, int peer) {
  return exchange != ARX_SCATTER ? peer : world - 1 + arx_outgoing_fifo(rank, peer);
}

/* ---- A call ---- */

typedef enum arx_kernel {
#define KERNEL(id, ...) id,
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
  ARX_KERNELS
} arx_kernel;

/* The columns of kernels.def. A call's bytes are one shard (WHOLE), a shard for each rank (SHARDS), or such
 * shards rounded up to whole packs (PADDED_SHARDS). A kernel is compiled once (SINGLE), for each arx_dtype
 * (BY_TYPE), for each only where it is coded (BY_CONTENT), or for bf16 and FP8 experts (BY_EXPERTS). */
enum { ARX_GATHERS = 1 << ARX_GATHER, ARX_SCATTERS = 1 << ARX_SCATTER };
typedef enum arx_cut { ARX_WHOLE, ARX_SHARDS, ARX_PADDED_SHARDS } arx_cut;
typedef enum arx_variants { ARX_SINGLE, ARX_BY_TYPE, ARX_BY_CONTENT, ARX_BY_EXPERTS } arx_variants;

/* How a call's chunks travel: as they are, losslessly compressed (coding.h), or as they are but in
 * ARX_FLAGLESS. */
typedef enum arx_form { ARX_PLAIN, ARX_COMPRESSED, ARX_UNFLAGGED, ARX_FORMS } arx_form;

/* How a call is cut up. `total` bytes are cut into a shard for each rank, and round i takes the i-th chunk of
 * each shard. A one-shot all-reduce has one shard. A plan is the same on all ranks, except that in a reduce
 * `total` and `shard` are the size of the sum whose root is this rank. */
typedef struct arx_plan {
  uint64_t total, shard, chunk, rounds;
  uint64_t signature;
  arx_form form;
} arx_plan;

/* What a reduce sums for each root. */
typedef struct arx_rooted {
  const char *in[ARX_MAX_RANKS];
  uint64_t bytes[ARX_MAX_RANKS];
} arx_rooted;

typedef struct arx_launch {
  arx_device_comm dev_comm;
  arx_plan plan;
  arx_kernel kernel;
  arx_dtype dtype;
  arx_op op;
  unsigned blocks, helpers; /* all CUDA blocks, and how many of them are a second grid (device/helpers.cuh) */
  unsigned first_block;     /* the number of this grid's first block among them all */
  bool stamps;              /* take the arx_stamp timestamps */
  bool uneven;              /* see arx_is_uneven in plan.h */
  bool always_codes;        /* no round goes ARX_RAW */
  uint32_t sources;         /* a bit for each peer whose chunks this rank reads */
  int sink; /* the rank to which the root of a chained broadcast sends; -1 on the other ranks */
  const char *in;
  char *out;                            /* NULL in a two-shot reduce whose root is another rank */
  arx_range prefetch[ARX_MAX_PREFETCH]; /* whole packs; the first empty range ends the list */
  uint64_t norm_batches;                /* batches of rows that a norm has */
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

/* Whether the kernel has rounds of ARX_GATHER, or of ARX_SCATTER. */
ARX_SHARED bool arx_uses(arx_kernel kernel, arx_exchange exchange) {
#define KERNEL(id, name, exchanges, ...) \
  if (kernel == (id)) return (exchanges) >> exchange & 1;
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
  return false;
}

/* Whether a call of this kernel can take the form ARX_UNFLAGGED. */
#define ARX_CAN_BE_FLAGLESS(exchanges) ((exchanges) == ARX_GATHERS)

ARX_SHARED bool arx_is_broadcast(arx_kernel kernel) {
  return kernel == ARX_KERNEL_BROADCAST || kernel == ARX_KERNEL_CHAINED_BROADCAST;
}

/* How many threads share a row of the norm. This fixes the order in which the row's squares are summed. */
ARX_SHARED unsigned arx_norm_team_size(uint64_t row_bytes) {
  unsigned threads = 32;
  while (threads < ARX_THREADS && (uint64_t)threads * ARX_PACK < row_bytes) threads *= 2;
  return threads;
}

#endif
