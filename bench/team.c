#include "bench/team.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/fatal.h"

typedef enum direction { IN, OUT } direction;

typedef struct hello {
  char magic[8];
  uint64_t key;
  int32_t rank, world;
} hello;

atomic_bool team_lost_rank;

static const char magic[8] = {'a', 'r', 'x', 'b', 'e', 'n', 'c', 'h'};

static socklen_t address_bytes(const meeting *place) {
  return place->address.any.sa_family == AF_INET ? sizeof place->address.v4 : sizeof place->address.v6;
}

static in_port_t *port_of(meeting *place) {
  return place->address.any.sa_family == AF_INET ? &place->address.v4.sin_port : &place->address.v6.sin6_port;
}

static const char *describe(meeting *place) {
  static char text[NI_MAXHOST + 16];
  if (getnameinfo(&place->address.any, address_bytes(place), text, NI_MAXHOST, NULL, 0, NI_NUMERICHOST))
    text[0] = '\0';
  arx_append(text, sizeof text, " port %d", ntohs(*port_of(place)));
  return text;
}

static int open_socket(const meeting *place) {
  int fd = socket(place->address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
  if (fd < 0) die("cannot open a socket: %s", strerror(errno));
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on); /* a listener passes it on */
  return fd;
}

static void start_listening(meeting *place) {
  socklen_t bytes = address_bytes(place);
  place->listener = open_socket(place);
  if (bind(place->listener, &place->address.any, bytes) || listen(place->listener, 4 * ARX_MAX_RANKS) ||
      getsockname(place->listener, &place->address.any, &bytes)) {
    const char *cause = strerror(errno);
    die("rank 0 cannot listen on %s: %s. MASTER_ADDR must be rank 0's box; --port takes another port",
        describe(place), cause);
  }
}

meeting meeting_at(const char *host, int port, bool listens) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  int status = getaddrinfo(host, NULL, &hints, &found);
  if (status) die("cannot find the master \"%s\": %s", host, gai_strerror(status));
  const struct addrinfo *best = found;
  while (best->ai_family != AF_INET && best->ai_next) best = best->ai_next;
  meeting place = {.listener = -1};
  memcpy(&place.address, best->ai_addr, best->ai_addrlen);
  freeaddrinfo(found);
  *port_of(&place) = htons((uint16_t)port);
  /* Debian and Ubuntu resolve a box's own name to 127.0.1.1, where no other box could reach it. */
  const in_addr_t own_name = 0x7f000101;
  if (listens && place.address.any.sa_family == AF_INET &&
      place.address.v4.sin_addr.s_addr == htonl(own_name))
    place.address.v4.sin_addr.s_addr = htonl(INADDR_ANY);
  if (listens) start_listening(&place);
  return place;
}

meeting meeting_next(const meeting *first, const team *ranks) {
  meeting place = {.address = first->address, .listener = -1};
  uint64_t mine[2] = {0}, all[ARX_MAX_RANKS][2];
  if (ranks->rank == 0) {
    *port_of(&place) = 0;
    start_listening(&place);
    mine[0] = *port_of(&place);
    if (getrandom(&mine[1], sizeof mine[1], 0) < 0) mine[1] = arx_now();
  }
  team_gather(ranks, mine, all, sizeof mine);
  *port_of(&place) = (in_port_t)all[0][0];
  place.key = all[0][1];
  return place;
}

void meeting_close(meeting *place) {
  if (place->listener >= 0) close(place->listener);
  place->listener = -1;
}

/* Makes the socket's next accept, connect, send or receive end by `deadline`. Returns the socket. */
static int until(uint64_t deadline, int fd) {
  const uint64_t now = arx_now(), left = deadline > now ? deadline - now : 0;
  const struct timeval limit = {(time_t)(left / ARX_SECOND), (suseconds_t)(left % ARX_SECOND / ARX_US) | 1};
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  return fd;
}

static bool transfer(int fd, direction way, void *data, size_t bytes, uint64_t deadline) {
  for (char *at = data; bytes;) {
    ssize_t moved = way == IN ? recv(until(deadline, fd), at, bytes, 0)
                              : send(until(deadline, fd), at, bytes, MSG_NOSIGNAL);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return errno = !moved ? ECONNRESET : errno == EAGAIN ? ETIMEDOUT : errno, false;
    at += moved, bytes -= (size_t)moved;
  }
  return true;
}

static _Noreturn void die_of_absence(const team *ranks, meeting *place) {
  char missing[128] = "";
  for (int rank = 1; rank < ranks->world; rank++)
    if (ranks->peers[rank] < 0) arx_append(missing, sizeof missing, " %d", rank);
  die("these ranks did not reach %s within %d s:%s", describe(place), ranks->timeout_s, missing);
}

