/* Exercises a new communicator's flows and measures their bandwidth. The progress thread rings the doorbells
 * itself, in a kernel's place. */
#ifndef ARX_FUSED_KERNELS_PROXY_PROBE_H
#define ARX_FUSED_KERNELS_PROXY_PROBE_H

#include "fused_kernels/proxy/proxy.h"
#include "fused_kernels/schedule/thresholds.h"

/* How many rounds arx_probe_links uses up. The first kernel starts with the next. */
uint64_t arx_probe_rounds(arx_exchange exchange, bool measure);

/* Collective and blocking. Sends a chunk over every flow. Unless `sample` is NULL, it then sends a few
 * bursts, and fills `sample` with their timing. */
arx_status arx_probe_links(arx_proxy *proxy, arx_sample *sample);

#endif
