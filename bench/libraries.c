#include "bench/libraries.h"

#include <dlfcn.h>

#include "bench/fatal.h"
#include "cli/nccl.h"

#define BIND(name) api.name = (__typeof__(api.name))symbol(library, #name);

void *open_arx_library(const char *name) {
  char relative[PATH_MAX], path[PATH_MAX];
  arx_error error;
  snprintf(relative, sizeof relative, ARX_BIN_TO_LIB "/%s", name);
  if (arx_beside_program(relative, path, &error)) die("%s; install arx again, built with CUDA", error.text);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) die("%s", dlerror());
  return library;
}

static void *symbol(void *library, const char *name) {
  void *address = dlsym(library, name);
  if (!address) die("%s", dlerror());
  return address;
}

nccl_api load_nccl(bool through_interposer) {
  void *library = arx_open_nccl(RTLD_NOW | RTLD_LOCAL);
  if (!library)
    die("cannot load NCCL (%s); set ARX_NCCL_LIBRARY to a libnccl.so.2, such as PyTorch's in "
        "site-packages/nvidia/nccl/lib",
        dlerror());
  if (through_interposer) library = open_arx_library("libarx-nccl.so");
  nccl_api api;
  NCCL_FUNCTIONS(BIND)
  return api;
}

kernel_api load_kernels(void) {
  void *library = open_arx_library("libarx.so.0");
  kernel_api api;
  KERNEL_FUNCTIONS(BIND)
  return api;
}
