// Tells the copies of the mock NCCL apart. MOCK_NCCL_VERSION makes one claim another release.
#include <cstdlib>

#include "nccl/api.h"

nccl_result ncclGetVersion(int *version) {
  const char *asked = std::getenv("MOCK_NCCL_VERSION");
  *version = asked ? static_cast<int>(std::strtol(asked, nullptr, 10)) : MOCK_VERSION;
  return NCCL_SUCCESS;
}

#ifdef MOCK_NEW_FUNCTION
extern "C" nccl_result MOCK_NEW_FUNCTION() { return NCCL_SUCCESS; }
#endif
