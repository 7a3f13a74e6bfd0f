#include "transport/common/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/rtnetlink.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "transport/common/config.h"

/* The TCP segment size of an RDMA lane's socket, which must work even where a switch drops jumbo frames. */
enum { SAFE_SEGMENT = 1200 };
enum {
  MAX_SOCKETS = 1024 /* more than all lanes and ports need */,
  SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC
};
/* The epoll data of wake_fd. A socket's data has its arx_watch: the source in the high half, and the index in
 * the low half. */
#define WAKE_EVENT UINT64_MAX

static int epoll_fd = -1, wake_fd = -1;

/* ---- A forked child must not keep the sockets. Its copy would hold a lane open after this process has died,
 * and the peers would think that the process is frozen. ---- */

static pthread_mutex_t fork_lock =
    PTHREAD_MUTEX_INITIALIZER; /* keeps a fork out until a new socket is listed */
static int sockets[MAX_SOCKETS], socket_count;

static void block_forks(void) { pthread_mutex_lock(&fork_lock); }
static void allow_forks(void) { pthread_mutex_unlock(&fork_lock); }

/* Puts a dummy in each socket's place. The descriptor numbers must stay taken, or the child's copy of the
 * fabric could use one that the child has reused for another file. */
static void replace_sockets_in_child(void) {
  if (socket_count) close(sockets[0]); /* makes room for the dummy */
  int dummy = socket_count ? eventfd(0, EFD_CLOEXEC) : -1, kept = 0;
  for (int i = 0; i < socket_count; i++) {
    if (sockets[i] == dummy)
      kept = 1;
    else if (dup3(dummy, sockets[i], O_CLOEXEC) < 0)
      close(sockets[i]);
  }
  if (dummy >= 0 && !kept) close(dummy);
  socket_count = 0;
  allow_forks();
}

static void watch_forks(void) { pthread_atfork(block_forks, allow_forks, replace_sockets_in_child); }

static int list_and_allow_forks(int fd) {
  if (fd >= 0 && socket_count == MAX_SOCKETS) {
    close(fd);
    errno = EMFILE;
    fd = -1;
  }
  if (fd >= 0) sockets[socket_count++] = fd;
  allow_forks();
  return fd;
}

static int new_socket(int family, int type) {
  block_forks();
  return list_and_allow_forks(socket(family, type | SOCKET_FLAGS, 0));
}

/* ---- The progress thread's wait ---- */

arx_status arx_linux_open(arx_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  epoll_fd = epoll_create1(EPOLL_CLOEXEC);
  wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (epoll_fd >= 0 && wake_fd >= 0 &&
      !epoll_ctl(epoll_fd, EPOLL_CTL_ADD, wake_fd, &(struct epoll_event){EPOLLIN, {.u64 = WAKE_EVENT}}))
    return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot make a descriptor: %m; raise `ulimit -n`");
}

void arx_linux_close(void) {
  if (epoll_fd >= 0) close(epoll_fd);
  if (wake_fd >= 0) close(wake_fd);
  epoll_fd = wake_fd = -1;
}

void arx_linux_wait(uint64_t nanoseconds) {
  struct timespec span = arx_timespec(nanoseconds);
  ppoll(&(struct pollfd){.fd = epoll_fd, .events = POLLIN}, 1, &span, NULL);
}

size_t arx_linux_ready(arx_watch ready[ARX_READY_AT_ONCE]) {
  struct epoll_event events[ARX_READY_AT_ONCE];
  size_t count = 0;
  for (int i = 0, all = epoll_wait(epoll_fd, events, ARX_READY_AT_ONCE, 0); i < all; i++) {
    uint64_t bits = events[i].data.u64;
    if (bits == WAKE_EVENT)
      eventfd_read(wake_fd, &(eventfd_t){0});
    else
      ready[count++] = (arx_watch){(arx_source)(bits >> 32), (uint32_t)bits};
  }
  return count;
}

/* ---- The functions of arx_host ---- */

static void wake(void) { eventfd_write(wake_fd, 1); }

