#include "cluster/bandwidth.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/median.h"

/* All receives share one buffer, so after the leader's handle a message's length is its meaning. */
enum {
  END_OF_BURST = 1,
  BURST_REQUEST = 2,
  GOODBYE = 3,
  PING = 8,
  HANDLE = ARX_HANDLE_BYTES,
  PIECE = 256 << 10,
};
enum { RECEIVES = 24, PIECES_IN_FLIGHT = 16, MOST_PINGS = 501, LEAST_PINGS = 5 };
#define SPIN_FOR (100 * ARX_US) /* longer than a fast lane is ever quiet */
#define NAP (20 * ARX_US)

typedef struct direction {
  arx_flow *flow;
  arx_region *region;
  char *buffer;
  uint64_t posted, completed;
  arx_request *requests[ARX_FLOW_DEPTH];
} direction;

typedef struct tester {
  const cluster_test *test;
  arx_error *error; /* once it is set, every step does nothing */
  direction in, out;
  uint64_t now, polled_at, moved_at;
  uint64_t pieces, pings, ends, requests, goodbyes; /* received */
} tester;

static bool ok(const tester *t) { return t->error->status == ARX_OK; }

static bool succeeded(tester *t, const direction *s, arx_status status) {
  if (status != ARX_OK && status != ARX_AGAIN && ok(t)) *t->error = *arx_flow_error(s->flow);
  return status == ARX_OK;
}

static void post(tester *t, direction *s, size_t bytes) {
  if (!ok(t)) return;
  arx_request **request = &s->requests[s->posted % ARX_FLOW_DEPTH];
  arx_status status = s == &t->out ? arx_send(s->flow, s->buffer, bytes, s->region, request)
                                   : arx_recv(s->flow, s->buffer, bytes, s->region, request);
  if (status == ARX_AGAIN) arx_fail(t->error, ARX_ERROR_REMOTE, "the other end has stopped receiving");
  s->posted += succeeded(t, s, status);
}

static bool reap(tester *t, direction *s, size_t *bytes) {
  if (s->completed == s->posted ||
      !succeeded(t, s, arx_test(s->requests[s->completed % ARX_FLOW_DEPTH], bytes)))
    return false;
  s->completed++;
  t->moved_at = t->now;
  return true;
}

static void progress(tester *t) {
  if (t->now > t->moved_at + SPIN_FOR) arx_sleep(NAP);
  arx_progress();
  t->now = arx_now();
  if (t->now < t->polled_at + ARX_MS || !ok(t)) return;
  t->polled_at = t->now;
  const char *reason = t->test->poll(t->test->context);
  if (reason)
    arx_fail(t->error, ARX_ERROR_ABORTED, "%s", reason);
  else if (t->now > t->test->deadline)
    arx_fail(t->error, ARX_ERROR_REMOTE, "the test traffic did not arrive in time");
}

static void step(tester *t) {
  size_t bytes;
  while (t->in.posted < t->in.completed + RECEIVES && ok(t) && !t->goodbyes) post(t, &t->in, PIECE);
  progress(t);
  while (reap(t, &t->out, &bytes)) continue;
  while (!t->goodbyes && reap(t, &t->in, &bytes)) {
    t->pieces += bytes == PIECE;
    t->pings += bytes == PING;
    t->ends += bytes == END_OF_BURST;
    t->requests += bytes == BURST_REQUEST;
    t->goodbyes += bytes == GOODBYE;
  }
}

static void open_direction(tester *t, direction *s) {
  while (ok(t) && !succeeded(t, s, arx_flow_ready(s->flow))) progress(t);
  if (ok(t)) arx_register(s->flow, s->buffer, PIECE, &s->region, t->error);
}

static void drain(tester *t) {
  while (ok(t) && t->out.completed < t->out.posted) step(t);
}

/* The depth grows from two, so that a slow lane is not left with a long queue. Returns the pieces sent. */
static uint64_t burst(tester *t) {
  uint64_t until = arx_now() + t->test->window, posted = t->out.posted, completed = t->out.completed;
  do {
    uint64_t depth = 2 + (t->out.completed - completed) / 2;
    while (ok(t) && t->out.posted - t->out.completed < (depth < PIECES_IN_FLIGHT ? depth : PIECES_IN_FLIGHT))
      post(t, &t->out, PIECE);
    step(t);
  } while (ok(t) && t->now < until);
  return t->out.posted - posted;
}

