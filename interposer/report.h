/* The interposer's errors, which the program gets from ncclGetLastError and the user from the log. */
#ifndef ARX_INTERPOSER_REPORT_H
#define ARX_INTERPOSER_REPORT_H

#include <stdbool.h>

#include "base/error.h"
#include "nccl/api.h"

/* Keeps an error for ncclGetLastError, logs it unless it repeats the last, and returns `result`. */
nccl_result arx_report(nccl_result result, const char *format, ...) ARX_PRINTF(2);
nccl_result arx_report_error(const arx_error *error);

/* Like arx_report, for a function of libarx.so that has just returned `status` on this thread. */
nccl_result arx_report_kernels(arx_status status);

/* Whether ARX_STRICT is on in this process. An invalid value is treated as on. */
bool arx_strict(void);

#endif
