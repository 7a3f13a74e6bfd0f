/* Puts into words why an engine cannot go on, and fails it. For the progress thread. */
#ifndef ARX_FUSED_KERNELS_PROXY_FAILURE_H
#define ARX_FUSED_KERNELS_PROXY_FAILURE_H

#include "fused_kernels/proxy/engine.h"

/* A flow has ended. That fails the engine unless its peer has merely left, which is no error by itself. */
void arx_judge_flow(arx_engine *engine, const arx_link *link);

/* A kernel needs a round from a peer that has left. */
void arx_fail_deserted(arx_engine *engine, const arx_track *track, const arx_link *link);

void arx_fail_mismatched(arx_engine *engine, int peer, arx_label mine, arx_label theirs);
void arx_fail_timed_out(arx_engine *engine, const arx_track *track);

/* What the peers are told when the flows close. */
arx_error arx_parting_words(arx_engine *engine);

#endif
