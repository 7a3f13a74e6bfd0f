/* NCCL 2.28 and 2.29 forget the plugin's name when their last communicator is destroyed. For the next
 * communicator they open libnccl-net.so instead, and silently use another transport if that is not arx.
 *
 * dlopen returns an already loaded library if its soname matches. So the plugin loads the alias:
 * arx/libnccl-net.so, an empty library that depends on the plugin. The alias has a folder of its own, so that
 * a program that has not asked for arx never finds it. */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "net_plugin/events.def"
#include "net_plugin/plugin.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;

static void load(void) {
  Dl_info self;
  char path[PATH_MAX];
  if (!dladdr(&once, &self)) return;
  const char *slash = strrchr(self.dli_fname, '/');
  snprintf(path, sizeof path, "%.*sarx/libnccl-net.so", slash ? (int)(slash + 1 - self.dli_fname) : 0,
           self.dli_fname);
  if (!dlopen(path, RTLD_NOW | RTLD_LOCAL)) arx_emit(ARX_EVENT(ALIAS_MISSING, .why = dlerror()));
}

void plugin_load_alias(void) { pthread_once(&once, load); }
