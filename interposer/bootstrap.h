/* Makes arx's communicator beside a ready one of NCCL's, with NCCL's all-gather as the bootstrap. */
#ifndef ARX_INTERPOSER_BOOTSTRAP_H
#define ARX_INTERPOSER_BOOTSTRAP_H

#include "interposer/shadow.h"

/* Collective. On success, either every rank has `arx` or every rank has `no_kernels`. An error means that the
 * ranks could not agree, and then NCCL's communicator has been aborted. */
nccl_result arx_bootstrap(arx_shadow *shadow);

#endif
