/* Makes the flows (transport/fabric.h) of a communicator: one for each transfer (schedule/schedule.h). */
#include <stdlib.h>

#include "base/clock.h"
#include "fused_kernels/api/builder.h"

arx_status arx_init_exchange(builder *b, arx_exchange exchange, uint64_t first, arx_error *error) {
  arx_exchange_state *state = &b->comm->proxy.exchanges[exchange];
  arx_make_schedule(&b->trees, exchange, b->rank, &b->schedule);
  *state = (arx_exchange_state){
      .exchange = exchange, .rung = first, .arrived = first, .consumed = first, .cleared = first};
  state->transfers = calloc((size_t)b->schedule.transfers + 1, sizeof *state->transfers);
  if (!state->transfers) return out_of_memory(error);
  if (exchange != ARX_FLAGLESS || b->comm->tuning.has_flagless) state->transfer_count = b->schedule.transfers;
  EACH_TRANSFER(live, state) {
    const arx_transfer transfer = b->schedule.transfer[live - state->transfers];
    *live = (arx_live_transfer){.transfer = transfer, .posted = first, .done = first};
    if (transfer.destination != b->trees.chain.next[transfer.origin]) continue;
    if (transfer.delivers) state->from_previous = live;
    if (arx_is_own_send(live)) state->to_next = live;
  }
  return ARX_OK;
}

/* Returns the offset in b->handles of the arx_listen handle for a receive of `rank`. Each rank has the
 * handles of its receives in order, exchange by exchange. A `rank` of b->world stands for the room in which
 * this rank builds its own handles. */
static size_t handle_offset(const builder *b, int rank, int exchange, int position) {
  for (int i = 0; i < ARX_EXCHANGES; i++) position += (rank + (i < exchange)) * b->receives[i == ARX_SCATTER];
  return (size_t)position * ARX_HANDLE_BYTES;
}

arx_status arx_listen_to_peers(builder *b, arx_error *error) {
  b->handles = calloc(1, handle_offset(b, b->world + 1, ARX_GATHER, 0));
  if (!b->handles) return out_of_memory(error);
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    arx_exchange_state *state = &b->comm->proxy.exchanges[exchange];
    int position = 0;
    EACH_TRANSFER(live, state) {
      if (live->transfer.sends) continue;
      char *handle = b->handles + handle_offset(b, b->world, exchange, position++);
      if (arx_listen(ARX_FLOW_BATCH_CTS | ARX_FLOW_PREPOSTED, handle, &live->flow, error))
        return error->status;
    }
  }
  return ARX_OK;
}

arx_status arx_connect_to_peers(builder *b, arx_error *error) {
  size_t bytes = handle_offset(b, 1, ARX_GATHER, 0);
  if (gather(b, b->handles + (size_t)b->world * bytes, b->handles, bytes, error)) return error->status;
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) {
    arx_exchange_state *state = &b->comm->proxy.exchanges[exchange];
    unsigned sends = 0;
    EACH_TRANSFER(live, state) {
      if (!live->transfer.sends) continue;
      arx_make_schedule(&b->trees, state->exchange, live->transfer.peer, &b->schedule);
      size_t offset = handle_offset(b, live->transfer.peer, exchange,
                                    arx_matching_receive(&b->schedule, &live->transfer));
      if (arx_connect(b->handles + offset, &live->flow, error)) return error->status;
      arx_flow_set_lane_offset(live->flow, sends++);
    }
  }
  return ARX_OK;
}

static arx_status await_flow(const builder *b, const arx_live_transfer *live, uint64_t deadline,
                             arx_error *error) {
  arx_status status = arx_flow_ready(live->flow);
  for (; status == ARX_AGAIN && arx_now() < deadline; status = arx_flow_ready(live->flow)) {
    arx_fabric_wake();
    arx_sleep(100 * ARX_US);
  }
  if (status == ARX_OK) return ARX_OK;
  return arx_fail(error, status == ARX_AGAIN ? ARX_ERROR_REMOTE : status, "no flow to rank %d (%s): %s",
                  live->transfer.peer, b->all[live->transfer.peer].member.box,
                  status == ARX_AGAIN ? "no answer within ARX_TIMEOUT_S" : arx_flow_error(live->flow)->text);
}

/* Registers a transfer's memory. A receive registers only its own FIFO, so its sender can write nowhere else,
 * and the fabric can revoke that access without disturbing a lane. The sends share one registration. */
static arx_status register_transfer(const builder *b, arx_exchange exchange, arx_live_transfer *live,
                                    arx_error *error) {
  const arx_device_comm *dev_comm = &b->comm->proxy.dev_comm;
  /* A send registers the FIFOs of all exchanges, of which GATHER's come first. */
  char *start = live->transfer.sends ? dev_comm->fifos[ARX_GATHER]
                                     : arx_slot(dev_comm, exchange, live->transfer.fifo, 0);
  size_t bytes = live->transfer.sends ? b->comm->info.pinned_bytes - sizeof(arx_signals)
                                      : (size_t)ARX_SLOTS * dev_comm->strides[exchange];
  return arx_register(live->flow, start, bytes, &live->region, error);
}

arx_status arx_register_slots(builder *b, arx_error *error) {
  arx_proxy *proxy = &b->comm->proxy;
  uint64_t deadline = arx_now() + b->comm->drain_ns; /* drain_ns is ARX_TIMEOUT_S; nothing drains here */
  EACH_EXCHANGE(state, proxy) {
    EACH_TRANSFER(live, state) {
      if (await_flow(b, live, deadline, error) || register_transfer(b, state->exchange, live, error)) {
        return error->status;
      }
    }
  }
  return ARX_OK;
}
