/* Makes a proxy's flows: one for each leg of its schedules. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "fused_kernels/api/builder.h"

arx_status arx_lay_track(builder *b, arx_exchange exchange, uint64_t first, arx_error *error) {
  arx_track *track = &b->comm->proxy.tracks[exchange];
  arx_make_schedule(&b->trees, exchange, b->rank, &b->schedule);
  *track = (arx_track){.exchange = exchange, .rung = first, .arrived = first, .consumed = first};
  track->legs = calloc((size_t)b->schedule.legs + 1, sizeof *track->legs);
  if (!track->legs) return out_of_memory(error);
  track->leg_count = b->schedule.legs;
  for (int i = 0; i < track->leg_count; i++) {
    track->legs[i] = (arx_live_leg){.leg = b->schedule.leg[i], .posted = first, .done = first};
  }
  return ARX_OK;
}

void arx_lay_slots(builder *b) {
  arx_site *site = &b->comm->proxy.site;
  site->signals = memset(b->comm->device.pinned, 0, b->comm->info.pinned_bytes);
  site->stride = b->world == 1 ? 0 : b->comm->tuning.capacity + ARX_LINE;
  site->places[ARX_GATHER] = (char *)(site->signals + 1);
  site->places[ARX_SCATTER] = arx_slot(site, ARX_GATHER, b->world, 0);
}

/* A rank's handles are those of its GATHER receives in order, and then those of SCATTER. */
static size_t handle_offset(const builder *b, int rank, int exchange, int position) {
  int index = rank * (b->receives[ARX_GATHER] + b->receives[ARX_SCATTER]) + position;
  return (size_t)(index + (exchange == ARX_SCATTER ? b->receives[ARX_GATHER] : 0)) * ARX_HANDLE_BYTES;
}

arx_status arx_listen_to_peers(builder *b, arx_error *error) {
  b->my_handles = calloc(1, handle_offset(b, 1, ARX_GATHER, 0));
  b->all_handles = calloc(1, handle_offset(b, b->world, ARX_GATHER, 0));
  if (!b->my_handles || !b->all_handles) return out_of_memory(error);
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    arx_track *track = &b->comm->proxy.tracks[exchange];
    int position = 0;
    for (arx_live_leg *live = track->legs; live < track->legs + track->leg_count; live++) {
      if (live->leg.sends) continue;
      char *handle = b->my_handles + handle_offset(b, 0, exchange, position++);
      if (arx_listen(ARX_FLOW_BATCH_CTS | ARX_FLOW_PREPOSTED, handle, &live->flow, error))
        return error->status;
    }
  }
  return ARX_OK;
}

arx_status arx_connect_to_peers(builder *b, arx_error *error) {
  if (gather(b, b->my_handles, b->all_handles, handle_offset(b, 1, ARX_GATHER, 0))) {
    *error = *arx_thread_error();
    return error->status;
  }
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    arx_track *track = &b->comm->proxy.tracks[exchange];
    unsigned sends = 0;
    for (arx_live_leg *live = track->legs; live < track->legs + track->leg_count; live++) {
      if (!live->leg.sends) continue;
      arx_make_schedule(&b->trees, track->exchange, live->leg.peer, &b->schedule);
      size_t offset =
          handle_offset(b, live->leg.peer, exchange, arx_matching_receive(&b->schedule, &live->leg));
      if (arx_connect(b->all_handles + offset, &live->flow, error)) return error->status;
      arx_flow_set_lane_offset(live->flow, sends++);
    }
  }
  return ARX_OK;
}

static arx_status await_flow(const builder *b, const arx_live_leg *live, uint64_t deadline,
                             arx_error *error) {
  arx_status status = arx_flow_ready(live->flow);
  for (; status == ARX_AGAIN && arx_now() < deadline; status = arx_flow_ready(live->flow)) {
    arx_fabric_wake();
    arx_sleep(100 * ARX_US);
  }
  if (status == ARX_OK) return ARX_OK;
  return arx_fail(error, status == ARX_AGAIN ? ARX_ERROR_REMOTE : status, "no flow to rank %d (%s): %s",
                  live->leg.peer, b->all[live->leg.peer].member.box,
                  status == ARX_AGAIN ? "no answer within ARX_TIMEOUT_S" : arx_flow_error(live->flow)->text);
}

/* A receive registers its own place alone. So its sender can write nowhere else, and the fabric can take
 * the place back without disturbing a lane. The sends share one registration. */
static arx_status register_leg(const builder *b, arx_exchange exchange, arx_live_leg *live,
                               arx_error *error) {
  const arx_site *site = &b->comm->proxy.site;
  char *start = live->leg.sends ? site->places[ARX_GATHER] : arx_slot(site, exchange, live->leg.place, 0);
  size_t bytes =
      live->leg.sends ? b->comm->info.pinned_bytes - sizeof(arx_signals) : ARX_SLOTS * site->stride;
  return arx_register(live->flow, start, bytes, &live->region, error);
}

arx_status arx_register_slots(builder *b, arx_error *error) {
  arx_proxy *proxy = &b->comm->proxy;
  uint64_t deadline = arx_now() + b->comm->drain_ns;
  for (arx_track *track = proxy->tracks; track < proxy->tracks + ARX_EXCHANGES; track++) {
    for (arx_live_leg *live = track->legs; live < track->legs + track->leg_count; live++) {
      if (await_flow(b, live, deadline, error) || register_leg(b, track->exchange, live, error)) {
        return error->status;
      }
    }
  }
  return ARX_OK;
}
