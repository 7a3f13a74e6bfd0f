/* The kernel's word of changes to interfaces and addresses, and whether one can concern this box's ports. */
#ifndef ARX_TOPOLOGY_CHANGES_H
#define ARX_TOPOLOGY_CHANGES_H

#include "topology/ports.h"

/* Takes what waits on a netlink socket, or the first of it. False if none of that can have changed `ports`.
 */
bool arx_changes_read(int fd, const arx_port_settings *settings, const arx_ports *ports);

#endif
