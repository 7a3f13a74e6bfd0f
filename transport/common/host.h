/* arx_host is the operating system as a fabric sees it: the clock, randomness, devices and sockets.
 *
 * No layer reaches any of these in another way. linux.c implements it for real, and tests/transport/sim in
 * memory, on a virtual clock. Only `sleep` and `scan` block. Failure is -1, NULL or false, with errno set. */
#ifndef ARX_TRANSPORT_COMMON_HOST_H
#define ARX_TRANSPORT_COMMON_HOST_H

#include <sys/uio.h>

#include "topology/next_hop.h"
#include "topology/verbs.h"
#include "transport/common/protocol.h"

/* What a watched socket is for. */
typedef enum arx_source { ARX_ON_PORT_CHANGE, ARX_ON_HELLO, ARX_ON_ACCEPT, ARX_ON_LANE } arx_source;

typedef struct arx_watch {
  arx_source source;
  uint32_t index; /* a lane's id, or an index into arx_wireup's `all_sockets` */
} arx_watch;

/* What a lane's socket is bound to before it connects. */
typedef enum arx_binding {
  ARX_BIND_NONE,      /* nothing; the socket goes to the peer's arx_hint, probably over the LAN */
  ARX_BIND_ADDRESS,   /* the lane's address; the kernel picks the interface */
  ARX_BIND_INTERFACE, /* the lane's address and interface */
} arx_binding;

/* One attempt to connect a lane's socket. `mtu` is the RoCE MTU to try, and `trial` is as in arx_join. */
typedef struct arx_dial {
  arx_identity peer;
  arx_lane_kind kind;
  const arx_port *port, *peer_port; /* NULL within a box; of the fallback lanes, a LAN lane has `port` */
  arx_address address, peer_address;
  arx_binding binding;
  arx_hint to;              /* where the socket connects to */
  uint64_t connect_timeout; /* nanoseconds */
  uint32_t mtu;
  bool trial;
} arx_dial;

typedef struct arx_host {
  uint64_t (*now)(void);
  void (*sleep)(uint64_t nanoseconds);
  void (*wake)(void); /* wakes the progress thread */
  bool (*random)(void *bytes, size_t count);
  const char *(*box_name)(void);
  uint64_t (*box_id)(void);

  arx_status (*scan)(const arx_port_settings *settings, arx_link_choice choice, arx_ports *ports,
                     arx_error *error);
  void (*ask_for_scan)(void); /* has another thread call arx_fabric_rescan soon */
  const arx_verbs *(*verbs)(void);
  struct ibv_context *(*hold_device)(const char *name); /* as arx_verbs_hold */
  void (*release_device)(struct ibv_context *context);
  arx_next_hop (*next_hop)(const arx_port *port, const arx_address *from, const arx_address *to,
                           uint16_t udp_port);

  /* The six functions up to `accept` return a socket. */
  int (*open_port_changes)(void); /* readable after each change of a link or an address */
  int (*open_hellos)(const arx_port *port, int family, uint16_t udp_port);
  /* Listens at `address` on any interface. With a NULL `address`, listens on the port's interface alone. */
  int (*listen)(const arx_port *port, int family, const arx_address *address, uint16_t tcp_port);
  int (*listen_on_box)(uint64_t node);
  int (*dial)(const arx_dial *dial);
  int (*accept)(int listen_fd);

  /* Reads from the socket of open_port_changes. As arx_changes_read. */
  bool (*read_port_changes)(int fd, const arx_port_settings *settings, arx_ports *ports);
  void (*broadcast)(int fd, const arx_port *port, int family, uint16_t udp_port, const arx_hello *hello);
  ssize_t (*send)(int fd, struct iovec *parts, size_t count);
  ssize_t (*receive)(int fd, void *data, size_t capacity);
  bool (*hung_up)(int fd); /* whether the peer has closed, even if its last bytes are unread */
  /* Whether the peer's kernel answers: either nothing is unacknowledged, or an ACK came within the last
   * `nanoseconds`. */
  bool (*acknowledges)(int fd, uint64_t nanoseconds);
  /* Reports the socket to arx_fabric_serve when it is readable and, with `output`, when it is writable. */
  bool (*watch)(int fd, arx_watch watch, bool output);
  void (*close)(int fd); /* preserves errno, and ignores -1 */
} arx_host;

#endif
