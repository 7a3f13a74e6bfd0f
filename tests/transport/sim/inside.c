#include "tests/transport/sim/inside.h"

#include <stdlib.h>

#include "transport/flow/internal.h"
#include "transport/link/internal.h"
#include "transport/state.h"

arx_fabric *inside_new(const arx_host *host) {
  arx_fabric *f = calloc(1, sizeof *f);
  arx_fabric_init(f, host);
  return f;
}

inside inside_look(const arx_fabric *f) {
  inside seen = {f->context.due, f->context.poll_until, 0, f->forward.waiting, SIZE_MAX};
  ARX_EACH_LANE (&f->links, lane) {
    size_t room = arx_socket_room(&lane->socket);
    if (room < seen.least_room) seen.least_room = room;
    seen.lanes++;
  }
  return seen;
}

bool inside_has_failed(const arx_flow *flow) { return flow->status != ARX_OK; }

void inside_free(arx_fabric *f) {
  for (arx_flow *flow; (flow = LIST_FIRST(&f->flows.all));) {
    arx_flow_release(flow, NULL);
    arx_flow_free(flow);
  }
  pthread_mutex_destroy(&f->context.lock);
  pthread_mutex_destroy(&f->flows.copy_lock);
  for (int service = 0; service < ARX_SERVICES; service++) free(f->queues[service]);
  free(f);
}
