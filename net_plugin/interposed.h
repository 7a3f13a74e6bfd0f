/* Makes sure that either all ranks of a communicator run under the interposer, or none does.
 *
 * The interposer uses NCCL's all-gather to set a communicator up. A rank without the interposer would match
 * that with its own first collective, and get a wrong result with no error. So the plugin refuses to connect
 * a rank under the interposer to one without it, by the two checks below. */
#ifndef ARX_NET_PLUGIN_INTERPOSED_H
#define ARX_NET_PLUGIN_INTERPOSED_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Tells the other ranks whether this rank creates the communicator under the interposer. They can read that
 * until arx_interposed_withdraw, or until four newer communicators have been published.
 * `context` is the one that the plugin gave NCCL for the communicator. */
void arx_interposed_publish(const void *context, uint64_t comm_id, bool interposed);
void arx_interposed_withdraw(const void *context);

/* The first check fails if another rank has published the opposite `interposed`. It is needed because the
 * interposer's all-gather and the other rank's first collective may use different connections. The two ranks
 * then never get each other's handles, so the second check never runs, and NCCL would wait for ever. This
 * function can block for up to a second while lanes come up. */
arx_status arx_interposed_check_published(const void *context, arx_error *error);

/* The second check: the listener stamps its connection handle, and the connecting rank compares the stamp.
 * Every connection begins with a handle, so none escapes this check. */
void arx_interposed_stamp_handle(void *handle, bool interposed);
arx_status arx_interposed_check_handle(const void *handle, bool interposed, arx_error *error);

#endif
