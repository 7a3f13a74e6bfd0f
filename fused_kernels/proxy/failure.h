/* Puts into words why a proxy cannot go on, and fails it. */
#ifndef ARX_FUSED_KERNELS_PROXY_FAILURE_H
#define ARX_FUSED_KERNELS_PROXY_FAILURE_H

#include "fused_kernels/proxy/proxy.h"

/* ---- From any thread ---- */

/* The first failure is the one that is kept. It is a warning, unless a rank has aborted: programs end that
 * way, so that is a warning only once a call is refused or lost because of it. */
void arx_proxy_fail(arx_proxy *proxy, arx_status status, const char *format, ...) ARX_PRINTF(3);

/* Once it is not ARX_OK, `failure` says why and never changes. */
arx_status arx_proxy_status(arx_proxy *proxy);

/* A call needed the proxy, which has failed. */
void arx_announce_failure(arx_proxy *proxy);

/* ---- For the progress thread ---- */

/* How many of this process's failed calls have ended a CUDA context. */
unsigned arx_halts(void);

/* Tells the user what a failed proxy's kernels are doing. */
void arx_follow_failed_kernels(arx_proxy *proxy);

/* A flow has ended. That fails the proxy unless its peer has left or is lost, which is no error by itself.
 */
void arx_judge_flow(arx_proxy *proxy, const arx_live_leg *live);

/* A kernel needs a round from a peer that has left. */
void arx_fail_deserted(arx_proxy *proxy, const arx_track *track, const arx_live_leg *live);

void arx_fail_mismatched(arx_proxy *proxy, int peer, arx_label mine, arx_label theirs);
void arx_fail_damaged(arx_proxy *proxy, int origin, uint64_t round);
void arx_fail_timed_out(arx_proxy *proxy, const arx_track *track);

/* What the peers are told when the flows close. Returns false if this rank is merely leaving. */
bool arx_parting_words(arx_proxy *proxy, arx_error *words);

#endif
