/* Corrects thresholds that a busy start has spoilt.
 *
 * The progress threads measure again from time to time, over flows of their own, and then vote. Ranks must
 * plan every call alike, so they take a sound result only if all have planned the same number of calls, and
 * none plans another during the vote. A graph keeps its plans and may meet a peer's eager calls, so the first
 * capture ends the attempts. */
#ifndef ARX_FUSED_KERNELS_PROXY_RETUNE_H
#define ARX_FUSED_KERNELS_PROXY_RETUNE_H

#include "fused_kernels/proxy/probe.h"

typedef enum arx_retune_state { ARX_RESTING, ARX_MEASURING, ARX_VOTING, ARX_RETIRED } arx_retune_state;

typedef struct arx_retuner {
  arx_poller poller; /* first, so that the two share an address */
  arx_proxy proxy;   /* it has GATHER alone, in `memory` */
  void *memory;
  arx_proxy *served;
  arx_network network;
  arx_probe probe;
  int attempts;
  uint64_t wake_at, served_rounds;
  atomic_bool holds_a_call; /* until the vote ends */

  pthread_mutex_t lock; /* for the rest */
  _Atomic arx_retune_state state;
  arx_tuning tuning;
  uint64_t calls;
  bool captured;
} arx_retuner;

/* With `served`, `network` and `tuning` set, and `proxy` ready to start. */
void arx_retune_start(arx_retuner *retuner);

/* Repeatable, and safe however much of the retuner was built. */
void arx_retune_stop(arx_retuner *retuner);

/* The tuning for one more call. It waits out a vote. */
arx_tuning arx_retune_next_call(arx_retuner *retuner, bool captured);

/* From any thread: the tuning in force. */
arx_tuning arx_retune_current(arx_retuner *retuner);

#endif
