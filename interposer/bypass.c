/* Warns the user of the ways in which a sum can get past the interposer. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "interposer/events.def"
#include "interposer/real.h"
#include "interposer/report.h"
#include "interposer/setup.h"
#include "nccl/release.h"

#define STILL_GETS                                                                                           \
  "The program still gets arx's net plugin and tuner, but not arx's kernels, so its sums do not follow the " \
  "sum rule"

static bool is_in_real_nccl(const Dl_info *file) {
  const arx_real_nccl *real = arx_real_if_found();
  Dl_info ours;
  return real && dladdr((void *)real->ncclCommInitRank, &ours) && ours.dli_fbase == file->dli_fbase;
}

arx_status arx_interposer_check_caller(const void *nccl_code, bool *interposed) {
  static atomic_bool reported;
  Dl_info file = {0};
  const char *path = dladdr(nccl_code, &file) && file.dli_fname[0] ? file.dli_fname : "the program";
  arx_warn_of_nccl(nccl_code);
  *interposed = arx_is_creating() && is_in_real_nccl(&file);
  if (*interposed) return ARX_OK;
  bool strict = arx_strict();
  const char *refusal = strict ? ". --strict is in force, so the communicator fails" : "";
  if (atomic_exchange(&reported, true) && !strict) return ARX_OK;
  if (strncmp(basename(path), "libnccl", strlen("libnccl")) != 0)
    arx_report(NCCL_INVALID_USAGE,
               "NCCL is linked statically into %s. " STILL_GETS "; use a build that loads libnccl.so.2%s",
               path, refusal);
  else
    arx_report(NCCL_INVALID_USAGE,
               "the program opens %s by itself. " STILL_GETS "; have it open " ARX_INTERPOSER_SONAME "%s",
               path, refusal);
  return strict ? ARX_ERROR_USAGE : ARX_OK;
}

/* Returns a loaded library's dynamic string table: the names that it defines or needs, each ended by a
 * zero. */
static const char *names_in(void *library, size_t *bytes) {
  struct link_map *map = NULL;
  ElfW(Addr) names = 0;
  *bytes = 0;
  if (dlinfo(library, RTLD_DI_LINKMAP, &map)) return NULL;
  for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) *bytes = entry->d_un.d_val;
  }
  /* The loader may have added the load address to `names` already. */
  return (const char *)(names < map->l_addr ? map->l_addr + names : names);
}

static bool is_wrapped(const char *name) {
#define IS(result, wrapped, parameters) !strcmp(name, #wrapped) ||
  return NCCL_WRAPPED(IS) false;
#undef IS
}

static arx_error unwrapped;

/* Warns of this NCCL's known bugs, of a release newer than arx knows, and of reducing functions that arx does
 * not wrap. The linker may store ncclFoo only as the tail of pncclFoo, so a leading p is skipped. */
static void inspect_release(void) {
  const arx_real_nccl *real = arx_real_if_found();
  char found[ARX_ERROR_BYTES / 2] = "";
  size_t bytes;
  const char *names = names_in(real->handle, &bytes);
  for (size_t at = 0; at < bytes; at += strlen(names + at) + 1) {
    const char *name = names + at + (names[at] == 'p');
    if (!strncmp(name, "nccl", strlen("nccl")) && strstr(name, "Reduce") && !is_wrapped(name) &&
        !strstr(found, name) && dlsym(real->handle, name))
      arx_append(found, sizeof found, "%s%s", found[0] ? ", " : "", name);
  }
  arx_warn_of_nccl((const void *)real->ncclGetVersion);
  if (real->version / 100 > NCCL_NEWEST_KNOWN / 100)
    arx_emit(ARX_EVENT(NCCL_IS_NEWER, .version = arx_nccl_version_show(real->version).text,
                       .known = NCCL_NEWEST_KNOWN));
  if (!found[0]) return;
  arx_fail(
      &unwrapped, ARX_ERROR_USAGE,
      "sums through this NCCL's %s would not follow arx's sum rule, since arx does not know those functions; "
      "use a newer arx or an older NCCL",
      found);
  if (!arx_strict()) arx_emit(ARX_EVENT(FAILED, .error = &unwrapped));
}

arx_status arx_check_release(arx_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!arx_real()) return ARX_OK; /* the call that creates the communicator reports a missing NCCL */
  pthread_once(&once, inspect_release);
  if (!unwrapped.status || !arx_strict()) return ARX_OK;
  return arx_fail(error, unwrapped.status, "--strict is in force, and %s", unwrapped.text);
}
