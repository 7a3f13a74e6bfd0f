/* Broadcasts on ports that have no IP address.
 *
 * Ethernet frames need root, and pass any firewall. IPv6 link-local multicast needs no privilege, but
 * NetworkManager and many netplans turn it off. So each port speaks in both ways, where it can. */
#ifndef ARX_CLI_SETUP_CHANNELS_H
#define ARX_CLI_SETUP_CHANNELS_H

#include <poll.h>

#include "cli/setup/box.h"

enum { SETUP_WAYS = 2, SETUP_UDP_HEADERS = 48 /* IPv6's and UDP's, in bytes */ };

typedef struct setup_channels {
  const setup_box *box;
  uint16_t udp_port;
  struct pollfd sockets[SETUP_WAYS * SETUP_MAX_PORTS]; /* each port's in turn; -1 where there is none */
} setup_channels;

arx_status setup_open_channels(setup_channels *channels, const setup_box *box, arx_error *error);
void setup_close_channels(setup_channels *channels);

/* Pads the message to fill `mtu`, unless that is 0. It may be lost. */
void setup_broadcast(const setup_channels *channels, unsigned port, const void *bytes, size_t length,
                     size_t mtu);

/* The full length of the next message that has come to the port, or -1 if there is none. */
long setup_receive(const setup_channels *channels, unsigned port, void *bytes, size_t capacity);

/* Returns once a message or a signal has come, or after the time. */
void setup_await_message(setup_channels *channels, int milliseconds);

#endif
