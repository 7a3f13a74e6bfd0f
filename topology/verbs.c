#include "topology/verbs.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"

enum { CONTEXTS = 128 };

typedef struct held_context {
  struct ibv_context *context; /* NULL if the entry is free */
  unsigned holds;
  bool is_current; /* its device is still there */
  char name[IBV_SYSFS_NAME_MAX];
} held_context;

static arx_verbs table;
static bool loaded;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, scan_lock = PTHREAD_MUTEX_INITIALIZER;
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

/* ---- Contexts. `lock` guards their table, and is never held while the devices are listed or opened, since
 * the progress thread takes it. `scan_lock` keeps an older list from being applied after a newer one. ---- */

static void close_if_unused(held_context *held) {
  if (held->holds || held->is_current) return;
  table.close_device(held->context);
  held->context = NULL;
}

/* libibverbs lists a device as the same object until it is removed. A removed device's context is of no more
 * use, and some drivers cannot finish the removal while it is open. */
struct ibv_device **arx_verbs_devices(int *count) {
  *count = 0;
  if (!arx_verbs_load()) return NULL;
  pthread_mutex_lock(&scan_lock);
  struct ibv_device **devices = table.get_device_list(count);
  pthread_mutex_lock(&lock);
  for (held_context *held = contexts; devices && held < contexts + CONTEXTS; held++) {
    if (!held->is_current) continue;
    held->is_current = false;
    for (int i = 0; i < *count; i++) held->is_current |= devices[i] == held->context->device;
    close_if_unused(held);
  }
  pthread_mutex_unlock(&lock);
  pthread_mutex_unlock(&scan_lock);
  return devices;
}

void arx_verbs_name(const struct ibv_device *device, char name[IBV_SYSFS_NAME_MAX]) {
  char path[IBV_SYSFS_PATH_MAX + sizeof "/ibdev"];
  snprintf(path, sizeof path, "%s/ibdev", device->dev_path);
  if (!arx_read_line(path, name, IBV_SYSFS_NAME_MAX)) memcpy(name, device->name, IBV_SYSFS_NAME_MAX);
}

/* Holds the context of `device` and gives it the name or, without a `device`, holds the context of that name.
 */
static struct ibv_context *hold(const struct ibv_device *device, const char *name) {
  struct ibv_context *context = NULL;
  pthread_mutex_lock(&lock);
  for (held_context *held = contexts; !context && held < contexts + CONTEXTS; held++) {
    if (!held->is_current || (device ? held->context->device != device : strcmp(held->name, name) != 0))
      continue;
    if (device) snprintf(held->name, sizeof held->name, "%s", name);
    held->holds++;
    context = held->context;
  }
  pthread_mutex_unlock(&lock);
  return context;
}

struct ibv_context *arx_verbs_hold(const char *name) {
  return hold(NULL, name);
}

/* Enters a new context in the table. With no room, it closes the context and returns false. */
static bool enter(struct ibv_context *context) {
  pthread_mutex_lock(&lock);
  held_context *held = contexts;
  while (held < contexts + CONTEXTS && held->context) held++;
  const bool has_room = held < contexts + CONTEXTS;
  if (has_room) *held = (held_context){context, .is_current = true};
  pthread_mutex_unlock(&lock);
  if (has_room) return true;
  table.close_device(context);
  errno = EMFILE;
  return false;
}

struct ibv_context *arx_verbs_open(struct ibv_device *device, const char *name) {
  pthread_mutex_lock(&scan_lock);
  struct ibv_context *context = hold(device, name);
  if (!context && (context = table.open_device(device))) context = enter(context) ? hold(device, name) : NULL;
  pthread_mutex_unlock(&scan_lock);
  return context;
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
