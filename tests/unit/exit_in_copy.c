/* Exits as a signal handler would that has interrupted the copy of a relayed frame, while the progress thread
 * closes that flow once it has failed, as a communicator's proxy does. Passes if the process ends. */
#include <stdio.h>

#include "transport/flow/internal.h"
#include "transport/state.h"

static arx_flow *flow;

static bool close_if_failed(arx_poller *self, uint64_t now) {
  (void)self, (void)now;
  if (!flow || arx_flow_ready(flow) == ARX_AGAIN) return false;
  arx_flow_close(flow, NULL);
  flow = NULL;
  return true;
}

int main(void) {
  static arx_poller poller = {close_if_failed};
  static char handle[ARX_HANDLE_BYTES], buffer[4096];
  arx_region *region;
  arx_error error;
  if (arx_fabric_start(&error) || arx_listen(0, handle, &flow, &error) ||
      arx_register(flow, buffer, sizeof buffer, &region, &error)) {
    puts(error.text);
    return 1;
  }
  arx_poller_add(&poller);
  arx_lock(flow->context);
  flow->copy_in_progress = true;
  pthread_mutex_lock(&flow->flows->copy_lock);
  arx_unlock(flow->context);
  return 0;
}
