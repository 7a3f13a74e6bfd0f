/* With the setting ARX_STAGES, measures where the time of a small all-reduce goes: one that is not coded, and
 * has at most ARX_LAZY_ROUNDS rounds. It follows the first round, and adds up the two exchanges of a
 * two-shot.
 *
 * The kernel and the CPU each read their own clock, and only differences on one clock are used. */
#ifndef ARX_FUSED_KERNELS_PROXY_STAGES_H
#define ARX_FUSED_KERNELS_PROXY_STAGES_H

#include "fused_kernels/schedule/geometry.h"

typedef struct arx_stages arx_stages;

/* Returns NULL when out of memory. Release the result with free(). */
arx_stages *arx_stages_new(void);

/* Records that the proxy saw the doorbell of `round` at `now`, and has just posted the sends. */
void arx_stages_posted(arx_stages *stages, const arx_device_comm *dev_comm, arx_exchange exchange,
                       uint64_t round, uint64_t now);

/* Logs the medians of the latest calls. */
void arx_stages_report(arx_stages *stages, int rank);

#endif
