/* Makes sure that all ranks of a communicator run under the interposer, or none.
 *
 * The interposer sets a communicator up over NCCL's all-gather. A rank without it would mistake that for its
 * own first collective, and get a wrong result with no error. So such ranks are never connected. */
#ifndef ARX_NET_PLUGIN_INTERPOSED_H
#define ARX_NET_PLUGIN_INTERPOSED_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Tells the other ranks whether the interposer is making this communicator. `context` is the plugin's. */
void arx_interposed_publish(const void *context, uint64_t comm_id, bool interposed);
void arx_interposed_withdraw(const void *context);

/* Fails if another rank has published the opposite. Ranks whose first calls need different connections never
 * see each other's handles: NCCL would wait for those for ever. It can take a second, while lanes come up. */
arx_status arx_interposed_check_published(const void *context, arx_error *error);

/* The check that cannot miss, since every connection begins with a handle. */
void arx_interposed_stamp_handle(void *handle, bool interposed);
arx_status arx_interposed_check_handle(const void *handle, bool interposed, arx_error *error);

#endif
