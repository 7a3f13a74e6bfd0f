#include "bench/results.h"

#include <errno.h>
#include <sys/mman.h>

#include "bench/fatal.h"

result_set *results_create(void) {
  result_set *results =
      mmap(NULL, sizeof *results, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (results == MAP_FAILED) die("cannot map memory for the results: %s", strerror(errno));
  return results;
}

void results_add(result_set *results, const result *row) {
  if (results->row_count == MAX_RESULTS) die("more than %d results; split the sweep", MAX_RESULTS);
  results->rows[results->row_count] = *row;
  results->row_count++;
}

#define COMPARE(x, y) \
  if ((x) != (y)) return (x) < (y) ? -1 : 1

static int compare_series(const result *a, const result *b) {
  return memcmp(a, b, offsetof(result, backend)); /* any order will do */
}

static int compare_sizes(const result *a, const result *b) {
  COMPARE(compare_series(a, b), 0);
  COMPARE(a->bytes, b->bytes);
  return a->backend - b->backend;
}

static int by_series_then_position(const void *left, const void *right) {
  const result *a = *(const result *const *)left, *b = *(const result *const *)right;
  COMPARE(compare_series(a, b), 0);
  return (a > b) - (a < b);
}

static int by_size_then_time(const void *left, const void *right) {
  const result *a = *(const result *const *)left, *b = *(const result *const *)right;
  COMPARE(compare_sizes(a, b), 0);
  COMPARE(a->wrong > 0, b->wrong > 0);
  COMPARE(a->median_us, b->median_us);
  return (a > b) - (a < b);
}

/* The process's one result set in two orders, so that no query reads every row. Each list ends with NULL. */
static const result *by_series[MAX_RESULTS + 1], *by_size[MAX_RESULTS + 1];

/* The first entry of `order` that is not below `key`. */
static const result *const *search(const result_set *results, const result **order, const result *key,
                                   int (*compare)(const result *, const result *)) {
  static size_t count;
  if (count < (size_t)results->row_count) {
    for (; count < (size_t)results->row_count; count++)
      by_series[count] = by_size[count] = &results->rows[count];
    qsort(by_series, count, sizeof *by_series, by_series_then_position);
    qsort(by_size, count, sizeof *by_size, by_size_then_time);
  }
  size_t low = 0;
  for (size_t high = count, middle; middle = (low + high) / 2, low < high;)
    compare(order[middle], key) < 0 ? (low = middle + 1) : (high = middle);
  return order + low;
}

bool same_series(const result *a, const result *b) { return a && !compare_series(a, b); }

const result *const *series_rows(const result_set *results, const result *like) {
  return search(results, by_series, like, compare_series);
}

bool starts_series(const result_set *results, const result *row) { return *series_rows(results, row) == row; }

const result *fastest_where(const result_set *results, const result *like, int backend, uint64_t bytes,
                            bool (*accepts)(const result *row, const result *like)) {
  result key = *like;
  key.bytes = bytes, key.backend = backend;
  for (const result *const *at = search(results, by_size, &key, compare_sizes);
       *at && !compare_sizes(*at, &key); at++)
    if (!accepts || accepts(*at, like)) return *at;
  return NULL;
}

const result *fastest(const result_set *results, const result *like, int backend, uint64_t bytes) {
  const result *best = fastest_where(results, like, backend, bytes, NULL);
  return best && best->wrong <= 0 ? best : NULL;
}

uint64_t next_size(const result_set *results, const result *like, uint64_t bytes) {
  result key = *like;
  key.bytes = bytes, key.backend = INT_MAX;
  const result *next = *search(results, by_size, &key, compare_sizes);
  return same_series(next, like) ? next->bytes : 0;
}

int series_backends(const result_set *results, const result *like, int backends[BACKEND_COUNT]) {
  bool seen[BACKEND_COUNT] = {false};
  int count = 0;
  EACH_IN_SERIES(row, results, like) {
    if (!seen[row->backend]) backends[count++] = row->backend;
    seen[row->backend] = true;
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
  return (arx_choice){row->used_algorithm, row->used_protocol, row->requested.channels};
}

int layout_rank(const layout *links, int world, uint64_t node) {
  for (int rank = 0; rank < world; rank++)
    if (links->nodes[rank] == node) return rank;
  return -1;
}

int layout_max_hops(const layout *links, int world) {
  int most = 0;
  for (int from = 0; from < world; from++)
    for (int to = 0; to < world; to++)
      if (links->hops[from][to] > most) most = links->hops[from][to];
  return most;
}
