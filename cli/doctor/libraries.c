#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/doctor/doctor.h"

enum { NEWEST_NET_ABI = 12, OLDEST_NET_ABI = 6, FIRST_WITH_PLUGIN_LISTS = 22700, MAX_PLUGINS = 14 };

static void *open_nccl(doctor_facts *facts) {
  Dl_info file;
  void *nccl = arx_open_nccl(RTLD_LAZY);
  int version = 0, (*get_version)(int *) = nccl ? dlsym(nccl, "ncclGetVersion") : NULL;
  if (!get_version || get_version(&version) || !version || !dladdr((void *)get_version, &file)) {
    facts->nccl = arx_json_text(nccl ? "the library is not NCCL" : dlerror());
    return NULL;
  }
  facts->peers[THIS_BOX].info.nccl_version = version;
  facts->nccl = json_pack("{ss so}", "version", arx_nccl_version_show(version).text, "path",
                          arx_json_text(file.dli_fname));
  return nccl;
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

/* Looks for a library in ldconfig's cache. Every format of the cache ends with the paths, as C strings. */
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

/* Opens the file that the library `caller` would get from dlopen(name). A plain dlopen from this program
 * would also search arx's own folder. Leaves `path` empty if no file is found. */
static void *open_as(void *caller, const char *name, char path[PATH_MAX], arx_line *why_not) {
  snprintf(path, PATH_MAX, "%s", name);
  if (strchr(name, '/') ? access(name, R_OK)
                        : !search_folders(caller, name, path) && !search_cache(name, path)) {
    path[0] = '\0';
    *why_not = arx_format("the loader does not find %s", name);
    return NULL;
  }
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) *why_not = arx_format("%s", dlerror());
  return library;
}

static bool is_file_name(const char *asked) {
  const char *dot = strrchr(asked, '.');
  return strchr(asked, '/') || (!strncmp(asked, "lib", 3) && dot && !strcmp(dot, ".so"));
}

/* Loads a plugin as NCCL would, and describes it. If a plain NAME fails to load for any reason, NCCL tries
 * libnccl-net-NAME.so. For "arx", the first try can find the folder lib/arx, which is no library. */
static json_t *load_plugin(void *caller, const char *asked) {
  char path[PATH_MAX];
  arx_line why_not;
  void *library = open_as(caller, asked, path, &why_not);
  if (!library && !is_file_name(asked))
    library = open_as(caller, arx_format("libnccl-net-%s.so", asked).text, path, &why_not);
  const char *const *table = NULL; /* every version of ncclNet_t begins with the plugin's name */
  for (int version = NEWEST_NET_ABI; library && !table && version >= OLDEST_NET_ABI; version--)
    table = dlsym(library, arx_format("ncclNetPlugin_v%d", version).text);
  if (library && !table) why_not = arx_format("%s is not a net plugin", path);
  const char *name = !table ? NULL : *table && **table ? *table : "unnamed";
  return json_pack("{so so so so}", "asked", arx_json_text(asked), "path", arx_json_text_or_null(path),
                   "name", arx_json_text(name), "why_not", arx_json_text(name ? NULL : why_not.text));
}

void doctor_find_libraries(doctor_facts *facts) {
  arx_error reported_as_missing_plugin;
  if (arx_beside_program(ARX_BIN_TO_LIB, facts->library_folder, &reported_as_missing_plugin))
    facts->library_folder[0] = '\0';
  void *caller = open_nccl(facts);
  const char *separator =
      !caller || facts->peers[THIS_BOX].info.nccl_version >= FIRST_WITH_PLUGIN_LISTS ? "," : "";
  if (!caller) caller = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD); /* libc has no search path of its own */

  const char *value = getenv("NCCL_NET_PLUGIN");
  arx_line list = arx_format("%s", !value ? "libnccl-net.so" : strcasecmp(value, "none") ? value : "");
  facts->plugins = json_array();
  for (char *rest, *asked = strtok_r(list.text, separator, &rest);
       asked && json_array_size(facts->plugins) < MAX_PLUGINS; asked = strtok_r(NULL, separator, &rest))
    json_array_append_new(facts->plugins, load_plugin(caller, asked));
  facts->own_plugin = load_plugin(caller, arx_format("%s/libnccl-net-arx.so", facts->library_folder).text);
}
