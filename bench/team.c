#include "bench/team.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "bench/fatal.h"

#define POLL_EVERY (5 * ARX_MS)
static_assert(ARX_MAX_RANKS <= CLUSTER_MAX_MEMBERS, "a star holds all ranks");

atomic_bool team_lost_rank;
static cluster_listener rank_0; /* rank 0's listener; the other ranks use only its address */

static const char *address_text(void) {
  static char text[sizeof(arx_address_text) + 16];
  arx_address address;
  arx_address_from(&rank_0.at.any, NULL, &address);
  snprintf(text, sizeof text, "%s port %d", arx_address_show_host(&address).text,
           ntohs(rank_0.at.v4.sin_port));
  return text;
}

void team_locate_rank_0(const char *host, int port, bool listens) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  int status = getaddrinfo(host, NULL, &hints, &found);
  if (status) die("cannot find the master \"%s\": %s", host, gai_strerror(status));
  const struct addrinfo *best = found;
  while (best->ai_family != AF_INET && best->ai_next) best = best->ai_next;
  struct sockaddr_in *v4 = memcpy(&rank_0.at, best->ai_addr, best->ai_addrlen);
  freeaddrinfo(found);
  v4->sin_port = htons((uint16_t)port); /* sin6_port is at the same offset */
  /* Debian and Ubuntu resolve a box's own name to 127.0.1.1, which no other box can reach. */
  if (listens && v4->sin_family == AF_INET && v4->sin_addr.s_addr == htonl(0x7f000101))
    v4->sin_addr.s_addr = INADDR_ANY;
  if (!listens || (rank_0.fd = cluster_listen(&rank_0.at)) >= 0) return;
  const char *cause = strerror(errno);
  die("rank 0 cannot listen on %s: %s. MASTER_ADDR must be rank 0's box; --port takes another port",
      address_text(), cause);
}

static arx_status check_greeting(const cluster_star *star, cluster_greeting *got, arx_error *refusal) {
  if (cluster_check_version(&got->sender, refusal)) return refusal->status;
  if (got->size != star->size)
    return arx_fail(refusal, ARX_ERROR_USAGE, "rank %d has a world size of %d, and rank 0 of %d", got->from,
                    got->size, star->size);
  if (!got->from || got->from >= star->size || star->sockets[got->from] >= 0)
    return arx_fail(refusal, ARX_ERROR_USAGE, "two processes are rank %d", got->from);
  if (got->key == star->key) return ARX_OK;
  return arx_fail(refusal, ARX_ERROR_USAGE, "rank %d has other options or another --data file than rank 0",
                  got->from);
}

/* On rank 0: accepts the other ranks, and answers them with the text of `refusal`, which is empty if all is
 * well. Waits for all ranks even after a mistake, so that every rank can report the mistake. */
static void admit(team *ranks, uint64_t deadline, arx_error *refusal) {
  static bool has_met_before;         /* true after the first team, the supervisors', has formed */
  cluster_star arrived = ranks->star; /* in the order of arrival, whatever ranks they claim */
  cluster_greeting got;
  for (int free_slot;
       (free_slot = cluster_star_missing(&arrived)) != CLUSTER_NOBODY && arx_now() < deadline;) {
    const int fd = arrived.sockets[free_slot] = cluster_accept(&rank_0, &got);
    if (fd < 0)
      arx_sleep(POLL_EVERY);
    else if (has_met_before &&
             got.key != ranks->star.key) /* a rank of another benchmark is dropped, and is no error */
      cluster_close(&arrived.sockets[free_slot]);
    else if (!check_greeting(&ranks->star, &got, refusal))
      ranks->star.sockets[got.from] = fd;
  }
  if (!refusal->status && cluster_star_missing(&arrived) != CLUSTER_NOBODY) {
    arx_fail(refusal, ARX_ERROR_REMOTE, "these ranks did not reach %s within %d s:", address_text(),
             ranks->timeout_s);
    for (int rank = 1; rank < ranks->world; rank++)
      if (ranks->star.sockets[rank] < 0) arx_append(refusal->text, sizeof refusal->text, " %d", rank);
  }
  has_met_before = true;
  cluster_star_send(&arrived, refusal->text, sizeof refusal->text);
}

static void join_rank_0(team *ranks, uint64_t deadline, arx_error *refusal) {
  cluster_star *star = &ranks->star;
  int cause = ETIMEDOUT;
  for (bool had_joined = false;; had_joined = star->joined, arx_sleep(POLL_EVERY)) {
    const cluster_outcome outcome = cluster_star_join(star, &rank_0.at, refusal->text, sizeof refusal->text);
    if (outcome == CLUSTER_DONE) break;
    if (outcome == CLUSTER_BROKEN) cause = errno;
    /* Once connected, wait longer than rank 0 does, so that its list of missing ranks arrives. */
    if (star->joined && !had_joined) deadline = arx_now() + (uint64_t)(ranks->timeout_s + 1) * ARX_SECOND;
    if (had_joined && (!star->joined || arx_now() >= deadline))
      die("rank %d reached %s, but the other ranks did not all come", ranks->rank, address_text());
    if (arx_now() >= deadline)
      die("rank %d could not reach rank 0 at %s within %d s: %s", ranks->rank, address_text(),
          ranks->timeout_s, strerror(cause));
  }
  arx_clean_name(refusal->text, sizeof refusal->text);
}

void team_join(team *ranks, uint64_t key) {
  arx_error refusal = {0};
  ranks->star = cluster_star_new(ranks->world, ranks->rank, 0, key);
  (ranks->rank ? join_rank_0 : admit)(ranks, arx_now() + (uint64_t)ranks->timeout_s * ARX_SECOND, &refusal);
  if (refusal.text[0]) die("%s", refusal.text);
}

void team_gather(const team *ranks, const void *mine, void *all, size_t bytes) {
  /* The deadline is later than --timeout, so that a stalled back end is reported as a stall, not as a lost
   * rank. */
  const uint64_t deadline = arx_now() + (uint64_t)(ranks->timeout_s + 30) * ARX_SECOND;
  memmove((char *)all + bytes * (size_t)ranks->rank, mine, bytes);
  const int lost = cluster_star_gather(&ranks->star, all, bytes, deadline);
  if (lost == CLUSTER_NOBODY) return;
  atomic_store(&team_lost_rank, true);
  die("lost rank %d: %s", lost, strerror(errno));
}

uint64_t team_sum(const team *ranks, uint64_t mine) {
  uint64_t all[ARX_MAX_RANKS], sum = 0;
  team_gather(ranks, &mine, all, sizeof mine);
  for (int rank = 0; rank < ranks->world; rank++) sum += all[rank];
  return sum;
}

void team_barrier(const team *ranks) { team_sum(ranks, 0); }
