/* A choice is what a tuner picks for a call: an algorithm, a protocol and a channel count. Collectives,
 * algorithms and protocols are numbered as in NCCL. */
#ifndef ARX_TUNER_PLUGIN_CHOICE_H
#define ARX_TUNER_PLUGIN_CHOICE_H

#include "base/text/words.h"
#include "nccl/tuner_abi.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_AUTO = -1, ARX_MAX_CHANNELS = 64, ARX_CHOICE_BYTES = 40 };
enum { ARX_BROADCAST, ARX_REDUCE, ARX_ALL_GATHER, ARX_REDUCE_SCATTER, ARX_ALL_REDUCE };
enum { ARX_TREE = NCCL_TREE, ARX_RING = NCCL_RING, ARX_PAT = NCCL_PAT };
enum { ARX_LL, ARX_LL128, ARX_SIMPLE };

typedef struct arx_choice {
  int algorithm, protocol; /* or ARX_AUTO */
  int channels;            /* 0 leaves the count to NCCL */
} arx_choice;

/* Names, indexed by number. Each list ends with NULL. */
extern const char *const arx_collective_names[];
extern const char *const arx_algorithm_names[];
extern const char *const arx_protocol_names[];

/* Returns names[number]: "auto" for ARX_AUTO, and "unknown" past the end of the list. */
const char *arx_name_of(const char *const *names, int number);

/* Whether arx's own table format and `arx bench` may pick this algorithm for this collective. Only Ring, Tree
 * and PAT ever qualify, since NCCL's other algorithms need NVLink or CollNet. */
bool arx_algorithm_serves(int algorithm, int collective);

bool arx_same_choice(arx_choice a, arx_choice b);

/* Writes a choice as "ring/simple/2", "ring" or "auto", for example. Returns `text`. */
const char *arx_choice_text(arx_choice choice, char text[ARX_CHOICE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