/* Listening sockets are edge-triggered, so that one that cannot accept does not keep the thread awake. */
static bool watch_socket(int fd, arx_watch watch, bool output) {
  struct epoll_event event = {
      EPOLLIN | (output ? EPOLLOUT : 0) | (watch.source == ARX_ON_ACCEPT ? EPOLLET : 0),
      {.u64 = (uint64_t)watch.source << 32 | watch.index}};
  return !epoll_ctl(epoll_fd, EPOLL_CTL_MOD, fd, &event) || !epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

/* Also shuts the socket down: a child that is about to exec may hold the descriptor, and would keep the
 * connection open. */
static void close_socket(int fd) {
  int number = errno;
  if (fd < 0) return;
  epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
  shutdown(fd, SHUT_WR);
  block_forks();
  for (int i = 0; i < socket_count; i++)
    if (sockets[i] == fd) sockets[i] = sockets[--socket_count];
  close(fd);
  allow_forks();
  errno = number;
}

static int close_unless(bool ok, int fd) {
  if (!ok) close_socket(fd);
  return ok ? fd : -1;
}

static bool fill_random(void *bytes, size_t count) {
  ssize_t got;
  do got = getrandom(bytes, count, 0);
  while (got < 0 && errno == EINTR);
  return got == (ssize_t)count;
}

/* A box is one network namespace of one running kernel. */
static uint64_t this_box(void) {
  struct {
    char boot[40], host[64];
    uint64_t network;
  } box = {0};
  struct stat status;
  int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
  if (fd < 0 || read(fd, box.boot, sizeof box.boot) <= 0) gethostname(box.host, sizeof box.host);
  if (fd >= 0) close(fd);
  if (!stat("/proc/thread-self/ns/net", &status)) box.network = status.st_ino;
  return arx_hash(&box, sizeof box);
}

static bool set_option(int fd, int level, int option, int value) {
  return !setsockopt(fd, level, option, &value, sizeof value);
}

static bool bind_to_interface(int fd, const arx_port *port) {
  return !setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, port->netdev, sizeof port->netdev);
}

static int open_port_changes(void) {
  struct sockaddr_nl changes = {AF_NETLINK,
                                .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  int fd = new_socket(AF_NETLINK, SOCK_RAW); /* protocol 0 is NETLINK_ROUTE */
  return close_unless(fd >= 0 && !bind(fd, (struct sockaddr *)&changes, sizeof changes), fd);
}

static bool bind_to_address(int fd, const arx_port *port, const arx_address *address, uint16_t number) {
  arx_endpoint end;
  return !bind(fd, &end.any, arx_address_to(address, number, port->ifindex, &end));
}

/* Binds to any address of the port's interface. */
static bool bind_to_port(int fd, const arx_port *port, int family, uint16_t number) {
  static const arx_address any_v4 = {{[10] = 0xff, 0xff}}, any_v6;
  return (family == AF_INET || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) && bind_to_interface(fd, port) &&
         bind_to_address(fd, port, family == AF_INET ? &any_v4 : &any_v6, number);
}

/* Every process on the box shares the UDP port, and each gets every broadcast. */
static int open_hellos(const arx_port *port, int family, uint16_t udp_port) {
  int fd = new_socket(family, SOCK_DGRAM);
  return close_unless(fd >= 0 && set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                          set_option(fd, SOL_SOCKET, SO_BROADCAST, 1) &&
                          bind_to_port(fd, port, family, udp_port),
                      fd);
}

/* SO_REUSEADDR only lets the bind ignore an earlier process's connections in TIME_WAIT. Two sockets still
 * cannot listen on one TCP port. */
static int listen_on_port(const arx_port *port, int family, const arx_address *address, uint16_t tcp_port) {
  int fd = new_socket(family, SOCK_STREAM);
  return close_unless(fd >= 0 && set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                          (address ? bind_to_address(fd, port, address, tcp_port)
                                   : bind_to_port(fd, port, family, tcp_port)) &&
                          !listen(fd, ARX_MAX_LANES),
                      fd);
}

/* Binds or connects a Unix socket to the node's abstract name, which is private to the network namespace. */
static int open_on_box(uint64_t node, bool listens) {
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  int name_bytes = 1 + snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "arx-%016" PRIx64, node);
  socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)name_bytes);
  int fd = new_socket(AF_UNIX, SOCK_STREAM);
  if (fd < 0) return -1;
  if (!listens) return close_unless(!connect(fd, (struct sockaddr *)&name, length), fd);
  return close_unless(!bind(fd, (struct sockaddr *)&name, length) && !listen(fd, ARX_MAX_LANES), fd);
}

