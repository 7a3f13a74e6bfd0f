// Tells the copies of the mock NCCL apart.
#include "nccl/api.h"

nccl_result ncclGetVersion(int *version) {
  *version = MOCK_VERSION;
  return NCCL_SUCCESS;
}

#ifdef MOCK_NEW_FUNCTION
extern "C" nccl_result MOCK_NEW_FUNCTION() { return NCCL_SUCCESS; }
#endif
