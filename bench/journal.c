#include "bench/journal.h"

#include <errno.h>
#include <sys/mman.h>

#include "bench/fatal.h"

journal *journal_create(void) {
  journal *found =
      mmap(NULL, sizeof *found, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (found == MAP_FAILED) die("cannot map memory for the results: %s", strerror(errno));
  return found;
}

void journal_add(journal *found, const result *row) {
  if (found->result_count == MOST_RESULTS) die("more than %d results; split the sweep", MOST_RESULTS);
  found->results[found->result_count] = *row;
  found->result_count++;
}

bool same_series(const result *a, const result *b) {
  return a->world == b->world && a->op == b->op && a->distance == b->distance && a->dtype == b->dtype &&
         a->graph == b->graph && a->in_place == b->in_place && a->data == b->data;
}

bool starts_series(const journal *found, const result *row) {
  for (const result *earlier = row; earlier > found->results;)
    if (same_series(--earlier, row)) return false;
  return true;
}

const result *fastest(const journal *found, const result *like, int backend, uint64_t bytes) {
  const result *best = NULL;
  EACH_RESULT(row, found) {
    if (row->backend == backend && row->bytes == bytes && row->wrong <= 0 && same_series(row, like) &&
        (!best || row->median_us < best->median_us))
      best = row;
  }
  return best;
}

uint64_t next_size(const journal *found, const result *like, uint64_t bytes) {
  uint64_t next = 0;
  EACH_RESULT(row, found) {
    if (row->bytes > bytes && (!next || row->bytes < next) && same_series(row, like)) next = row->bytes;
  }
  return next;
}

int series_backends(const journal *found, const result *like, int backends[BACKEND_COUNT]) {
  bool seen[BACKEND_COUNT] = {false};
  int count = 0;
  EACH_RESULT(row, found) {
    if (seen[row->backend] || !same_series(row, like)) continue;
    seen[row->backend] = true;
    backends[count++] = row->backend;
  }
  return count;
}

const char *series_title(const result *like, char text[TITLE_BYTES]) {
  snprintf(text, TITLE_BYTES, "%s", op_names[like->op]);
  if (like->distance) arx_append(text, TITLE_BYTES, " at distance %d", like->distance);
  arx_append(text, TITLE_BYTES, ", %d ranks, %s, %s data", like->world, launch_names[like->graph],
             data_names[like->data]);
  return text;
}

arx_choice used_choice(const result *row) {
  return (arx_choice){row->used_algorithm, row->used_protocol, row->asked.channels};
}

int layout_rank(const layout *links, int world, uint64_t node) {
  for (int rank = 0; rank < world; rank++)
    if (links->nodes[rank] == node) return rank;
  return -1;
}

int layout_most_hops(const layout *links, int world) {
  int most = 0;
  for (int from = 0; from < world; from++)
    for (int to = 0; to < world; to++)
      if (links->hops[from][to] > most) most = links->hops[from][to];
  return most;
}
