/* Fails a proxy, with a message that names the cause. */
#ifndef ARX_FUSED_KERNELS_PROXY_FAILURE_H
#define ARX_FUSED_KERNELS_PROXY_FAILURE_H

#include "fused_kernels/proxy/proxy.h"

/* ---- From any thread ---- */

/* Only the first failure is kept. It is logged as a warning, unless it is an abort: programs normally end by
 * aborting, so that becomes a warning only when a call fails because of it. */
void arx_proxy_fail(arx_proxy *proxy, arx_status status, const char *format, ...) ARX_PRINTF(3);

/* Returns ARX_OK or the failure's status. After that, proxy->failure says why, and never changes. */
arx_status arx_proxy_status(arx_proxy *proxy);

/* Logs the failure as a warning, once. Call it when a call is refused or lost. */
void arx_warn_of_failure(arx_proxy *proxy);

/* ---- For the progress thread ---- */

/* How many of this process's failed calls have ended a CUDA context. */
unsigned arx_ended_contexts(void);

/* Logs when a failed proxy's kernel starts to hold its stream, and when it ends the CUDA context. */
void arx_log_failed_kernels(arx_proxy *proxy);

/* Call it when a flow has ended. That fails the proxy, unless the peer has only left or become unreachable:
 * that is no error until a call needs the peer. */
void arx_handle_ended_flow(arx_proxy *proxy, const arx_live_transfer *live);

/* A kernel needs a round from a peer that has left. */
void arx_fail_peer_gone(arx_proxy *proxy, const arx_exchange_state *state, const arx_live_transfer *live);

void arx_fail_mismatched(arx_proxy *proxy, int peer, arx_call_tag mine, arx_call_tag theirs);
void arx_fail_damaged(arx_proxy *proxy, int origin, uint64_t round);
void arx_fail_timed_out(arx_proxy *proxy, const arx_exchange_state *state);

/* Fills in the error that the peers get when the flows close. Returns false if there is none. */
bool arx_close_reason(arx_proxy *proxy, arx_error *reason);

#endif
