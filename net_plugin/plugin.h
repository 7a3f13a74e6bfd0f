/* The net plugin, with the signatures of NCCL's table v11. tables.c adapts v8 to them. */
#ifndef ARX_NET_PLUGIN_PLUGIN_H
#define ARX_NET_PLUGIN_PLUGIN_H

#include <stdbool.h>

#include "nccl/net_abi.h"

/* `context` is NULL for NCCL versions that have none. It groups a communicator's connections. */
nccl_result plugin_init(void **context, uint64_t comm_id, void *config, nccl_logger logger, void *profiler);
nccl_result plugin_finalize(void *context);

/* Whether some communicator has a context. NCCL also loads a plugin that it does not use. */
bool plugin_in_use(void);

nccl_result plugin_devices(int *count);
nccl_result plugin_properties(int device, nccl_properties_v11 *properties);

nccl_result plugin_listen(void *context, int device, void *handle, void **listener);
nccl_result plugin_connect(void *context, int device, void *handle, void **sender, void **device_handle);
nccl_result plugin_accept(void *listener, void **receiver, void **device_handle);
nccl_result plugin_close(void *comm);

nccl_result plugin_register(void *comm, void *data, size_t bytes, int memory_kind, void **mr);
nccl_result plugin_deregister(void *comm, void *mr);

nccl_result plugin_send(void *comm, void *data, size_t bytes, int tag, void *mr, void *profile,
                        void **request);
nccl_result plugin_recv(void *comm, int count, void **data, size_t *sizes, int *tags, void **mrs,
                        void **profiles, void **request);
nccl_result plugin_flush(void *comm, int count, void **data, int *sizes, void **mrs, void **request);
nccl_result plugin_test(void *request, int *done, int *bytes);

/* Makes NCCL find this plugin again after it has forgotten its name (alias.c). */
void plugin_load_alias(void);

#endif
