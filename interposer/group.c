#include "interposer/group.h"

#include <stdlib.h>

#include "interposer/real.h"
#include "interposer/report.h"
#include "interposer/setup.h"

/* An entry is a call for arx's kernels or for NCCL, or a shadow (shadow.h) to release when the group ends. */
typedef enum entry_kind {
  BY_ARX,
  MERGED, /* a call for arx's kernels that was merged into an earlier reduce */
  BY_NCCL,
  RELEASED /* not a call: the entry keeps a discarded shadow alive until the group ends */
} entry_kind;

typedef struct entry {
  entry_kind kind;
  size_t position;
  arx_shadow *shadow; /* the entry holds a reference to it */
  arx_call call;
  arx_stream_info stream_info;
} entry;

typedef struct group {
  int depth;
  nccl_result result;
  entry *entries;
  size_t count, capacity;
  arx_shadow *creations;
} group;

static _Thread_local group current;

bool arx_in_group(void) { return current.depth > 0; }

static void note(group *self, nccl_result result) {
  if (arx_nccl_failed(result) && !self->result) self->result = result;
}

nccl_result arx_group_note(nccl_result result) {
  if (result && current.depth) note(&current, result);
  return result;
}

static bool append(entry_kind kind, arx_shadow *shadow, const arx_call *call) {
  if (current.count == current.capacity) {
    size_t capacity = current.capacity ? 2 * current.capacity : 8;
    entry *entries = realloc(current.entries, capacity * sizeof *entries);
    if (!entries) return false;
    current.entries = entries;
    current.capacity = capacity;
  }
  current.entries[current.count] = (entry){kind, current.count, arx_shadow_retain(shadow), *call};
  current.entries[current.count++].call.config = NULL;
  return true;
}

static bool has_nccl_call_on(const arx_shadow *shadow, arx_stream stream) {
  for (size_t i = current.count; i--;) {
    const entry *item = &current.entries[i];
    if (item->kind == BY_NCCL && item->shadow == shadow && item->call.stream == stream) return true;
  }
  return false;
}

static bool has_launch_completion_event(const arx_shadow *shadow) {
  for (size_t i = 0; i < current.count; i++)
    if (current.entries[i].shadow == shadow && current.entries[i].call.options.launched) return true;
  return false;
}

nccl_result arx_group_add(const arx_call *call, arx_shadow *shadow, bool by_arx) {
  if (!by_arx && has_nccl_call_on(shadow, call->stream)) return NCCL_SUCCESS;
  if (call->options.launched && has_launch_completion_event(shadow))
    return arx_report(NCCL_INVALID_USAGE, "a group may have one launchCompletionEvent for each communicator");
  if (!append(by_arx ? BY_ARX : BY_NCCL, shadow, call))
    return arx_report(NCCL_SYSTEM_ERROR, "out of memory for a group of %zu calls", current.count);
  shadow->spans_streams = shadow->in_group && (shadow->spans_streams || shadow->group_stream != call->stream);
  shadow->group_stream = call->stream;
  shadow->in_group = true;
  return NCCL_SUCCESS;
}

nccl_result arx_group_set_up(arx_shadow *batch, nccl_result result) {
  if (!current.depth || arx_nccl_failed(result)) return arx_group_note(arx_set_up(batch, result));
  arx_shadow **end = &current.creations;
  while (*end) end = &(*end)->next_to_set_up;
  *end = batch;
  return result;
}

void arx_group_discard(arx_shadow *shadow) {
  arx_shadow_unlist(shadow);
  if (current.depth) append(RELEASED, shadow, &(arx_call){0});
  arx_shadow_release(shadow);
}

/* Sorts entries into launch order. Ranks may list a group's communicators in different orders, but must all
 * launch them in the same order. */
static int by_launch_order(const void *left, const void *right) {
  const entry *a = left, *b = right;
  if ((a->kind == RELEASED) != (b->kind == RELEASED)) return a->kind == RELEASED ? 1 : -1;
  if (a->kind != RELEASED && a->shadow->launch_order != b->shadow->launch_order)
    return a->shadow->launch_order < b->shadow->launch_order ? -1 : 1;
  return a->position < b->position ? -1 : 1;
}

/* Joins the streams that a communicator uses in a group, `before` or after the launches. As in NCCL, the
 * calls wait for all of those streams, and all of those streams wait for the calls. */
static void join_streams(group *self, bool before) {
  for (entry *item = self->entries; item < self->entries + self->count && !self->result; item++) {
    if (item->kind == RELEASED || !item->shadow->spans_streams || arx_shadow_is_closed(item->shadow))
      continue;
    note(self, arx_begin_ordered_call(item->shadow, item->call.stream, &item->stream_info));
    if (before && !self->result)
      note(self, arx_end_ordered_call(item->shadow, &item->stream_info, NCCL_SUCCESS));
  }
}

