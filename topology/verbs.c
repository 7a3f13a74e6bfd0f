#include "topology/verbs.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

enum { CONTEXTS = 128 };

static arx_verbs table;
static bool loaded;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_context *contexts[CONTEXTS];
static size_t context_count;

static bool find(void *library, const char *name, void *function) {
  void *address = dlsym(library, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

static void load(void) {
  void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return;
#define FIND(name) find(library, "ibv_" #name, (void *)&table.name)
  loaded = FIND(get_device_list) && FIND(free_device_list) && FIND(open_device) && FIND(query_device) &&
           FIND(query_port) && FIND(query_gid) && FIND(alloc_pd) && FIND(dealloc_pd) && FIND(reg_mr) &&
           FIND(dereg_mr) && FIND(create_cq) && FIND(destroy_cq) && FIND(create_qp) && FIND(modify_qp) &&
           FIND(destroy_qp) && FIND(wc_status_str);
  find(library, "_ibv_query_gid_ex", (void *)&table.query_gid_ex);
}

const arx_verbs *arx_verbs_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return loaded ? &table : NULL;
}

struct ibv_context *arx_verbs_context(const char *name) {
  struct ibv_context *newest = NULL;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < context_count; i++)
    if (!strcmp(contexts[i]->device->name, name)) newest = contexts[i];
  pthread_mutex_unlock(&lock);
  return newest;
}

struct ibv_context *arx_verbs_open(struct ibv_device *device) {
  /* A device that was removed and came back no longer answers on its old context. The old context stays open,
   * since lanes may still hold resources on it. */
  struct ibv_context *context = arx_verbs_context(device->name);
  struct ibv_port_attr port = {0};
  if (context && !table.query_port(context, 1, &port)) return context;
  pthread_mutex_lock(&lock);
  errno = EMFILE;
  context = context_count < CONTEXTS ? table.open_device(device) : NULL;
  if (context) contexts[context_count++] = context;
  pthread_mutex_unlock(&lock);
  return context;
}
