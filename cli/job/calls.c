#include "cli/job/calls.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LONGEST_PROBE_GAP_S = 5 };

static int new_socket(void) { return socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

static void set_option(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

void job_hang_up(int *fd) {
  const int number = errno;
  if (*fd >= 0) close(*fd);
  *fd = -1;
  errno = number;
}

int job_listen(int port) {
  const struct sockaddr_in any = {AF_INET, htons((uint16_t)port)};
  int fd = new_socket();
  if (fd < 0) return fd;
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(fd, (const struct sockaddr *)&any, sizeof any) || listen(fd, SOMAXCONN)) job_hang_up(&fd);
  return fd;
}

int job_dial(struct in_addr address, int port) {
  const struct sockaddr_in to = {AF_INET, htons((uint16_t)port), address};
  int fd = new_socket();
  if (fd >= 0 && connect(fd, (const struct sockaddr *)&to, sizeof to) && errno != EINPROGRESS)
    job_hang_up(&fd);
  return fd;
}

job_outcome job_note_send(int fd, const job_note *note) {
  const ssize_t sent = send(fd, note, sizeof *note, MSG_NOSIGNAL);
  if (sent == sizeof *note) return JOB_DONE;
  return sent < 0 && errno == EAGAIN ? JOB_PENDING : JOB_BROKEN;
}

/* A note is far smaller than a segment, and at most two go one way, so a part of one is no launcher's. */
job_outcome job_note_receive(int fd, job_note *note) {
  errno = 0;
  if (recv(fd, note, sizeof *note, 0) == sizeof *note) return JOB_DONE;
  return errno == EAGAIN ? JOB_PENDING : JOB_BROKEN;
}

void job_limit_silence(int fd, int seconds) {
  const int gap = seconds < 2 * LONGEST_PROBE_GAP_S ? 1 : LONGEST_PROBE_GAP_S;
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, gap);
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, gap);
  set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * seconds);
}
