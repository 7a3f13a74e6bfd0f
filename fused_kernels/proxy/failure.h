/* Puts into words why an engine cannot go on, and fails it. */
#ifndef ARX_FUSED_KERNELS_PROXY_FAILURE_H
#define ARX_FUSED_KERNELS_PROXY_FAILURE_H

#include "fused_kernels/proxy/engine.h"

/* ---- From any thread ---- */

/* The first failure is the one that is kept. It is a warning, unless a rank has aborted: programs end that
 * way, so that is a warning only once a call is refused or lost because of it. */
void arx_engine_fail(arx_engine *engine, arx_status status, const char *format, ...) ARX_PRINTF(3);

/* Once it is not ARX_OK, `failure` says why and never changes. */
arx_status arx_engine_status(arx_engine *engine);

/* A call needed the engine, which has failed. */
void arx_announce_failure(arx_engine *engine);

/* ---- For the progress thread ---- */

/* How many of this process's failed calls have ended a CUDA context. */
unsigned arx_halts(void);

/* Tells the user what a failed engine's kernels are doing. */
void arx_follow_failed_kernels(arx_engine *engine);

/* A flow has ended. That fails the engine unless its peer has left or is lost, which is no error by itself.
 */
void arx_judge_flow(arx_engine *engine, const arx_link *link);

/* A kernel needs a round from a peer that has left. */
void arx_fail_deserted(arx_engine *engine, const arx_track *track, const arx_link *link);

void arx_fail_mismatched(arx_engine *engine, int peer, arx_label mine, arx_label theirs);
void arx_fail_timed_out(arx_engine *engine, const arx_track *track);

/* What the peers are told when the flows close. Returns false if this rank is merely leaving. */
bool arx_parting_words(arx_engine *engine, arx_error *words);

#endif
