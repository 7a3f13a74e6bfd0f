/* The order of accesses to a buffer that a GPU shares. */
#ifndef ARX_TRANSPORT_FLOW_COPY_H
#define ARX_TRANSPORT_FLOW_COPY_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A memcpy with the store order that NCCL needs. LL needs each aligned 8 bytes to appear together, and LL128
 * needs the last 8 bytes of each 128-byte line to appear no earlier than the rest. */
void arx_copy_for_gpu(void *to, const void *from, size_t bytes);

/* A load barrier, for use after loading the GPU's flag. It pairs with the GPU's fence before it stored that
 * flag. It is needed because NCCL loads its flags with no barrier, and the CPU itself then reads any message
 * that is sent inline or over a socket. */
void arx_order_loads_from_gpu(void);

#ifdef __cplusplus
}
#endif
#endif
