/* Every NCCL under `arx run` loads the net plugin. So the plugin can tell the interposer of an NCCL that the
 * program has reached without it. */
#ifndef ARX_NCCL_BYPASS_H
#define ARX_NCCL_BYPASS_H

#include <arx/status.h>
#include <stdbool.h>

#define ARX_INTERPOSER_SONAME "libarx-nccl.so"

/* The interposer defines it. Call it while NCCL makes a communicator, with an address in that NCCL's code.
 * It sets `*interposed` if the interposer is making that communicator. If not, it tells the user, and under
 * --strict that is an error. It also warns of that NCCL's known bugs, so the plugin does not. */
arx_status arx_interposer_check_caller(const void *nccl_code, bool *interposed);

#endif
