#include "transport/datagram.h"

#include <stdlib.h>
#include <string.h>

#include "transport/state.h"

arx_status arx_service_open(unsigned service, arx_error *error) {
  if (arx_fabric_check_running(error)) return error->status;
  if (!service || service >= ARX_SERVICES)
    return arx_fail(error, ARX_ERROR_ARGUMENT, "service %u is not from 1 to %d", service, ARX_SERVICES - 1);
  ARX_LOCK_FABRIC(f);
  if (!f->queues[service]) f->queues[service] = calloc(1, sizeof **f->queues);
  if (!f->queues[service]) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  arx_wireup_self_changed(&f->wireup);
  return ARX_OK;
}

void arx_datagram_send(unsigned service, uint64_t to, const void *data, size_t bytes) {
  if (service >= ARX_SERVICES || bytes > ARX_DATAGRAM_BYTES) return;
  ARX_LOCK_FABRIC(f);
  arx_datagram_header header = {.to = to, .from = f->context.self.node, .service = (uint16_t)service};
  if (to == header.from)
    arx_datagram_enqueue(f, &header, data, bytes);
  else
    arx_forward_datagram(&f->forward, header, data, bytes);
}

bool arx_datagram_receive(unsigned service, uint64_t *from, char data[ARX_DATAGRAM_BYTES], size_t *bytes) {
  ARX_LOCK_FABRIC(f);
  struct arx_datagram_queue *queue = service < ARX_SERVICES ? f->queues[service] : NULL;
  if (!queue || queue->taken == queue->put) return false;
  const struct arx_datagram *slot = &queue->slots[queue->taken++ % ARX_QUEUED_DATAGRAMS];
  *from = slot->from;
  *bytes = slot->bytes;
  memcpy(data, slot->data, slot->bytes);
  return true;
}
