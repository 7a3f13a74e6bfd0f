/* ARX_STAGES: where the time of a small all-reduce goes. It follows those that take a single round.
 *
 * The kernel and the host each read their own clock, and only differences on one clock are used. */
#ifndef ARX_FUSED_KERNELS_PROXY_STAGES_H
#define ARX_FUSED_KERNELS_PROXY_STAGES_H

#include "fused_kernels/schedule/geometry.h"

typedef struct arx_stages arx_stages;

/* NULL when out of memory. Free it with free. */
arx_stages *arx_stages_new(void);

/* The host has seen the doorbell of GATHER's `round` at `now`, and has just posted the sends. */
void arx_stages_posted(arx_stages *stages, const arx_device_comm *dev_comm, uint64_t round, uint64_t now);

/* The host has just told the kernel that the rounds below `arrived` have arrived. */
void arx_stages_arrived(arx_stages *stages, uint64_t arrived);

/* Logs the medians of the latest calls. */
void arx_stages_report(arx_stages *stages, int rank);

#endif
