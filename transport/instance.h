/* One fabric, for whoever runs it: process.c and progress.c on a real host, or a simulation.
 *
 * These take the lock themselves, and none waits but for a reading of the ports. */
#ifndef ARX_TRANSPORT_INSTANCE_H
#define ARX_TRANSPORT_INSTANCE_H

#include "transport/common/config.h"
#include "transport/common/host.h"
#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_fabric arx_fabric;

/* What the calls in fabric.h, datagram.h and attributes.h work on. Whoever runs the fabric defines these two.
 */
arx_fabric *arx_the_fabric(void);
arx_status arx_fabric_running(arx_error *error);

/* Joins the layers of a fabric that is all zero. */
void arx_fabric_init(arx_fabric *f, const arx_host *host);

/* Reads the ports, and starts to look for neighbours. */
arx_status arx_fabric_open(arx_fabric *f, const arx_config *config, arx_error *error);
arx_status arx_fabric_rescan(arx_fabric *f, arx_error *error);

/* Serves the sockets that are ready, the timers that are due, and the data path. Returns whether anything
 * happened on the last. */
bool arx_fabric_serve(arx_fabric *f, const arx_watch *ready, size_t count);

/* The data path alone, if the lock is free and nobody waits for it. */
bool arx_fabric_try_work(arx_fabric *f, uint64_t now);

/* The steps of an exit. While the second returns a time to wait, the fabric must still be served. */
void arx_fabric_leave(arx_fabric *f, bool failed);
uint64_t arx_fabric_linger(arx_fabric *f);
void arx_fabric_close(arx_fabric *f);

#ifdef __cplusplus
}
#endif
#endif
