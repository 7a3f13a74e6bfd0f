#include "interposer/order.h"

#include "interposer/libraries.h"

void arx_order_destroy(arx_order *order) {
  if (order->event) arx_driver.cuEventDestroy_v2(order->event);
  for (int i = 0; i < ARX_CAPTURES; i++)
    if (order->captures[i].event) arx_driver.cuEventDestroy_v2(order->captures[i].event);
}

static cuda_result wait_eagerly(arx_order *order, arx_stream_info *stream_info) {
  cuda_result result = arx_driver.cuStreamGetId(stream_info->stream, &stream_info->id);
  bool elsewhere = order->in_a_graph || (order->recorded && order->stream != stream_info->id);
  return result || !elsewhere ? result : arx_driver.cuStreamWaitEvent(stream_info->stream, order->event, 0);
}

/* Returns the entry of the capture `id`, or else the entry that has been idle longest. */
static arx_capture *entry_for(arx_order *order, cuda_id id) {
  arx_capture *oldest = order->captures;
  for (arx_capture *capture = order->captures; capture < order->captures + ARX_CAPTURES; capture++) {
    if (capture->last_use && capture->id == id) return capture;
    if (capture->last_use < oldest->last_use) oldest = capture;
  }
  return oldest;
}

static cuda_result wait_in_capture(arx_order *order, arx_stream_info *stream_info) {
  arx_capture *capture = stream_info->capture = entry_for(order, stream_info->id);
  if (capture->id != stream_info->id || !capture->last_use)
    *capture = (arx_capture){.id = stream_info->id, .event = capture->event};
  capture->last_use = ++order->uses;
  if (capture->recorded)
    return capture->stream == stream_info->stream
               ? 0
               : arx_driver.cuStreamWaitEvent(stream_info->stream, capture->event, 0);
  return order->mixes_graphs
             ? arx_driver.cuStreamWaitEvent(stream_info->stream, order->event, CUDA_WAIT_EXTERNAL)
             : 0;
}

cuda_result arx_order_wait(arx_order *order, arx_stream stream, arx_stream_info *stream_info) {
  int status = CUDA_NOT_CAPTURING;
  *stream_info = (arx_stream_info){.stream = stream};
  cuda_result result =
      arx_driver.cuStreamGetCaptureInfo_v2(stream, &status, &stream_info->id, NULL, NULL, NULL);
  if (result) return result;
  return status == CUDA_NOT_CAPTURING ? wait_eagerly(order, stream_info)
                                      : wait_in_capture(order, stream_info);
}

/* Moves the graph's event-record node behind `tip`, the capture's latest node. The event-record node is a
 * side branch, so nothing in the graph waits for it. */
static cuda_result move_record(arx_capture *capture, cuda_graph graph, cuda_node tip) {
  if (tip == capture->record_after) return 0;
  cuda_result result = arx_driver.cuGraphAddDependencies(graph, &tip, &capture->record, 1);
  if (result) return result;
  /* The new edge implies the old one, so the graph is correct even if the removal fails. */
  if (capture->record_after)
    arx_driver.cuGraphRemoveDependencies(graph, &capture->record_after, &capture->record, 1);
  capture->record_after = tip;
  return 0;
}

static cuda_result add_record_node(arx_order *order, arx_capture *capture) {
  int status;
  cuda_graph graph;
  const cuda_node *tips;
  size_t count = 0;
  cuda_result result =
      arx_driver.cuStreamGetCaptureInfo_v2(capture->stream, &status, NULL, &graph, &tips, &count);
  /* A call's work ends in one node. If there are several, the caller is only joining a group's streams, and
   * will come here again after the call itself. */
  if (result || count != 1) return result;
  cuda_node tip = tips[0];
  if (capture->record) return move_record(capture, graph, tip);
  order->in_a_graph = true;
  capture->record_after = tip;
  return arx_driver.cuGraphAddEventRecordNode(&capture->record, graph, &tip, 1, order->event);
}

static cuda_result record_in_capture(arx_order *order, arx_capture *capture, arx_stream stream) {
  cuda_result result = capture->event ? 0 : arx_driver.cuEventCreate(&capture->event, CUDA_EVENT_NO_TIMING);
  if (!result) result = arx_driver.cuEventRecord(capture->event, stream);
  if (result) return result;
  capture->recorded = true;
  capture->stream = stream;
  atomic_store(&order->has_untracked_graph, !order->mixes_graphs);
  return order->mixes_graphs ? add_record_node(order, capture) : 0;
}

cuda_result arx_order_record(arx_order *order, const arx_stream_info *stream_info) {
  if (stream_info->capture) return record_in_capture(order, stream_info->capture, stream_info->stream);
  order->recorded = true;
  order->stream = stream_info->id;
  return arx_driver.cuEventRecord(order->event, stream_info->stream);
}

bool arx_order_busy(const arx_order *order) {
  return arx_driver.cuEventQuery(order->event) == CUDA_NOT_READY;
}
