/* A gate: the two sockets by which one port is found, in one address family. Both are bound to the
 * port's interface, so nothing listens on the others. */
#ifndef ARX_TRANSPORT_GATE_H
#define ARX_TRANSPORT_GATE_H

#include "transport/protocol.h"

typedef struct arx_gate {
  bool open;
  arx_port port;
  int family;
  int hello_fd, listen_fd;
  uint16_t tcp_port;
} arx_gate;

/* Listens on `wanted_tcp_port` if it can. False, with errno set, on failure. */
bool arx_gate_open(arx_gate *gate, const arx_port *port, int family, uint16_t udp_port,
                   uint16_t wanted_tcp_port);
void arx_gate_close(arx_gate *gate);
void arx_gate_broadcast(const arx_gate *gate, const arx_identity *self, uint16_t udp_port);

#endif
