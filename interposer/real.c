#include "interposer/real.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/settings.h"
#include "interposer/events.def"
#include "interposer/libraries.h"
#include "interposer/report.h"
#include "nccl/release.h"

#define SONAME "libnccl.so.2"
#define NCCL_SYMBOL "ncclCommInitRank"

_Thread_local int arx_real_depth;
static _Atomic(arx_real_nccl *) found;

/* Closes the dlopen handle `library`, and returns a handle of the NCCL that the library is or links to, or
 * NULL. An interposer does not count as NCCL. */
static void *nccl_behind(void *library) {
  if (!library) return NULL;
  Dl_info owner;
  void *function = dlsym(library, NCCL_SYMBOL);
  void *nccl = function && dladdr(function, &owner) ? dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (nccl && dlsym(nccl, "arx_interposer_check_caller")) {
    dlclose(nccl);
    nccl = NULL;
  }
  dlclose(library);
  return nccl;
}

typedef struct library_query {
  size_t to_skip;
  char path[PATH_MAX]; /* empty for the program itself */
} library_query;

static int copy_path(struct dl_phdr_info *library, size_t size, void *argument) {
  (void)size;
  library_query *query = argument;
  if (query->to_skip--) return 0;
  snprintf(query->path, sizeof query->path, "%s", library->dlpi_name);
  return 1;
}

/* Finds an NCCL that the process has loaded, under any file name, with or without RTLD_GLOBAL. It asks for
 * one library at a time, because dlopen is not allowed inside dl_iterate_phdr. */
static void *already_loaded(void) {
  void *nccl = nccl_behind(dlopen(SONAME, RTLD_LAZY | RTLD_NOLOAD));
  for (size_t i = 0; !nccl; i++) {
    library_query query = {i};
    if (!dl_iterate_phdr(copy_path, &query)) break;
    if (query.path[0]) nccl = nccl_behind(dlopen(query.path, RTLD_LAZY | RTLD_NOLOAD));
  }
  return nccl;
}

/* Opens the NCCL that pip installed beside arx, if there is one. That is the NCCL that PyTorch will want. */
static void *from_pip(void) {
  static const char *const places[] = {"../nvidia/nccl/lib/" SONAME, "../../nvidia/nccl/lib/" SONAME};
  void *nccl = NULL;
  for (size_t i = 0; !nccl && i < sizeof places / sizeof *places; i++)
    nccl = nccl_behind(arx_open_beside_interposer(places[i]));
  return nccl;
}

static void *search(void) {
  char path[ARX_SETTING_BYTES];
  bool named = arx_setting_text(ARX_SET_NCCL_LIBRARY, path);
  void *nccl = named ? NULL : already_loaded();
  if (!nccl && !named) nccl = from_pip();
  if (nccl) return nccl;
  void *library = dlopen(named ? path : SONAME, RTLD_LAZY);
  char cause[ARX_ERROR_BYTES / 2] = "";
  arx_append(cause, sizeof cause, "%s", library ? "the file is not NCCL" : dlerror());
  nccl = nccl_behind(library);
  if (!nccl)
    arx_report(NCCL_SYSTEM_ERROR,
               "cannot load NCCL from %s (%s); set ARX_NCCL_LIBRARY to the path of " SONAME,
               named ? path : "the library path", cause);
  return nccl;
}

const arx_real_nccl *arx_real_if_found(void) { return atomic_load(&found); }

/* arx_real takes no lock of its own, which could deadlock: its holder would wait in dlopen for the loader's
 * lock, while a library's constructor, which runs under the loader's lock, called NCCL and waited here. */
const arx_real_nccl *arx_real(void) {
  arx_real_nccl *first = atomic_load(&found);
  if (first) return first;
  void *handle = search();
  arx_real_nccl *real = handle ? calloc(1, sizeof *real) : NULL;
  if (!real) return NULL;
  real->handle = handle;
#define RESOLVE(result, name, parameters) real->name = (__typeof__(name) *)dlsym(handle, #name);
  NCCL_WRAPPED(RESOLVE)
  NCCL_CALLED(RESOLVE)
  if (real->ncclGetVersion) real->ncclGetVersion(&real->version);
  if (!atomic_compare_exchange_strong(&found, &first, real)) {
    free(real);
    return first;
  }
  Dl_info file;
  if (dladdr((void *)real->ncclGetVersion, &file))
    arx_emit(
        ARX_EVENT(NCCL_FOUND, .version = arx_nccl_version_show(real->version).text, .path = file.dli_fname));
  return real;
}

nccl_result arx_real_lacks(const char *name) {
  if (!arx_real_if_found()) return NCCL_SYSTEM_ERROR;
  return arx_report(NCCL_INVALID_USAGE, "%s is not in the NCCL that is loaded; it needs a newer release",
                    name);
}
