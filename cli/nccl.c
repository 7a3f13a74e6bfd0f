#include "cli/nccl.h"

#include <dlfcn.h>

#include "base/settings.h"
#include "cli/commands.h"

#define NCCL "libnccl.so.2"

void *arx_open_nccl(int flags) {
  char path[PATH_MAX];
  arx_error absent;
  const bool found = arx_setting_text(ARX_SET_NCCL_LIBRARY, path) ||
                     !arx_beside_program(ARX_BIN_TO_LIB "/../nvidia/nccl/lib/" NCCL, path, &absent) ||
                     !arx_beside_program(ARX_BIN_TO_LIB "/../../nvidia/nccl/lib/" NCCL, path, &absent);
  return dlopen(found ? path : NCCL, flags);
}