/* Waits for everybody even after a mistake, so that all ranks can name it. */
static void admit(team *ranks, meeting *place, uint64_t deadline, char verdict[ARX_ERROR_BYTES]) {
  int arrived[ARX_MAX_RANKS];
  for (int count = 1; count < ranks->world;) {
    hello peer;
    const int fd = accept4(until(deadline, place->listener), NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 && arx_now() >= deadline) verdict[0] ? die("%s", verdict) : die_of_absence(ranks, place);
    if (fd < 0) continue;
    if (!transfer(fd, IN, &peer, sizeof peer, arx_now() + 2 * ARX_SECOND) ||
        memcmp(peer.magic, magic, sizeof magic) != 0) {
      close(fd);
      continue;
    }
    arrived[count++] = fd;
    if (peer.world != ranks->world)
      snprintf(verdict, ARX_ERROR_BYTES, "rank %d has a world size of %d, and rank 0 of %d", peer.rank,
               peer.world, ranks->world);
    else if (peer.rank < 1 || peer.rank >= ranks->world || ranks->peers[peer.rank] >= 0)
      snprintf(verdict, ARX_ERROR_BYTES, "two processes are rank %d", peer.rank);
    else if (peer.key != place->key)
      snprintf(verdict, ARX_ERROR_BYTES,
               "rank %d has other options, another --data file or another version of arx than rank 0",
               peer.rank);
    else
      ranks->peers[peer.rank] = fd;
  }
  for (int i = 1; i < ranks->world; i++) transfer(arrived[i], OUT, verdict, ARX_ERROR_BYTES, deadline);
}

static void call_on_root(team *ranks, meeting *place, uint64_t deadline, char verdict[ARX_ERROR_BYTES]) {
  const uint64_t pause = 20 * ARX_MS;
  while (connect(ranks->peers[0] = until(deadline, open_socket(place)), &place->address.any,
                 address_bytes(place))) {
    const char *cause = strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
    close(ranks->peers[0]);
    if (arx_now() + 2 * pause > deadline)
      die("rank %d could not reach rank 0 at %s within %d s: %s", ranks->rank, describe(place),
          ranks->timeout_s, cause);
    arx_sleep(pause);
  }
  hello mine = {.key = place->key, .rank = ranks->rank, .world = ranks->world};
  memcpy(mine.magic, magic, sizeof magic);
  deadline = arx_now() + (uint64_t)ranks->timeout_s * ARX_SECOND;
  if (!transfer(ranks->peers[0], OUT, &mine, sizeof mine, deadline) ||
      !transfer(ranks->peers[0], IN, verdict, ARX_ERROR_BYTES, deadline))
    die("rank %d reached %s, but the other ranks did not all come", ranks->rank, describe(place));
  arx_clean_name(verdict, ARX_ERROR_BYTES);
}

void team_join(team *ranks, meeting *place) {
  char verdict[ARX_ERROR_BYTES] = "";
  uint64_t deadline = arx_now() + (uint64_t)ranks->timeout_s * ARX_SECOND;
  for (int rank = 0; rank < ARX_MAX_RANKS; rank++) ranks->peers[rank] = -1;
  if (ranks->rank == 0)
    admit(ranks, place, deadline, verdict);
  else
    call_on_root(ranks, place, deadline, verdict);
  meeting_close(place);
  if (verdict[0]) die("%s", verdict);
}

static void exchange(const team *ranks, int peer, direction way, void *data, size_t bytes) {
  /* Longer than a stalled back end may take, so that the stall is what gets reported. */
  uint64_t deadline = arx_now() + (uint64_t)(ranks->timeout_s + 30) * ARX_SECOND;
  if (transfer(ranks->peers[peer], way, data, bytes, deadline)) return;
  atomic_store(&team_lost_rank, true);
  die("lost rank %d: %s", peer, strerror(errno));
}

void team_gather(const team *ranks, const void *mine, void *all, size_t bytes) {
  char *parts = all;
  size_t total = bytes * (size_t)ranks->world;
  memmove(parts + bytes * (size_t)ranks->rank, mine, bytes);
  if (ranks->rank) {
    exchange(ranks, 0, OUT, parts + bytes * (size_t)ranks->rank, bytes);
    exchange(ranks, 0, IN, all, total);
    return;
  }
  for (int rank = 1; rank < ranks->world; rank++)
    exchange(ranks, rank, IN, parts + bytes * (size_t)rank, bytes);
  for (int rank = 1; rank < ranks->world; rank++) exchange(ranks, rank, OUT, all, total);
}

uint64_t team_sum(const team *ranks, uint64_t mine) {
  uint64_t all[ARX_MAX_RANKS], sum = 0;
  team_gather(ranks, &mine, all, sizeof mine);
  for (int rank = 0; rank < ranks->world; rank++) sum += all[rank];
  return sum;
}

void team_barrier(const team *ranks) { team_sum(ranks, 0); }
