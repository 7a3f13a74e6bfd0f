/* A libarx-nccl.so that only tells the net plugin that it is making the communicator. */
#include "nccl/common.h"

arx_status arx_interposer_check_caller(const void *nccl_code, bool *interposed) {
  *interposed = nccl_code;
  return ARX_OK;
}
