#include "bench/results.h"

#include <errno.h>
#include <sys/mman.h>

struct result_set *results;

void results_create(void) {
  results =
      mmap(NULL, sizeof *results, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (results == MAP_FAILED) die("cannot map memory for the results: %s", strerror(errno));
}

const result *results_add(const result *row) {
  if (results->row_count == MAX_RESULTS) die("more than %d results; split the sweep", MAX_RESULTS);
  results->rows[results->row_count] = *row;
  return &results->rows[results->row_count++]; /* counted last, in case the worker is killed mid-copy */
}

#define COMPARE(x, y) \
  if ((x) != (y)) return (x) < (y) ? -1 : 1

/* Compares the fields before `backend`, which together name a series (results.h). */
static int compare_series(const result *a, const result *b) {
  return memcmp(a, b, offsetof(result, backend)); /* any consistent order will do */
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

/* The rows in two orders, so that no query reads every row. Each list ends with NULL. Among rows of one size
 * and back end, by_size has those with no wrong values first, and then the fastest. */
static const result *by_series[MAX_RESULTS + 1], *by_size[MAX_RESULTS + 1];

/* The first entry of `order` that is not below `key`. Sorts both lists again if rows have been added. */
static const result *const *search(const result **order, const result *key,
                                   int (*compare)(const result *, const result *)) {
  static size_t count;
  if (count < (size_t)results->row_count) {
    for (; count < (size_t)results->row_count; count++)
      by_series[count] = by_size[count] = &results->rows[count];
    qsort(by_series, count, sizeof *by_series, by_series_then_position);
    qsort(by_size, count, sizeof *by_size, by_size_then_time);
  }
  size_t low = 0, high = count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (compare(order[middle], key) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return order + low;
}

bool same_series(const result *a, const result *b) { return a && !compare_series(a, b); }

const result *const *series_rows(const result *like) { return search(by_series, like, compare_series); }

const result *fastest_where(const result *like, int backend, uint64_t bytes,
                            bool (*accepts)(const result *row, const result *like)) {
  result key = *like;
  key.bytes = bytes, key.backend = backend;
  for (const result *const *at = search(by_size, &key, compare_sizes); *at && !compare_sizes(*at, &key); at++)
    if (!accepts || accepts(*at, like)) return *at;
  return NULL;
}

const result *fastest(const result *like, int backend, uint64_t bytes) {
  const result *best = fastest_where(like, backend, bytes, NULL);
  return best && best->wrong <= 0 ? best : NULL;
}

uint64_t next_size(const result *like, uint64_t bytes) {
  result key = *like;
  key.bytes = bytes, key.backend = INT_MAX;
  const result *next = *search(by_size, &key, compare_sizes);
  return same_series(next, like) ? next->bytes : 0;
}

list series_backends(const result *like) {
  list backends = {0};
  EACH_IN_SERIES(row, like) list_add(&backends, (uint64_t)row->backend);
  return backends;
}

arx_choice used_choice(const result *row) {
  return (arx_choice){row->used_algorithm, row->used_protocol, row->requested.channels};
}

int layout_rank(const layout *links, uint64_t node) {
  for (int rank = 0; rank < links->world; rank++)
    if (links->nodes[rank] == node) return rank;
  return -1;
}
