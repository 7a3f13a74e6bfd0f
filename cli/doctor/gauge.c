#include "cli/doctor/gauge.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/median.h"
#include "transport/datagram.h"

/* All receives share one buffer, so after the leader's handle a message's length is its meaning. */
enum {
  END_OF_BURST = 1,
  BURST_PLEASE = 2,
  GOODBYE = 3,
  PING = 8,
  HANDLE = ARX_HANDLE_BYTES,
  PIECE = 256 << 10,
};
enum { RECEIVES = 24, PIECES_IN_FLIGHT = 16, MOST_PINGS = 501, LEAST_PINGS = 5 };
#define SPIN_FOR (100 * ARX_US) /* longer than a fast lane is ever quiet */
#define NAP (20 * ARX_US)

typedef struct side {
  arx_flow *flow;
  arx_region *region;
  char *buffer;
  uint64_t posted, completed;
  arx_request *requests[ARX_FLOW_DEPTH];
} side;

typedef struct gauge {
  const doctor_gauge_plan *plan;
  arx_error *error; /* once it is set, every step does nothing */
  side in, out;
  uint64_t now, attended_at, moved_at;
  uint64_t pieces, pings, ends, requests, goodbyes; /* received */
} gauge;

static bool ok(const gauge *g) { return g->error->status == ARX_OK; }

static bool succeeded(gauge *g, const side *s, arx_status status) {
  if (status != ARX_OK && status != ARX_AGAIN && ok(g)) *g->error = *arx_flow_error(s->flow);
  return status == ARX_OK;
}

static void post(gauge *g, side *s, size_t bytes) {
  if (!ok(g)) return;
  arx_request **request = &s->requests[s->posted % ARX_FLOW_DEPTH];
  arx_status status = s == &g->out ? arx_send(s->flow, s->buffer, bytes, s->region, request)
                                   : arx_recv(s->flow, s->buffer, bytes, s->region, request);
  if (status == ARX_AGAIN) arx_fail(g->error, ARX_ERROR_REMOTE, "the other doctor has stopped receiving");
  s->posted += succeeded(g, s, status);
}

static bool reap(gauge *g, side *s, size_t *bytes) {
  if (s->completed == s->posted ||
      !succeeded(g, s, arx_test(s->requests[s->completed % ARX_FLOW_DEPTH], bytes)))
    return false;
  s->completed++;
  g->moved_at = g->now;
  return true;
}

static void pass_time(gauge *g) {
  if (g->now > g->moved_at + SPIN_FOR) arx_sleep(NAP);
  arx_progress();
  g->now = arx_now();
  if (g->now < g->attended_at + ARX_MS || !ok(g)) return;
  g->attended_at = g->now;
  const char *why_off = g->plan->attend(g->plan->context);
  if (why_off)
    arx_fail(g->error, ARX_ERROR_ABORTED, "%s", why_off);
  else if (g->now > g->plan->deadline)
    arx_fail(g->error, ARX_ERROR_REMOTE, "the test traffic did not arrive in time");
}

static void step(gauge *g) {
  size_t bytes;
  while (g->in.posted < g->in.completed + RECEIVES && ok(g) && !g->goodbyes) post(g, &g->in, PIECE);
  pass_time(g);
  while (reap(g, &g->out, &bytes)) continue;
  while (!g->goodbyes && reap(g, &g->in, &bytes)) {
    g->pieces += bytes == PIECE;
    g->pings += bytes == PING;
    g->ends += bytes == END_OF_BURST;
    g->requests += bytes == BURST_PLEASE;
    g->goodbyes += bytes == GOODBYE;
  }
}

static void open_side(gauge *g, side *s) {
  while (ok(g) && !succeeded(g, s, arx_flow_ready(s->flow))) pass_time(g);
  if (ok(g)) arx_register(s->flow, s->buffer, PIECE, &s->region, g->error);
}

static void drain(gauge *g) {
  while (ok(g) && g->out.completed < g->out.posted) step(g);
}

/* The depth grows from two, so that a slow lane is not left with a long queue. Returns the pieces sent. */
static uint64_t burst(gauge *g) {
  uint64_t until = arx_now() + g->plan->window, posted = g->out.posted, completed = g->out.completed;
  do {
    uint64_t depth = 2 + (g->out.completed - completed) / 2;
    while (ok(g) && g->out.posted - g->out.completed < (depth < PIECES_IN_FLIGHT ? depth : PIECES_IN_FLIGHT))
      post(g, &g->out, PIECE);
    step(g);
  } while (ok(g) && g->now < until);
  return g->out.posted - posted;
}

