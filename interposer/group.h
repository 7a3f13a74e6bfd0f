/* NCCL groups: the calls that a thread has deferred until its outermost ncclGroupEnd. */
#ifndef ARX_INTERPOSER_GROUP_H
#define ARX_INTERPOSER_GROUP_H

#include "interposer/call.h"

bool arx_in_group(void);

/* Returns `result`. If it is an error and a group is open, the group fails with it. */
nccl_result arx_group_note(nccl_result result);

/* Adds a call to the open group: one for arx's kernels if `by_arx`, or else one that the caller is about to
 * give to NCCL. */
nccl_result arx_group_add(const arx_call *call, arx_shadow *shadow, bool by_arx);

/* Sets up the list of shadows (shadow.h) `batch`, for whose creation NCCL returned `result`. In a group, the
 * set-up is put off until the group ends, unless `result` is an error. */
nccl_result arx_group_set_up(arx_shadow *batch, nccl_result result);

/* Takes a shadow out of the look-up table now. Drops the reference to it at the end of the open group, or at
 * once if there is none. */
void arx_group_discard(arx_shadow *shadow);

#endif
