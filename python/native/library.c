/* Opens libarx.so when the first communicator is made, so that `import arx` needs none of it. */
#include "python/native/native.h"
// Python.h comes first.
#include <dlfcn.h>

bool library_open(const char *path, library *api) {
  void *opened = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!opened) return raise_error(ARX_ERROR_SYSTEM, "%s; reinstall arx", dlerror());
#define RESOLVE(name)                             \
  if (!(api->name = dlsym(opened, "arx_" #name))) \
    return raise_error(ARX_ERROR_SYSTEM, "%s has no arx_" #name ", so it is of another arx version", path);
  LIBRARY_FUNCTIONS(RESOLVE)
#undef RESOLVE
  return true;
}

bool library_check(const library *api, arx_status status) {
  return status == ARX_OK || raise_error(status, "%s", api->last_error());
}
