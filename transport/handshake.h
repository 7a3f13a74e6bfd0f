/* From a new socket to a lane that is up. */
#ifndef ARX_TRANSPORT_HANDSHAKE_H
#define ARX_TRANSPORT_HANDSHAKE_H

#include "transport/lane.h"

typedef struct arx_dial {
  arx_identity peer;
  arx_lane_kind kind;
  const arx_port *port, *peer_port; /* NULL within a box, and when dialling a hint */
  arx_address address, peer_address;
  uint16_t tcp_port;
  uint32_t mtu;
  uint64_t candidate;
} arx_dial;

/* False, with errno set, if no lane could be begun. */
bool arx_handshake_dial(arx_fabric *f, const arx_dial *dial);

/* The listener for processes on this box, or -1. */
int arx_handshake_listen_on_box(const arx_fabric *f);
void arx_handshake_accept(arx_fabric *f, int listener);

/* False if the message is malformed. */
bool arx_handshake_join(arx_lane *lane, const void *data, size_t bytes);
void arx_handshake_done(arx_lane *lane);

/* Checks a port from the wire, and makes its names safe to print. */
bool arx_port_parse(arx_port *port);

#endif
