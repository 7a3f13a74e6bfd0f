#include "interposer/order.h"

#include "base/settings.h"
#include "interposer/libraries.h"

#define DOING "order this call with the communicator's others"

arx_status arx_order_create(arx_order *order, arx_error *error) {
  long mixes;
  if (arx_setting_number(ARX_SET_NCCL_GRAPH_MIXING, &mixes, error)) return error->status;
  order->mixes_graphs = mixes;
  return arx_driver_check(arx_driver.cuEventCreate(&order->event, CUDA_EVENT_NO_TIMING), "make an event",
                          error);
}

void arx_order_destroy(arx_order *order) {
  if (order->event) arx_driver.cuEventDestroy_v2(order->event);
  for (int i = 0; i < ARX_CAPTURES; i++)
    if (order->captures[i].event) arx_driver.cuEventDestroy_v2(order->captures[i].event);
}

static cuda_result wait_eagerly(arx_order *order, arx_turn *turn) {
  cuda_result result = arx_driver.cuStreamGetId(turn->stream, &turn->id);
  bool elsewhere = order->in_a_graph || (order->marked && order->stream != turn->id);
  return result || !elsewhere ? result : arx_driver.cuStreamWaitEvent(turn->stream, order->event, 0);
}

/* The entry of the capture `id`, or else the one that has been idle longest. */
static arx_capture *entry_for(arx_order *order, cuda_id id) {
  arx_capture *idlest = order->captures;
  for (arx_capture *capture = order->captures; capture < order->captures + ARX_CAPTURES; capture++) {
    if (capture->last_use && capture->id == id) return capture;
    if (capture->last_use < idlest->last_use) idlest = capture;
  }
  return idlest;
}

static cuda_result wait_in_capture(arx_order *order, arx_turn *turn) {
  arx_capture *capture = turn->capture = entry_for(order, turn->id);
  if (capture->id != turn->id || !capture->last_use)
    *capture = (arx_capture){.id = turn->id, .event = capture->event};
  capture->last_use = ++order->uses;
  if (capture->marked)
    return capture->stream == turn->stream ? 0
                                           : arx_driver.cuStreamWaitEvent(turn->stream, capture->event, 0);
  return order->mixes_graphs ? arx_driver.cuStreamWaitEvent(turn->stream, order->event, CUDA_WAIT_EXTERNAL)
                             : 0;
}

arx_status arx_order_wait(arx_order *order, arx_stream stream, arx_turn *turn, arx_error *error) {
  int status = CUDA_NOT_CAPTURING;
  *turn = (arx_turn){.stream = stream};
  cuda_result result = arx_driver.cuStreamGetCaptureInfo_v2(stream, &status, &turn->id, NULL, NULL, NULL);
  if (!result)
    result = status == CUDA_NOT_CAPTURING ? wait_eagerly(order, turn) : wait_in_capture(order, turn);
  return arx_driver_check(result, DOING, error);
}

/* Moves the graph's record node behind `tip`. It is off the stream's path, so nothing waits for it. */
static cuda_result move_record(arx_capture *capture, cuda_graph graph, cuda_node tip) {
  if (tip == capture->record_after) return 0;
  cuda_result result = arx_driver.cuGraphAddDependencies(graph, &tip, &capture->record, 1);
  if (result) return result;
  /* The new edge implies the old one, so the graph is right even if that stays. */
  if (capture->record_after)
    arx_driver.cuGraphRemoveDependencies(graph, &capture->record_after, &capture->record, 1);
  capture->record_after = tip;
  return 0;
}

static cuda_result record_in_graph(arx_order *order, arx_capture *capture) {
  int status;
  cuda_graph graph;
  const cuda_node *tips;
  size_t count = 0;
  cuda_result result =
      arx_driver.cuStreamGetCaptureInfo_v2(capture->stream, &status, NULL, &graph, &tips, &count);
  /* A call's work ends in one node. With more, this mark only joins streams, and a call's will follow. */
  if (result || count != 1) return result;
  cuda_node tip = tips[0];
  if (capture->record) return move_record(capture, graph, tip);
  order->in_a_graph = true;
  capture->record_after = tip;
  return arx_driver.cuGraphAddEventRecordNode(&capture->record, graph, &tip, 1, order->event);
}

static cuda_result mark_in_capture(arx_order *order, arx_capture *capture, arx_stream stream) {
  cuda_result result = capture->event ? 0 : arx_driver.cuEventCreate(&capture->event, CUDA_EVENT_NO_TIMING);
  if (!result) result = arx_driver.cuEventRecord(capture->event, stream);
  if (result) return result;
  capture->marked = true;
  capture->stream = stream;
  atomic_store(&order->blind, !order->mixes_graphs);
  return order->mixes_graphs ? record_in_graph(order, capture) : 0;
}

arx_status arx_order_mark(arx_order *order, const arx_turn *turn, arx_error *error) {
  if (turn->capture)
    return arx_driver_check(mark_in_capture(order, turn->capture, turn->stream), DOING, error);
  order->marked = true;
  order->stream = turn->id;
  return arx_driver_check(arx_driver.cuEventRecord(order->event, turn->stream), DOING, error);
}

bool arx_order_busy(const arx_order *order) {
  return arx_driver.cuEventQuery(order->event) == CUDA_NOT_READY;
}

bool arx_order_may_be_busy(const arx_order *order) {
  return atomic_load(&order->blind) || atomic_load(&order->has_deferred) || arx_order_busy(order);
}
