/* The pinned memory that a process's communicators share. schedule/geometry.h defines FIFO and slot. */
#ifndef ARX_FUSED_KERNELS_API_BUDGET_H
#define ARX_FUSED_KERNELS_API_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "fused_kernels/schedule/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reserves and returns a new communicator's share of the budget, in bytes. Later shares shrink, down to 0. */
uint64_t arx_budget_reserve_share(void);

/* Changes the reservation `*held` to `bytes`. Fails only if that would exceed the budget. */
arx_status arx_budget_resize(uint64_t *held, uint64_t bytes, arx_error *error);

/* Sets the sizes of the slots in `tuning`, so that they fit `budget_share`. `fifos` counts the FIFOs of
 * GATHER and SCATTER; ARX_FLAGLESS has one for each of `world` ranks. The ordinary slots get 4 to 256 KiB. */
void arx_size_slots(uint64_t budget_share, int world, int fifos, arx_tuning *tuning);

/* The bytes from one slot of the exchange to the next. */
uint64_t arx_stride(const arx_tuning *tuning, arx_exchange exchange);

/* The bytes that a communicator pins, for arx_signals and its slots. */
uint64_t arx_pinned_bytes(const arx_tuning *tuning, int world, int fifos);

#ifdef __cplusplus
}
#endif
#endif
