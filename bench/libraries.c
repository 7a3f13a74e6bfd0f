#include "bench/libraries.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "bench/fatal.h"

/* clang-format off */
#define NCCL_FUNCTIONS(X) \
  X(ncclGetVersion) X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommInitRankConfig) \
  X(ncclCommDestroy) X(ncclCommAbort) X(ncclCommGetAsyncError) X(ncclGetErrorString) \
  X(ncclGetLastError) X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) \
  X(ncclReduceScatter) X(ncclAllGather) X(ncclSend) X(ncclRecv)
/* clang-format on */
#define BIND(name) api.name = (__typeof__(api.name))symbol(library, #name);

const char *library_path(const char *name) {
  static char path[PATH_MAX];
  memset(path, 0, sizeof path);
  char *slash = readlink("/proc/self/exe", path, sizeof path - 1) > 0 ? strrchr(path, '/') : NULL;
  if (!slash) die("cannot find this program's folder: %s", strerror(errno));
  *slash = '\0';
  arx_append(path, sizeof path, "/%s/%s", ARX_BIN_TO_LIB, name);
  if (access(path, R_OK)) die("%s is missing; install arx again, built with CUDA", path);
  return path;
}

static void *open_own(const char *name) {
  void *library = dlopen(library_path(name), RTLD_NOW | RTLD_LOCAL);
  if (!library) die("%s", dlerror());
  return library;
}

static void *symbol(void *library, const char *name) {
  void *found = dlsym(library, name);
  if (!found) die("%s", dlerror());
  return found;
}

nccl_api load_nccl(bool through_interposer) {
  char path[ARX_SETTING_BYTES];
  const bool named = arx_setting_text(ARX_SET_NCCL_LIBRARY, path);
  /* In a wheel, this program is site-packages/arx/bin/arx-bench. */
  void *library = dlopen(named ? path : "$ORIGIN/../../nvidia/nccl/lib/libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (!library && !named) library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    die("cannot load NCCL (%s); set ARX_NCCL_LIBRARY to a libnccl.so.2, such as PyTorch's in "
        "site-packages/nvidia/nccl/lib",
        dlerror());
  if (through_interposer) library = open_own("libarx-nccl.so");
  nccl_api api;
  NCCL_FUNCTIONS(BIND)
  return api;
}

kernel_api load_kernels(void) {
  void *library = open_own("libarx.so");
  kernel_api api;
  KERNEL_FUNCTIONS(BIND)
  return api;
}

fabric_api load_fabric(void) {
  void *library = open_own("libarx-fabric.so");
  fabric_api api;
  FABRIC_FUNCTIONS(BIND)
  return api;
}
