#include "cli/doctor/libraries.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/nccl.h"

enum { NEWEST_TABLE = 12, OLDEST_TABLE = 6, FIRST_WITH_PLUGIN_LISTS = 22700 };

static void *find_nccl(doctor_libraries *libraries) {
  Dl_info file;
  void *nccl = arx_open_nccl(RTLD_LAZY);
  int (*version)(int *) = nccl ? dlsym(nccl, "ncclGetVersion") : NULL;
  if (version && !version(&libraries->nccl_version) && dladdr((void *)version, &file)) {
    arx_append(libraries->nccl_path, sizeof libraries->nccl_path, "%s", file.dli_fname);
    return nccl;
  }
  libraries->nccl_version = 0;
  arx_append(libraries->why_no_nccl, sizeof libraries->why_no_nccl, "%s",
             nccl ? "the library is not NCCL" : dlerror());
  return NULL;
}

static bool search_folders(void *caller, const char *name, char path[PATH_MAX]) {
  Dl_serinfo size, *search = NULL;
  if (caller && !dlinfo(caller, RTLD_DI_SERINFOSIZE, &size)) search = malloc(size.dls_size);
  if (!search) return false;
  bool found = false,
       listed = !dlinfo(caller, RTLD_DI_SERINFOSIZE, search) && !dlinfo(caller, RTLD_DI_SERINFO, search);
  const Dl_serpath *folders = search->dls_serpath;
  for (unsigned i = 0; listed && !found && i < search->dls_cnt; i++)
    found = snprintf(path, PATH_MAX, "%s/%s", folders[i].dls_name, name) < PATH_MAX && !access(path, R_OK);
  free(search);
  return found;
}

/* Every format of ldconfig's cache ends with the libraries' paths, as C strings. */
static bool search_cache(const char *name, char path[PATH_MAX]) {
  FILE *cache = fopen("/etc/ld.so.cache", "re");
  if (!cache) return false;
  char *entry = NULL;
  size_t capacity = 0;
  bool found = false;
  while (!found && getdelim(&entry, &capacity, '\0', cache) > 0)
    found = entry[0] == '/' && !strcmp(strrchr(entry, '/') + 1, name) &&
            snprintf(path, PATH_MAX, "%s", entry) < PATH_MAX && !access(path, R_OK);
  free(entry);
  fclose(cache);
  return found;
}

/* Finds what dlopen would if `caller` called it. A plain dlopen from here would also search arx's own folder.
 */
static bool locate(void *caller, const char *name, char path[PATH_MAX]) {
  snprintf(path, PATH_MAX, "%s", name);
  if (strchr(name, '/') ? !access(name, R_OK)
                        : search_folders(caller, name, path) || search_cache(name, path))
    return true;
  path[0] = '\0';
  return false;
}

static void *open_plugin(void *caller, const char *name, doctor_plugin *plugin) {
  if (!locate(caller, name, plugin->path)) {
    arx_append(plugin->why_not, sizeof plugin->why_not, "the loader does not find %s", name);
    return NULL;
  }
  void *library = dlopen(plugin->path, RTLD_NOW | RTLD_LOCAL);
  if (!library) arx_append(plugin->why_not, sizeof plugin->why_not, "%s", dlerror());
  return library;
}

static bool is_file_name(const char *asked) {
  const char *dot = strrchr(asked, '.');
  return strchr(asked, '/') || (!strncmp(asked, "lib", 3) && dot && !strcmp(dot, ".so"));
}

/* NCCL tries libnccl-net-NAME.so after any failure to load NAME, such as that "arx" is a folder in lib/. */
static void load_plugin(void *caller, const char *asked, doctor_plugin *plugin) {
  arx_append(plugin->asked, sizeof plugin->asked, "%s", asked);
  void *library = open_plugin(caller, asked, plugin);
  if (!library && !is_file_name(asked)) {
    char long_name[sizeof plugin->asked + 32] = "";
    arx_append(long_name, sizeof long_name, "libnccl-net-%s.so", plugin->asked);
    plugin->why_not[0] = '\0';
    library = open_plugin(caller, long_name, plugin);
  }
  for (int version = NEWEST_TABLE; library && version >= OLDEST_TABLE; version--) {
    char symbol[32];
    snprintf(symbol, sizeof symbol, "ncclNetPlugin_v%d", version);
    const char *const *table = dlsym(library, symbol); /* every version begins with the name */
    if (!table) continue;
    arx_append(plugin->name, sizeof plugin->name, "%s", *table && **table ? *table : "unnamed");
    return;
  }
  if (library) arx_append(plugin->why_not, sizeof plugin->why_not, "%s is not a net plugin", plugin->path);
}

void doctor_libraries_find(doctor_libraries *libraries) {
  arx_error reported_as_missing_plugin;
  if (arx_beside_program(ARX_BIN_TO_LIB, libraries->folder, &reported_as_missing_plugin))
    libraries->folder[0] = '\0';
  void *caller = find_nccl(libraries);
  if (!caller) caller = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD); /* it has no search path of its own */

  const char *value = getenv("NCCL_NET_PLUGIN");
  if (!value) value = "libnccl-net.so";
  bool takes_lists = !libraries->nccl_version || libraries->nccl_version >= FIRST_WITH_PLUGIN_LISTS;
  const char *separator = takes_lists ? "," : "";
  char list[2 * PATH_MAX] = "", *rest = NULL;
  if (strcasecmp(value, "none") != 0) arx_append(list, sizeof list, "%s", value);
  for (char *asked = strtok_r(list, separator, &rest); asked && libraries->plugin_count < DOCTOR_MAX_PLUGINS;
       asked = strtok_r(NULL, separator, &rest))
    load_plugin(caller, asked, &libraries->plugins[libraries->plugin_count++]);

  char own[PATH_MAX] = "";
  arx_append(own, sizeof own, "%s/libnccl-net-arx.so", libraries->folder);
  load_plugin(caller, own, &libraries->own);
}
