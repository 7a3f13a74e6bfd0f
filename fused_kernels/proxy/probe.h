/* Times a proxy's links, by ringing its doorbells from the progress thread in a kernel's place. */
#ifndef ARX_FUSED_KERNELS_PROXY_PROBE_H
#define ARX_FUSED_KERNELS_PROXY_PROBE_H

#include "fused_kernels/proxy/proxy.h"
#include "fused_kernels/schedule/thresholds.h"

enum { ARX_PROBE_SMALL_ROUNDS = 21, ARX_PROBE_BURSTS = 3, ARX_PROBE_MARKS = 64, ARX_PROBE_BLOCK = 64 << 10 };

typedef struct arx_probe {
  arx_proxy *proxy;
  int step;          /* the small rounds, and then the bursts */
  uint64_t began_at; /* the step; 0 before it has rung */
  uint64_t times[ARX_PROBE_SMALL_ROUNDS + ARX_PROBE_BURSTS];
  /* The pace of this rank's sends, over stretches in which this thread never lost its core. */
  uint64_t looked_at, mark_at, mark_sends;
  uint64_t paces[ARX_PROBE_MARKS];
  size_t pace_count;
} arx_probe;

/* The rounds that arx_probe_at_creation uses up. */
uint64_t arx_probe_rounds(arx_exchange exchange, bool measure);

/* Collective, and blocks. It sends a block over every flow, and with `measure` fills `sample`. */
arx_status arx_probe_at_creation(arx_proxy *proxy, bool measure, arx_sample *sample);

/* ---- For a poller, on a proxy that no kernel is using ---- */

/* Rings `rounds` rounds of blocks of `length` bytes. All earlier rounds must have arrived. */
void arx_ring_from_host(arx_proxy *proxy, arx_exchange exchange, uint64_t rounds, uint64_t length);

/* Whether they have arrived. The slots keep their blocks until the next ring. */
bool arx_host_rounds_arrived(const arx_proxy *proxy, arx_exchange exchange);

/* Collective. Call it on a probe that is zero but for its proxy, until it has filled `sample` and says so.
 */
bool arx_probe_advance(arx_probe *probe, arx_sample *sample);

#endif
