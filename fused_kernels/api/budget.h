/* The pinned memory that a process's communicators share. schedule/geometry.h defines FIFO and slot. */
#ifndef ARX_FUSED_KERNELS_API_BUDGET_H
#define ARX_FUSED_KERNELS_API_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reserves and returns a new communicator's share of the budget, in bytes. Later shares shrink, down to 0. */
uint64_t arx_budget_reserve_share(void);

/* Changes the reservation `*held` to `bytes`. Fails only if that would exceed the budget. */
arx_status arx_budget_resize(uint64_t *held, uint64_t bytes, arx_error *error);

/* Returns the largest slot size at which `fifos` FIFOs fit `budget_share`, clamped to 4 to 256 KiB. */
uint64_t arx_slot_capacity(uint64_t budget_share, int fifos);

/* The bytes that a communicator pins for arx_signals and `fifos` FIFOs with slots of `capacity` bytes. */
uint64_t arx_pinned_bytes(uint64_t capacity, int fifos);

#ifdef __cplusplus
}
#endif
#endif
