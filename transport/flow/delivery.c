/* Hands arrived frames to their flows. Long ones (LONG_FRAME in forward/relay.c) are copied into their
 * receives without the fabric's lock.
 *
 * During such a copy a frame keeps its slot. Other threads may do anything except deregister the memory
 * (await_copy in region.c) or start a new epoch (start_epoch in receiver.c). So each frame is checked before
 * the copy, and again before it is counted as received. */
#include <string.h>

#include "transport/flow/copy.h"
#include "transport/flow/internal.h"

/* Frames copied in one release of the lock. Between batches, credits go back and the relay runs. */
enum { FRAMES_PER_COPY = 8 };

/* Finds the frame's flow, and updates its `heard_at`. Returns NULL if the frame is to be dropped. */
static arx_flow *flow_of(arx_flows *flows, const arx_frame *frame) {
  arx_flow *flow = flows->at[frame->flow % ARX_MAX_FLOWS];
  if (!flow || flow->token[0] != frame->key || !flow->epoch || flow->epoch != frame->epoch ||
      arx_flow_failed(flow))
    return NULL;
  flow->heard_at = flows->context->now;
  return flow;
}

void arx_flows_frame(arx_flows *flows, const arx_frame *frame, const char *body, uint32_t bytes) {
  arx_flow *flow = flow_of(flows, frame);
  if (!flow) return;
  if (flow->is_sender && frame->type == ARX_FRAME_CTS) arx_sender_cts(flow, frame, body, bytes);
  if (flow->is_sender || frame->type != ARX_FRAME_DATA || !arx_receiver_accepts(flow, frame, bytes)) return;
  if (bytes)
    arx_copy_for_gpu(arx_flow_request(flow, frame->sequence)->data + frame->data.offset, body, bytes);
  arx_receiver_copied(flow, frame, bytes);
}

typedef struct pending_copy {
  arx_rx_slot *slot;
  arx_frame frame;
  uint32_t bytes;
  char *to; /* NULL if the frame is dropped */
} pending_copy;

static pending_copy take(arx_flows *flows) {
  pending_copy p = {arx_forward_take_arrived(flows->forward)};
  memcpy(&p.frame, p.slot->data, sizeof p.frame);
  p.bytes = p.slot->bytes - (uint32_t)sizeof p.frame;
  arx_flow *flow = flow_of(flows, &p.frame);
  if (flow && !flow->is_sender && p.frame.type == ARX_FRAME_DATA &&
      arx_receiver_accepts(flow, &p.frame, p.bytes)) {
    p.to = arx_flow_request(flow, p.frame.sequence)->data + p.frame.data.offset;
    flow->copy_in_progress = true;
  }
  return p;
}

static void finish(arx_flows *flows, const pending_copy *p) {
  arx_flow *flow = p->to ? flows->at[p->frame.flow % ARX_MAX_FLOWS] : NULL;
  if (flow) flow->copy_in_progress = false;
  if (flow && flow_of(flows, &p->frame) && arx_receiver_accepts(flow, &p->frame, p->bytes))
    arx_receiver_copied(flow, &p->frame, p->bytes);
  arx_forward_release(p->slot);
}

void arx_flows_deliver(arx_flows *flows) {
  pending_copy copies[FRAMES_PER_COPY];
  size_t count = 0;
  while (count < FRAMES_PER_COPY && flows->forward->first_arrived) copies[count++] = take(flows);
  flows->delivering = true;
  pthread_mutex_lock(&flows->copy_lock);
  arx_unlock(flows->context);
  for (const pending_copy *p = copies; p < copies + count; p++)
    if (p->to) arx_copy_for_gpu(p->to, p->slot->data + sizeof p->frame, p->bytes);
  pthread_mutex_unlock(&flows->copy_lock);
  arx_lock(flows->context);
  flows->delivering = false;
  for (size_t i = 0; i < count; i++) finish(flows, &copies[i]);
}
