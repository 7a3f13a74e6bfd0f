/* Filters the kernel's notifications of changed interfaces and addresses. */
#ifndef ARX_TOPOLOGY_CHANGES_H
#define ARX_TOPOLOGY_CHANGES_H

#include "topology/ports.h"

/* Reads a few of the notifications on a netlink socket. True if one may have changed `ports`, or was lost. */
bool arx_changes_read(int fd, const arx_port_settings *settings, const arx_ports *ports);

#endif