/* Launches `first` together with the later reduces of its communicator, type and operator, at the cost of one
 * call. Frameworks issue an uneven reduce-scatter like this, as one reduce for each root. The reduces'
 * streams do not matter, since join_streams has joined them. */
static nccl_result launch_reduces(group *self, entry *first) {
  entry *end = self->entries + self->count;
  arx_reduction *list = malloc((size_t)(end - first) * sizeof *list);
  if (!list) return arx_report(NCCL_SYSTEM_ERROR, "out of memory for a group of %zu calls", self->count);
  arx_call all = first->call;
  size_t count = 0;
  for (entry *item = first; item < end; item++) {
    const arx_call *call = &item->call;
    if (item->kind != BY_ARX || item->shadow != first->shadow || call->function != ARX_CALL_REDUCE ||
        call->type != all.type || call->op != all.op)
      continue;
    item->kind = MERGED;
    list[count++] = (arx_reduction){call->in, call->out, call->count, call->peer};
    if (call->options.launched) all.options.launched = call->options.launched;
    all.options.max_blocks = arx_fewer_blocks(all.options.max_blocks, call->options.max_blocks);
  }
  nccl_result result = arx_call_kernels(&all, list, count, first->shadow);
  free(list);
  return result;
}

/* Tells each shadow's watcher (watcher.c) how many references are held only to launch arx's kernels. The
 * watcher may poll NCCL in spite of those references. */
static void count_launching(const group *self, int change) {
  for (const entry *item = self->entries; item < self->entries + self->count; item++)
    if (item->kind == BY_ARX || item->kind == MERGED) atomic_fetch_add(&item->shadow->launching, change);
}

/* Launches the group's calls for arx's kernels, and then makes the streams of its NCCL calls wait for them.
 * arx's calls go first on every rank, just as NCCL puts collectives before sends and receives. So they are on
 * the GPU before NCCL blocks this thread to make connections. */
static void launch_arx_calls(group *self) {
  qsort(self->entries, self->count, sizeof *self->entries, by_launch_order);
  count_launching(self, 1);
  join_streams(self, true);
  for (entry *item = self->entries; item < self->entries + self->count; item++) {
    if (item->kind != BY_ARX || self->result) continue;
    note(self, item->call.function == ARX_CALL_REDUCE ? launch_reduces(self, item)
                                                      : arx_call_kernels(&item->call, NULL, 0, item->shadow));
  }
  count_launching(self, -1);
  for (entry *item = self->entries; item < self->entries + self->count && !self->result; item++)
    if (item->kind == BY_NCCL)
      note(self, arx_begin_ordered_call(item->shadow, item->call.stream, &item->stream_info));
}

/* After NCCL's ncclGroupEnd: makes each communicator's next call wait for the calls that went to NCCL. */
static void record_nccl_calls(group *self, nccl_result result) {
  for (entry *item = self->entries; item < self->entries + self->count && !self->result; item++)
    if (item->kind == BY_NCCL && !arx_shadow_is_closed(item->shadow))
      note(self, arx_end_ordered_call(item->shadow, &item->stream_info, result));
  join_streams(self, false);
}

/* Frees an ended group, and sets up its new communicators. `result` is what NCCL's ncclGroupEnd returned. */
static nccl_result finish_group(group *self, nccl_result result) {
  for (entry *item = self->entries; item < self->entries + self->count; item++) {
    if (item->kind != RELEASED) item->shadow->in_group = false;
    arx_shadow_release(item->shadow);
  }
  free(self->entries);
  result = arx_set_up(self->creations, result);
  return self->result ? self->result : result;
}

/* Leaves one level of nesting. At the outermost, moves the thread's group into `ended` and returns true. */
static bool leave(group *ended) {
  if (arx_real_depth || !current.depth || --current.depth) return false;
  *ended = current;
  current = (group){0};
  return true;
}

nccl_result ncclGroupStart(void) {
  nccl_result result = ARX_REAL(ncclGroupStart, ());
  if (!result && !arx_real_depth) current.depth++;
  return result;
}

nccl_result ncclGroupEnd(void) {
  group ended;
  if (!leave(&ended)) return ARX_REAL(ncclGroupEnd, ());
  if (ended.count) launch_arx_calls(&ended);
  nccl_result result = ARX_REAL(ncclGroupEnd, ());
  note(&ended, result);
  if (ended.count) record_nccl_calls(&ended, result);
  return finish_group(&ended, result);
}

/* Nothing is launched, so NCCL can be given arx's calls too, and its estimate covers the whole group. */
nccl_result ncclGroupSimulateEnd(void *estimate) {
  group ended;
  if (!leave(&ended)) return ARX_REAL(ncclGroupSimulateEnd, (estimate));
  for (size_t i = 0; i < ended.count; i++)
    if (ended.entries[i].kind == BY_ARX) note(&ended, arx_call_nccl(&ended.entries[i].call));
  return finish_group(&ended, ARX_REAL(ncclGroupSimulateEnd, (estimate)));
}
