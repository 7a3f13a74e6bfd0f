/* Fails a communicator's proxy (proxy.h), with a message that names the cause. */
#ifndef ARX_FUSED_KERNELS_PROXY_FAILURE_H
#define ARX_FUSED_KERNELS_PROXY_FAILURE_H

#include "fused_kernels/proxy/proxy.h"

/* ---- From any thread ---- */

/* Fails the proxy. The first failure is kept and logged as a warning; later ones are ignored. An abort is not
 * logged as a warning here, because programs normally end by aborting. */
void arx_proxy_fail(arx_proxy *proxy, arx_status status, const char *format, ...) ARX_PRINTF(3);

/* Returns ARX_OK or the failure's status. After a failure, proxy->failure says why, and never changes. */
arx_status arx_proxy_status(arx_proxy *proxy);

/* Logs the failure as a warning, once. Call this when the failure costs the program a call. */
void arx_warn_of_failure(arx_proxy *proxy);

/* ---- For the progress thread ---- */

/* How many of this process's failed calls have ended a CUDA context. */
unsigned arx_ended_contexts(void);

/* Logs when a failed kernel starts to block its stream (api/hold.h), and when it ends the CUDA context. */
void arx_log_failed_kernels(arx_proxy *proxy);

/* Fails the proxy because a flow has ended, unless the peer has merely left or become unreachable. The loss
 * of such a peer becomes an error only when a call needs that peer. */
void arx_handle_ended_flow(arx_proxy *proxy, const arx_live_transfer *live);

/* Each of these fails the proxy for one cause. In order: a kernel needs a peer that has left; the ranks made
 * different calls; a compressed chunk is damaged; a round has not arrived in time. */
void arx_fail_peer_gone(arx_proxy *proxy, const arx_exchange_state *state, const arx_live_transfer *live);

void arx_fail_mismatched(arx_proxy *proxy, int peer, arx_call_tag mine, arx_call_tag theirs);
void arx_fail_damaged(arx_proxy *proxy, int origin, uint64_t round);
void arx_fail_timed_out(arx_proxy *proxy, const arx_exchange_state *state);

/* Fills in the error that the peers get when the flows close. Returns false if the proxy has not failed. */
bool arx_close_reason(arx_proxy *proxy, arx_error *reason);

#endif