static void measure_rate(tester *t, bool outward, bool inward, float *best_gbps) {
  uint64_t began = arx_now(), received = t->pieces, ends = t->ends + inward;
  if (inward) post(t, &t->out, BURST_REQUEST);
  uint64_t sent = outward ? burst(t) : 0;
  drain(t);
  while (ok(t) && t->ends < ends) step(t);
  float gbps = (float)(sent + t->pieces - received) * 8 * PIECE / (float)(arx_now() - began);
  if (gbps > *best_gbps) *best_gbps = gbps;
}

/* Half the median round trip. */
static float measure_latency(tester *t) {
  uint64_t trips[MOST_PINGS], until = arx_now() + t->test->window;
  size_t count = 0;
  do {
    uint64_t began = arx_now();
    post(t, &t->out, PING);
    while (ok(t) && t->pings <= count) step(t);
    trips[count++] = arx_now() - began;
    drain(t);
  } while (ok(t) && count < MOST_PINGS && (count < LEAST_PINGS || t->now < until));
  return (float)arx_median(trips, count) / 2 / ARX_US;
}

static tester begin(const cluster_test *test, arx_error *error) {
  tester t = {test, error};
  error->status = ARX_OK;
  char *memory =
      mmap(NULL, 2 * PIECE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED) {
    arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  } else {
    t.in.buffer = memory;
    t.out.buffer = memory + PIECE;
  }
  return t;
}

static void close_direction(direction *s, const arx_error *reason) {
  if (s->region) arx_deregister(s->flow, s->region);
  arx_flow_close(s->flow, reason);
  *s = (direction){.buffer = s->buffer};
}

static arx_status end(tester *t) {
  close_direction(&t->out, ok(t) ? NULL : t->error);
  close_direction(&t->in, ok(t) ? NULL : t->error);
  if (t->in.buffer) munmap(t->in.buffer, 2 * PIECE);
  return t->error->status;
}

/* Taking receives away from a sender that may yet write makes the fabric renew its lanes to that peer, in the
 * middle of the next test. So each end stops sending, and waits to see that the other has. */
static arx_status finish(tester *t) {
  size_t bytes;
  if (!ok(t)) return end(t);
  while (ok(t) && t->out.completed < t->out.posted)
    if (!reap(t, &t->out, &bytes)) progress(t);
  close_direction(&t->out, NULL);
  post(t, &t->in, PIECE);
  while (ok(t) && !reap(t, &t->in, &bytes)) progress(t);
  t->error->status = ARX_OK; /* the figures are in, and the other's close shows as an error */
  return end(t);
}

arx_status cluster_test_lead(const cluster_test *test, const void *handle, arx_lane_figures *figures,
                             arx_error *error) {
  tester t = begin(test, error);
  if (!ok(&t) || arx_listen(ARX_FLOW_BATCH_CTS, t.out.buffer, &t.in.flow, error) ||
      arx_connect_over(handle, test->lane_id, &t.out.flow, error))
    return end(&t);
  open_direction(&t, &t.out);
  post(&t, &t.out, HANDLE);
  open_direction(&t, &t.in);
  drain(&t);
  *figures = (arx_lane_figures){.latency_us = measure_latency(&t)};
  for (int round = 0; round < CLUSTER_TEST_ROUNDS; round++) {
    measure_rate(&t, true, false, &figures->one_way_gbps[0]);
    measure_rate(&t, false, true, &figures->one_way_gbps[1]);
    measure_rate(&t, true, true, &figures->both_ways_gbps);
  }
  post(&t, &t.out, GOODBYE);
  return finish(&t);
}

arx_status cluster_test_follow(const cluster_test *test, arx_flow *listener, arx_error *error) {
  tester t = begin(test, error);
  size_t bytes = 0;
  t.in.flow = listener;
  open_direction(&t, &t.in);
  post(&t, &t.in, HANDLE);
  while (ok(&t) && !reap(&t, &t.in, &bytes)) progress(&t);
  if (!ok(&t) || arx_connect_over(t.in.buffer, test->lane_id, &t.out.flow, error)) return end(&t);
  open_direction(&t, &t.out);
  for (uint64_t echoes = 0, bursts = 0; ok(&t) && !t.goodbyes;) {
    if (echoes < t.pings) {
      echoes++;
      post(&t, &t.out, PING);
    } else if (bursts < t.requests) {
      bursts++;
      burst(&t);
      post(&t, &t.out, END_OF_BURST);
    }
    step(&t);
  }
  return finish(&t);
}
