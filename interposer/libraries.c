#include "interposer/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

arx_driver_table arx_driver;
arx_kernel_table arx_kernels;
static arx_error driver_error, kernel_error;

void *arx_open_beside_interposer(const char *name) {
  Dl_info self;
  char path[2 * PATH_MAX];
  if (!dladdr(&arx_driver, &self) || !realpath(self.dli_fname, path)) return dlopen(name, RTLD_LAZY);
  strrchr(path, '/')[1] = '\0';
  arx_append(path, sizeof path, "%s", name);
  return dlopen(path, RTLD_LAZY);
}

/* Like dlsym, but does nothing after the first failure, so that dlerror keeps that cause. */
static void *resolve(void **library, const char *name) {
  void *function = *library ? dlsym(*library, name) : NULL;
  if (!function) *library = NULL;
  return function;
}

#define RESOLVE(table, name) (table).name = (__typeof__(name) *)resolve(&library, #name);

static void load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY);
#define RESOLVE_DRIVER(name, parameters) RESOLVE(arx_driver, name)
  CUDA_FUNCTIONS(RESOLVE_DRIVER)
  if (!library)
    arx_fail(&driver_error, ARX_ERROR_CUDA, "arx needs a driver for CUDA 12 or later: %s", dlerror());
}

static void load_kernels(void) {
  void *library = arx_open_beside_interposer("libarx.so.0");
#define RESOLVE_KERNEL(name) RESOLVE(arx_kernels, name)
  ARX_KERNEL_FUNCTIONS(RESOLVE_KERNEL)
  if (!library)
    arx_fail(&kernel_error, ARX_ERROR_SYSTEM,
             "arx's kernels cannot be loaded (%s); install a build with CUDA", dlerror());
}

arx_status arx_load_driver(arx_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_driver);
  *error = driver_error;
  return error->status;
}

arx_status arx_load_kernels(arx_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_kernels);
  *error = kernel_error;
  return error->status;
}

arx_status arx_driver_check(cuda_result result, const char *what, arx_error *error) {
  if (!result) return ARX_OK;
  const char *text = NULL;
  arx_driver.cuGetErrorString(result, &text);
  return arx_fail(error, ARX_ERROR_CUDA, "cannot %s: CUDA error %d, %s", what, result,
                  text ? text : "unknown");
}