static void measure_rate(gauge *g, bool outward, bool inward, float *best_gbps) {
  uint64_t began = arx_now(), received = g->pieces, ends = g->ends + inward;
  if (inward) post(g, &g->out, BURST_PLEASE);
  uint64_t sent = outward ? burst(g) : 0;
  drain(g);
  while (ok(g) && g->ends < ends) step(g);
  float gbps = (float)(sent + g->pieces - received) * 8 * PIECE / (float)(arx_now() - began);
  if (gbps > *best_gbps) *best_gbps = gbps;
}

/* Half the median round trip. */
static float measure_latency(gauge *g) {
  uint64_t trips[MOST_PINGS], until = arx_now() + g->plan->window;
  size_t count = 0;
  do {
    uint64_t began = arx_now();
    post(g, &g->out, PING);
    while (ok(g) && g->pings <= count) step(g);
    trips[count++] = arx_now() - began;
    drain(g);
  } while (ok(g) && count < MOST_PINGS && (count < LEAST_PINGS || g->now < until));
  return (float)arx_median(trips, count) / 2 / ARX_US;
}

static gauge begin(const doctor_gauge_plan *plan, arx_error *error) {
  gauge g = {plan, error};
  error->status = ARX_OK;
  char *memory =
      mmap(NULL, 2 * PIECE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED) {
    arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  } else {
    g.in.buffer = memory;
    g.out.buffer = memory + PIECE;
  }
  return g;
}

static void close_side(side *s, const arx_error *reason) {
  if (s->region) arx_deregister(s->flow, s->region);
  arx_flow_close(s->flow, reason);
  *s = (side){.buffer = s->buffer};
}

static arx_status end(gauge *g) {
  close_side(&g->out, ok(g) ? NULL : g->error);
  close_side(&g->in, ok(g) ? NULL : g->error);
  if (g->in.buffer) munmap(g->in.buffer, 2 * PIECE);
  return g->error->status;
}

/* Taking receives away from a sender that may yet write makes the fabric renew its lanes to that peer, in the
 * middle of the next test. So each end stops sending, and waits to see that the other has. */
static arx_status part(gauge *g) {
  size_t bytes;
  if (!ok(g)) return end(g);
  while (ok(g) && g->out.completed < g->out.posted)
    if (!reap(g, &g->out, &bytes)) pass_time(g);
  close_side(&g->out, NULL);
  post(g, &g->in, PIECE);
  while (ok(g) && !reap(g, &g->in, &bytes)) pass_time(g);
  g->error->status = ARX_OK; /* the figures are in, and the other's close shows as an error */
  return end(g);
}

arx_status doctor_gauge_lead(const doctor_gauge_plan *plan, const void *handle, doctor_figures *figures,
                             arx_error *error) {
  gauge g = begin(plan, error);
  if (!ok(&g) || arx_listen(ARX_FLOW_BATCH_CTS, g.out.buffer, &g.in.flow, error) ||
      arx_connect_over(handle, plan->label, &g.out.flow, error))
    return end(&g);
  open_side(&g, &g.out);
  post(&g, &g.out, HANDLE);
  open_side(&g, &g.in);
  drain(&g);
  *figures = (doctor_figures){.latency_us = measure_latency(&g)};
  for (int round = 0; round < DOCTOR_GAUGE_ROUNDS; round++) {
    measure_rate(&g, true, false, &figures->one_way_gbps[0]);
    measure_rate(&g, false, true, &figures->one_way_gbps[1]);
    measure_rate(&g, true, true, &figures->both_ways_gbps);
  }
  post(&g, &g.out, GOODBYE);
  return part(&g);
}

arx_status doctor_gauge_follow(const doctor_gauge_plan *plan, arx_flow *listener, arx_error *error) {
  gauge g = begin(plan, error);
  size_t bytes = 0;
  g.in.flow = listener;
  open_side(&g, &g.in);
  post(&g, &g.in, HANDLE);
  while (ok(&g) && !reap(&g, &g.in, &bytes)) pass_time(&g);
  if (!ok(&g) || arx_connect_over(g.in.buffer, plan->label, &g.out.flow, error)) return end(&g);
  open_side(&g, &g.out);
  for (uint64_t echoes = 0, bursts = 0; ok(&g) && !g.goodbyes;) {
    if (echoes < g.pings) {
      echoes++;
      post(&g, &g.out, PING);
    } else if (bursts < g.requests) {
      bursts++;
      burst(&g);
      post(&g, &g.out, END_OF_BURST);
    }
    step(&g);
  }
  return part(&g);
}
