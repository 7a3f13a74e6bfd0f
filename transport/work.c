/* The two passes that drive everything. */
#include "transport/discovery.h"
#include "transport/flow.h"
#include "transport/gossip.h"
#include "transport/progress.h"
#include "transport/relay.h"

bool arx_work(arx_fabric *f) {
  bool any = false, own_first = f->turn++ & 1; /* own and relayed frames take turns at a busy lane */
  ARX_EACH_LANE (f, lane) {
    if (lane->state == ARX_UP || lane->state == ARX_TESTING) any |= lane->link->poll(lane);
  }
  if (own_first && f->first_active) any |= arx_flows_pump(f);
  ARX_EACH_LANE (f, lane) {
    if (lane->channels[ARX_SMALL].waiting | lane->channels[ARX_BULK].waiting) any |= arx_relay_forward(lane);
  }
  if (!own_first && f->first_active) any |= arx_flows_pump(f);
  ARX_EACH_LANE (f, lane) {
    if (lane->channels[ARX_SMALL].owed | lane->channels[ARX_BULK].owed) any |= arx_relay_return_credits(lane);
  }
  return any;
}

bool arx_try_work(arx_fabric *f, uint64_t now) {
  if (atomic_load_explicit(&f->waiters, memory_order_relaxed) || pthread_mutex_trylock(&f->lock))
    return false;
  if (now > f->now) f->now = now;
  bool any = arx_work(f);
  arx_unlock(f);
  return any;
}

void arx_tick(arx_fabric *f) {
  /* After this process was stopped, silence says nothing about its peers. */
  if (f->now > f->ticked_at + ARX_SECOND) {
    ARX_EACH_FLOW (f, flow) {
      flow->heard_at += f->now - f->ticked_at;
      if (flow->heard_at > f->now) flow->heard_at = f->now;
    }
  }
  f->ticked_at = f->now;
  atomic_store(&f->due, f->now + ARX_TICK);
  arx_lanes_tick(f);
  arx_lanes_reap(f);
  arx_discovery_tick(f);
  arx_gossip_tick(f);
  arx_flows_tick(f);
}
