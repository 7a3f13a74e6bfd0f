#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "topology/pinning.h"
#include "transport/link/internal.h"

enum { PAGE = 64 << 10 /* the largest page size that kernels use */ };

static arx_memory_list *bucket(arx_links *links, const void *start, size_t bytes, uint64_t writer) {
  const uint64_t key[] = {(uintptr_t)start, bytes, writer};
  return &links->memories[arx_hash(key, sizeof key) % ARX_MEMORY_BUCKETS];
}

static arx_memory *add(arx_links *links, void *start, size_t bytes, uint64_t writer) {
  arx_memory *memory = malloc(sizeof *memory);
  if (!memory) return NULL;
  *memory = (arx_memory){.links = links, .start = start, .bytes = bytes, .writer = writer, .users = 1};
  arx_memory_list *list = bucket(links, start, bytes, writer);
  LIST_INSERT_HEAD(list, memory, in_bucket);
  return memory;
}

arx_memory *arx_memory_share(arx_links *links, void *start, size_t bytes, uint64_t writer) {
  arx_memory *memory = LIST_FIRST(bucket(links, start, bytes, writer));
  for (; memory; memory = LIST_NEXT(memory, in_bucket)) {
    if (memory->own || memory->start != start || memory->bytes != bytes || memory->writer != writer) continue;
    memory->users++;
    return memory;
  }
  return add(links, start, bytes, writer);
}

void arx_memory_set_exposed(arx_memory *memory, bool exposed) {
  if (exposed && !memory->exposed) LIST_INSERT_HEAD(&memory->links->exposed, memory, in_exposed);
  if (!exposed && memory->exposed) LIST_REMOVE(memory, in_exposed);
  memory->exposed = exposed;
}

arx_memory *arx_memory_allocate(arx_links *links, size_t bytes) {
  bytes = (bytes + PAGE - 1) / PAGE * PAGE;
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  madvise(start, bytes, MADV_DONTFORK);
  arx_memory *memory = add(links, start, bytes, 0);
  if (memory)
    memory->own = true;
  else
    munmap(start, bytes);
  return memory;
}

static void detach(arx_memory *memory, size_t index) {
  if (memory->on_lane[index]) memory->links->context->host.verbs()->dereg_mr(memory->on_lane[index]);
  memory->on_lane[index] = NULL;
}

void arx_memory_release(arx_memory *memory) {
  if (!memory || --memory->users) return;
  for (size_t i = 0; i < ARX_MAX_LANES; i++) detach(memory, i);
  arx_memory_set_exposed(memory, false);
  LIST_REMOVE(memory, in_bucket);
  if (memory->counted) memory->links->context->counters.pinned_bytes -= memory->bytes;
  if (memory->own) munmap(memory->start, memory->bytes);
  free(memory);
}

arx_status arx_memory_attach(arx_memory *memory, const arx_lane *lane, arx_error *error) {
  if (!lane->pd || arx_memory_on(memory, lane) || !memory->bytes) return ARX_OK;
  size_t *pinned = &memory->links->context->counters.pinned_bytes;
  bool to_count = memory->own && !memory->counted;
  if (to_count && *pinned + memory->bytes > ARX_PINNED_LIMIT)
    return arx_fail(error, ARX_ERROR_SYSTEM,
                    "the fabric's %d MiB of pinned memory is used up; run fewer processes on a box",
                    ARX_PINNED_LIMIT >> 20);
  /* Relaxed ordering stays off. Local write access makes the kernel pin the very pages that the caller
   * will write, and not a shared zero page. */
  const arx_verbs *verbs = memory->links->context->host.verbs();
  int access = IBV_ACCESS_LOCAL_WRITE | (memory->writer ? IBV_ACCESS_REMOTE_WRITE : 0);
  struct ibv_mr *mr = verbs->reg_mr(lane->pd, memory->start, memory->bytes, access);
  if (!mr && errno == EFAULT && !memory->writer) /* a send buffer may be read-only */
    mr = verbs->reg_mr(lane->pd, memory->start, memory->bytes, 0);
  if (!mr) memory->links->hit_pin_limit = errno == ENOMEM || errno == EPERM;
  if (!mr) return arx_pinning_failed(errno, memory->bytes, lane->port.device, error);
  memory->on_lane[lane->id % ARX_MAX_LANES] = mr;
  if (to_count) memory->counted = true, *pinned += memory->bytes;
  return ARX_OK;
}

void arx_memory_detach_all(const arx_lane *lane) {
  for (size_t i = 0; i < ARX_MEMORY_BUCKETS; i++) {
    for (arx_memory *memory = LIST_FIRST(&lane->links->memories[i]); memory;
         memory = LIST_NEXT(memory, in_bucket))
      detach(memory, lane->id % ARX_MAX_LANES);
  }
}
