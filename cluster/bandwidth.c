/* One end, the leader, does all the timing: from before its request until all data has arrived. So a delay
 * can only lower a measured rate, never raise it. */
#include "base/median.h"
#include "cluster/cluster.h"

/* All receives share one buffer, so a message's length says what it is. */
enum { END_OF_BURST = 1, BURST_REQUEST = 2, GOODBYE = 3, PING = 8, PIECE = 256 << 10 };
enum { RECEIVES = 24, PIECES_IN_FLIGHT = 16, MAX_PINGS = 501, MIN_PINGS = 5 };
#define SPIN_FOR (100 * ARX_US) /* spin this long after a completion, then nap; a fast lane never naps */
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
  arx_error *error; /* once an error is set, every step does nothing */
  direction in, out;
  uint64_t now, polled_at, moved_at;
  uint64_t pieces, pings, ends, requests, goodbyes; /* counts of the messages received, by kind */
} tester;

static bool ok(const tester *t) { return t->error->status == ARX_OK; }

static bool succeeded(tester *t, const direction *d, arx_status status) {
  if (status != ARX_OK && status != ARX_AGAIN && ok(t)) *t->error = *arx_flow_error(d->flow);
  return status == ARX_OK;
}

static void post(tester *t, direction *d, size_t bytes) {
  if (!ok(t)) return;
  arx_request **request = &d->requests[d->posted % ARX_FLOW_DEPTH];
  arx_status status = d == &t->out ? arx_send(d->flow, d->buffer, bytes, d->region, request)
                                   : arx_recv(d->flow, d->buffer, bytes, d->region, request);
  if (status == ARX_AGAIN) arx_fail(t->error, ARX_ERROR_REMOTE, "the other end has stopped receiving");
  d->posted += succeeded(t, d, status);
}

static bool reap(tester *t, direction *d, size_t *bytes) {
  if (d->completed == d->posted ||
      !succeeded(t, d, arx_test(d->requests[d->completed % ARX_FLOW_DEPTH], bytes)))
    return false;
  d->completed++;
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

static void open_direction(tester *t, direction *d) {
  while (ok(t) && !succeeded(t, d, arx_flow_ready(d->flow))) progress(t);
  if (ok(t)) arx_register(d->flow, d->buffer, PIECE, &d->region, t->error);
}

static void drain(tester *t) {
  while (ok(t) && t->out.completed < t->out.posted) step(t);
}

/* Sends PIECE-byte messages for test->window, and returns how many it sent. The number in flight starts at
 * two and grows, so that a slow lane gets no long queue. */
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

/* On the leader: times one burst from this end (`outward`), from the far end (`inward`), or from both. */
static void measure_rate(tester *t, bool outward, bool inward, float *best_gbps) {
  uint64_t began = arx_now(), received = t->pieces, ends = t->ends + inward;
  if (inward) post(t, &t->out, BURST_REQUEST);
  uint64_t sent = outward ? burst(t) : 0;
  drain(t);
  while (ok(t) && t->ends < ends) step(t);
  float gbps = (float)(sent + t->pieces - received) * 8 * PIECE / (float)(arx_now() - began);
  if (gbps > *best_gbps) *best_gbps = gbps;
}

/* Returns half the median round trip, in microseconds. */
static float measure_latency(tester *t) {
  uint64_t trips[MAX_PINGS], until = arx_now() + t->test->window;
  size_t count = 0;
  do {
    uint64_t began = arx_now();
    post(t, &t->out, PING);
    while (ok(t) && t->pings <= count) step(t);
    trips[count++] = arx_now() - began;
    drain(t);
  } while (ok(t) && count < MAX_PINGS && (count < MIN_PINGS || t->now < until));
  return (float)arx_median(trips, count) / 2 / ARX_US;
}

static void lead(tester *t, arx_lane_figures *figures) {
  *figures = (arx_lane_figures){.latency_us = measure_latency(t)};
  for (int round = 0; round < CLUSTER_TEST_ROUNDS; round++) {
    measure_rate(t, true, false, &figures->one_way_gbps[0]);
    measure_rate(t, false, true, &figures->one_way_gbps[1]);
    measure_rate(t, true, true, &figures->both_ways_gbps);
  }
  post(t, &t->out, GOODBYE);
}

static void follow(tester *t) {
  for (uint64_t echoes = 0, bursts = 0; ok(t) && !t->goodbyes; step(t)) {
    if (echoes < t->pings) {
      echoes++;
      post(t, &t->out, PING);
    } else if (bursts < t->requests) {
      bursts++;
      burst(t);
      post(t, &t->out, END_OF_BURST);
    }
  }
  /* The leader may have closed its flow already, so that a receive could not be posted. */
  if (t->goodbyes) t->error->status = ARX_OK;
}

arx_status cluster_test_run(const cluster_test *test, arx_flow *listener, const void *peer_handle,
                            arx_lane_figures *figures, arx_error *error) {
  static _Alignas(4096) char buffers[2][PIECE];
  tester t = {test, error, {listener, .buffer = buffers[0]}, {.buffer = buffers[1]}};
  size_t bytes;
  error->status = arx_connect_over(peer_handle, test->lane_id, &t.out.flow, error);
  open_direction(&t, &t.out);
  open_direction(&t, &t.in);
  figures ? lead(&t, figures) : follow(&t);
  const bool measured = ok(&t);
  /* Closing a flow whose sender may still write would make the fabric reconnect its lanes during the next
   * test. So each end closes its sending flow first, then waits for a receive to fail, which shows that the
   * other end has closed its own. */
  t.goodbyes = 1; /* stops `step` from receiving; the leader needs this, since it gets no GOODBYE */
  drain(&t);
  arx_flow_close(t.out.flow, measured ? NULL : error);
  post(&t, &t.in, PIECE);
  while (ok(&t) && !reap(&t, &t.in, &bytes)) progress(&t);
  arx_flow_close(t.in.flow, measured ? NULL : error);
  return measured ? ARX_OK : error->status;
}
