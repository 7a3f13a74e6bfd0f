#include "topology/verbs.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

enum { CONTEXTS = 128 };

typedef struct held_context {
  struct ibv_context *context; /* NULL if the entry is free */
  unsigned holds;
  bool is_current; /* its device is still there */
} held_context;

static arx_verbs table;
static bool loaded;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static held_context contexts[CONTEXTS];

static bool find(void *library, const char *name, void *function) {
  void *address = dlsym(library, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

static void load(void) {
  void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return;
#define FIND(name) find(library, "ibv_" #name, (void *)&table.name)
  loaded = FIND(get_device_list) && FIND(free_device_list) && FIND(open_device) && FIND(close_device) &&
           FIND(query_device) && FIND(query_port) && FIND(query_gid) && FIND(alloc_pd) && FIND(dealloc_pd) &&
           FIND(reg_mr) && FIND(dereg_mr) && FIND(create_cq) && FIND(destroy_cq) && FIND(create_qp) &&
           FIND(modify_qp) && FIND(destroy_qp) && FIND(wc_status_str);
  find(library, "_ibv_query_gid_ex", (void *)&table.query_gid_ex);
}

const arx_verbs *arx_verbs_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return loaded ? &table : NULL;
}

/* ---- Contexts. Each function up to arx_verbs_devices is called with the lock held. ---- */

static held_context *current_context(const char *name) {
  for (held_context *held = contexts; held < contexts + CONTEXTS; held++)
    if (held->is_current && !strcmp(held->context->device->name, name)) return held;
  return NULL;
}

static void close_if_unused(held_context *held) {
  if (held->holds || held->is_current) return;
  table.close_device(held->context);
  held->context = NULL;
}

/* A removed device's context is of no more use, and some drivers cannot finish the removal while it is open.
 */
static void retire(held_context *held) {
  held->is_current = false;
  close_if_unused(held);
}

static held_context *open_context(struct ibv_device *device) {
  held_context *held = contexts;
  while (held < contexts + CONTEXTS && held->context) held++;
  errno = EMFILE;
  if (held == contexts + CONTEXTS || !(held->context = table.open_device(device))) return NULL;
  held->is_current = true;
  return held;
}

struct ibv_device **arx_verbs_devices(int *count) {
  *count = 0;
  if (!arx_verbs_load()) return NULL;
  pthread_mutex_lock(&lock);
  struct ibv_device **devices = table.get_device_list(count);
  for (held_context *held = contexts; devices && held < contexts + CONTEXTS; held++) {
    bool listed = false;
    for (int i = 0; held->is_current && i < *count; i++)
      listed |= !strcmp(devices[i]->name, held->context->device->name);
    if (held->is_current && !listed) retire(held);
  }
  pthread_mutex_unlock(&lock);
  return devices;
}

struct ibv_context *arx_verbs_hold(const char *name) {
  pthread_mutex_lock(&lock);
  held_context *held = current_context(name);
  struct ibv_context *context = held ? held->context : NULL;
  if (held) held->holds++;
  pthread_mutex_unlock(&lock);
  return context;
}

struct ibv_context *arx_verbs_open(struct ibv_device *device) {
  /* A device that was removed and came back between two scans no longer answers on its old context. */
  struct ibv_context *context = arx_verbs_hold(device->name);
  if (context && !table.query_port(context, 1, &(struct ibv_port_attr){0})) return context;
  pthread_mutex_lock(&lock);
  held_context *held = current_context(device->name);
  if (held && held->context == context) retire(held);
  if (!held || !held->is_current) held = open_context(device);
  struct ibv_context *fresh = held ? held->context : NULL;
  if (held) held->holds++;
  pthread_mutex_unlock(&lock);
  arx_verbs_release(context);
  return fresh;
}

void arx_verbs_release(struct ibv_context *context) {
  const int number = errno;
  pthread_mutex_lock(&lock);
  for (held_context *held = contexts; context && held < contexts + CONTEXTS; held++) {
    if (held->context != context) continue;
    held->holds--;
    close_if_unused(held);
  }
  pthread_mutex_unlock(&lock);
  errno = number;
}
