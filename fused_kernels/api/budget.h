/* The pinned memory that all communicators of a process share. */
#ifndef ARX_FUSED_KERNELS_API_BUDGET_H
#define ARX_FUSED_KERNELS_API_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sets aside what a new communicator may have, which shrinks as the budget is used. It may be 0. */
uint64_t arx_budget_offer(void);

/* Makes what is `held` into `bytes`. That fails only if it grows past the budget. */
arx_status arx_budget_resize(uint64_t *held, uint64_t bytes, arx_error *error);

/* The largest block for which `places` fit into `offer`, or the smallest that is worth having. */
uint64_t arx_slot_capacity(uint64_t offer, int places);

uint64_t arx_pinned_bytes(uint64_t capacity, int places);

#ifdef __cplusplus
}
#endif
#endif
