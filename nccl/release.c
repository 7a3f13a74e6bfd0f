#include "nccl/release.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/event.h"

ARX_DECLARE_EVENT(NCCL_CAN_DEADLOCK, ARX_LOG_WARN, (const nccl_fault *fault;), "%s; %s", e.fault->problem,
                  e.fault->fix)

/* Before this release, NCCL's proxy thread relies on x86's memory order for its free list of operations. */
enum { FIRST_SAFE_ON_ARM = 22903 };

nccl_version_text arx_nccl_version_show(int version) {
  nccl_version_text shown;
  snprintf(shown.text, sizeof shown.text, "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
  return shown;
}

bool arx_nccl_can_deadlock(int version, nccl_fault *fault) {
  struct utsname system;
  if (version <= 0 || version >= FIRST_SAFE_ON_ARM || uname(&system) ||
      strcmp(system.machine, "aarch64") != 0)
    return false;
  snprintf(
      fault->problem, sizeof fault->problem,
      "NCCL %s can deadlock on Arm, on any transport: after minutes or hours one rank spins inside NCCL, "
      "and the job hangs with no error",
      arx_nccl_version_show(version).text);
  snprintf(fault->fix, sizeof fault->fix, "install NCCL %s or later on every box",
           arx_nccl_version_show(FIRST_SAFE_ON_ARM).text);
  return true;
}

/* Returns the version of the NCCL that contains this address, or 0 if that file does not export
 * ncclGetVersion. If dlsym finds the function in another file, such as the interposer, the result is 0
 * too. */
static int version_at(const void *nccl_code) {
  Dl_info file, owner;
  struct link_map *map;
  int version = 0;
  if (!dladdr1(nccl_code, &file, (void **)&map, RTLD_DL_LINKMAP)) return 0;
  void *library = dlopen(map->l_name[0] ? map->l_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return 0;
  int (*get_version)(int *) = dlsym(library, "ncclGetVersion");
  if (get_version && dladdr((void *)get_version, &owner) && owner.dli_fbase == file.dli_fbase)
    get_version(&version);
  dlclose(library);
  return version;
}

void arx_warn_of_nccl(const void *nccl_code) {
  static atomic_bool warned;
  nccl_fault fault;
  if (arx_nccl_can_deadlock(version_at(nccl_code), &fault) && !atomic_exchange(&warned, true))
    arx_emit(ARX_EVENT(NCCL_CAN_DEADLOCK, .fault = &fault));
}

arx_status arx_rule_out_ll128(arx_error *error) {
  const char *value = getenv(ARX_LL128_VARIABLE);
  char *end = NULL;
  if (value) (void)strtoll(value, &end, 0);
  /* NCCL treats a value that is not a number as its default, which is on. */
  if ((value && end != value) || setenv(ARX_LL128_VARIABLE, "0", 1) == 0) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot set " ARX_LL128_VARIABLE ": %s", strerror(errno));
}
