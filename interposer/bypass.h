/* Warns the user of the ways in which a sum can get past the interposer. */
#ifndef ARX_INTERPOSER_BYPASS_H
#define ARX_INTERPOSER_BYPASS_H

#include "base/error.h"
#include "nccl/bypass.h"

/* Before a communicator is made: tells the user, once, of an NCCL that is newer than arx or that sums through
 * functions which the interposer lacks. Under --strict, those are an error every time. */
arx_status arx_check_release(arx_error *error);

#endif