static int listen_on_box(uint64_t node) { return open_on_box(node, true); }

static int connect_to(const arx_dial *dial) {
  if (dial->kind == ARX_LANE_SAME_BOX) return open_on_box(dial->peer.node, false);
  arx_address to = {0};
  memcpy(to.bytes, dial->to.address, sizeof to.bytes);
  int fd = new_socket(arx_address_family(&to), SOCK_STREAM);
  if (fd < 0) return -1;
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  if (dial->kind != ARX_LANE_TCP && dial->kind != ARX_LANE_LAN)
    set_option(fd, IPPROTO_TCP, TCP_MAXSEG, SAFE_SEGMENT);
  if ((dial->binding == ARX_BIND_INTERFACE && !bind_to_interface(fd, dial->port)) ||
      (dial->binding != ARX_BIND_NONE && !bind_to_address(fd, dial->port, &dial->address, 0)))
    return close_unless(false, fd);
  arx_endpoint end;
  socklen_t length = arx_address_to(&to, dial->to.tcp_port, dial->port ? dial->port->ifindex : 0, &end);
  return close_unless(!connect(fd, &end.any, length) || errno == EINPROGRESS, fd);
}

static int accept_from(int listen_fd) {
  block_forks();
  int fd = list_and_allow_forks(accept4(listen_fd, NULL, NULL, SOCKET_FLAGS));
  if (fd >= 0) set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  return fd;
}

static void broadcast(int fd, const arx_port *port, int family, uint16_t udp_port, const arx_hello *hello) {
  /* Neither address is ever routed, and neither depends on the subnet. */
  static const arx_address everyone_v4 = {{[10] = 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
  static const arx_address everyone_v6 = {{0xff, 0x02, [15] = 1}};
  arx_endpoint to;
  socklen_t length =
      arx_address_to(family == AF_INET ? &everyone_v4 : &everyone_v6, udp_port, port->ifindex, &to);
  sendto(fd, hello, sizeof *hello, MSG_DONTWAIT, &to.any, length);
}

static ssize_t send_parts(int fd, struct iovec *parts, size_t count) {
  return sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static ssize_t receive(int fd, void *data, size_t capacity) { return recv(fd, data, capacity, MSG_DONTWAIT); }

static bool hung_up(int fd) { return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) > 0; }

/* Once the peer's buffer is full, nothing is in flight to acknowledge. Unanswered zero-window probes then
 * show that the peer is gone. */
static bool acknowledges(int fd, uint64_t nanoseconds) {
  struct tcp_info info = {0};
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}))
    return errno == EOPNOTSUPP; /* a Unix socket, whose peer is there until it closes */
  return info.tcpi_state == TCP_ESTABLISHED &&
         (info.tcpi_unacked ? info.tcpi_last_ack_recv * ARX_MS < nanoseconds : info.tcpi_probes < 2);
}

const arx_host arx_linux_host = {.now = arx_now,
                                 .sleep = arx_sleep,
                                 .wake = wake,
                                 .random = fill_random,
                                 .box_name = arx_box_name,
                                 .box_id = this_box,
                                 .scan = arx_ports_scan_with,
                                 .verbs = arx_verbs_load,
                                 .hold_device = arx_verbs_hold,
                                 .release_device = arx_verbs_release,
                                 .next_hop = arx_next_hop_find,
                                 .open_port_changes = open_port_changes,
                                 .open_hellos = open_hellos,
                                 .listen = listen_on_port,
                                 .listen_on_box = listen_on_box,
                                 .dial = connect_to,
                                 .accept = accept_from,
                                 .read_port_changes = arx_changes_read,
                                 .broadcast = broadcast,
                                 .send = send_parts,
                                 .receive = receive,
                                 .hung_up = hung_up,
                                 .acknowledges = acknowledges,
                                 .watch = watch_socket,
                                 .close = close_socket};
