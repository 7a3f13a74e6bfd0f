/* Runs one fabric. The callers are process.c and threads.c on a real system, or the simulation.
 *
 * These functions take the fabric's lock themselves. None blocks, except to scan the ports. */
#ifndef ARX_TRANSPORT_INSTANCE_H
#define ARX_TRANSPORT_INSTANCE_H

#include "transport/common/config.h"
#include "transport/common/host.h"
#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_fabric arx_fabric;

/* The fabric that fabric.h, datagram.h and attributes.h work on, and whether it runs. process.c defines these
 * two functions, and the simulation has its own versions. */
arx_fabric *arx_the_fabric(void);
arx_status arx_fabric_check_running(arx_error *error);

/* Connects the layers of a zeroed fabric to each other. */
void arx_fabric_init(arx_fabric *f, const arx_host *host);

/* Reads the ports, and starts to look for neighbours. */
arx_status arx_fabric_open(arx_fabric *f, const arx_config *config, arx_error *error);
arx_status arx_fabric_rescan(arx_fabric *f, arx_error *error);

/* Serves the sockets that are ready, the timers that are due, and the data path. Returns whether the data
 * path did any work. */
bool arx_fabric_serve(arx_fabric *f, const arx_watch *ready, size_t count);

/* Runs the data path once, if the lock is free and nobody waits for it. Returns whether there was work. */
bool arx_fabric_try_work(arx_fabric *f, uint64_t now);

/* The three steps of an exit. If the process has `failed`, it does not stay on as a relay. arx_fabric_linger
 * returns how long to wait before calling it again, or 0 when it is done; the fabric must be served
 * meanwhile. */
void arx_fabric_leave(arx_fabric *f, bool failed);
uint64_t arx_fabric_linger(arx_fabric *f);
void arx_fabric_close(arx_fabric *f);

#ifdef __cplusplus
}
#endif
#endif
