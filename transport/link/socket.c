/* Whole messages over a stream socket, without ever blocking. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "transport/link/internal.h"

/* The sizes of an arx_socket's buffers in user space. Only the pages that are touched take up memory, and an
 * RDMA lane sends so little on its socket that it touches only a few. */
enum { IN_BYTES = 256 << 10, OUT_BYTES = 512 << 10 };
static_assert(IN_BYTES >= 2 * (sizeof(arx_envelope) + ARX_BULK_BYTES),
              "a partial message leaves room for its end");

bool arx_socket_open(arx_socket *socket, const arx_host *host, int fd) {
  char *buffers = malloc(IN_BYTES + OUT_BYTES);
  if (buffers) *socket = (arx_socket){.host = host, .fd = fd, .in = buffers, .out = buffers + IN_BYTES};
  return buffers != NULL;
}

void arx_socket_close(arx_socket *socket) {
  if (!socket->in) return;
  socket->host->close(socket->fd);
  free(socket->in);
  *socket = (arx_socket){.fd = -1, .failure = EBADF};
}

size_t arx_socket_room(const arx_socket *socket) { return OUT_BYTES - (socket->out_end - socket->out_start); }

static size_t transmit(arx_socket *socket, struct iovec *parts, size_t count) {
  ssize_t sent = socket->host->send(socket->fd, parts, count);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) socket->failure = errno;
  return sent < 0 ? 0 : (size_t)sent;
}

void arx_socket_send(arx_socket *socket, arx_message_type type, uint16_t credits, struct iovec head,
                     struct iovec body) {
  arx_envelope envelope = {(uint32_t)(head.iov_len + body.iov_len), (uint16_t)type, credits};
  struct iovec parts[] = {{&envelope, sizeof envelope}, head, body};
  size_t total = sizeof envelope + envelope.bytes;
  if (socket->failure || total > arx_socket_room(socket)) return;
  size_t sent = arx_socket_backlog(socket) ? 0 : transmit(socket, parts, 3);
  if (socket->out_end + total > OUT_BYTES) {
    memmove(socket->out, socket->out + socket->out_start, socket->out_end - socket->out_start);
    socket->out_end -= socket->out_start;
    socket->out_start = 0;
  }
  for (size_t i = 0; i < 3; i++) {
    size_t skip = sent < parts[i].iov_len ? sent : parts[i].iov_len, rest = parts[i].iov_len - skip;
    if (rest) memcpy(socket->out + socket->out_end, (char *)parts[i].iov_base + skip, rest);
    socket->out_end += rest;
    sent -= skip;
  }
}

void arx_socket_flush(arx_socket *socket) {
  if (socket->failure || !arx_socket_backlog(socket)) return;
  struct iovec rest = {socket->out + socket->out_start, socket->out_end - socket->out_start};
  socket->out_start += transmit(socket, &rest, 1);
  if (!arx_socket_backlog(socket)) socket->out_start = socket->out_end = 0;
}

bool arx_socket_fill(arx_socket *socket) {
  if (socket->in_start == socket->in_end || socket->in_start >= IN_BYTES / 2) {
    memmove(socket->in, socket->in + socket->in_start, socket->in_end - socket->in_start);
    socket->in_end -= socket->in_start;
    socket->in_start = 0;
  }
  if (socket->in_end == IN_BYTES) return false;
  ssize_t got = socket->host->receive(socket->fd, socket->in + socket->in_end, IN_BYTES - socket->in_end);
  if (got > 0) socket->in_end += (size_t)got;
  if (!socket->failure && got == 0) socket->failure = EPIPE;
  if (!socket->failure && got < 0 && errno != EAGAIN && errno != EINTR) socket->failure = errno;
  return got > 0;
}

const char *arx_socket_next(arx_socket *socket, size_t limit, arx_envelope *envelope) {
  size_t have = socket->in_end - socket->in_start;
  if (have < sizeof *envelope) return NULL;
  memcpy(envelope, socket->in + socket->in_start, sizeof *envelope);
  if (envelope->bytes > limit) socket->failure = EPROTO;
  if (envelope->bytes > limit || have < sizeof *envelope + envelope->bytes) return NULL;
  const char *body = socket->in + socket->in_start + sizeof *envelope;
  socket->in_start += sizeof *envelope + envelope->bytes;
  return body;
}
