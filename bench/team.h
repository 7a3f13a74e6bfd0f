/* Lets ranks exchange a few bytes over TCP, through rank 0. Every wait has a limit, and a failure dies. */
#ifndef ARX_BENCH_TEAM_H
#define ARX_BENCH_TEAM_H

#include <arx/arx.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct meeting {
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
  } address;
  int listener; /* on rank 0; else -1 */
  uint64_t key; /* ranks with another are refused */
} meeting;

typedef struct team {
  int rank, world, timeout_s;
  int peers[ARX_MAX_RANKS];
} team;

/* Port 0 takes a free one. */
meeting meeting_at(const char *host, int port, bool listens);

/* Collective: a fresh port on rank 0, where other processes of the same ranks can form a team. */
meeting meeting_next(const meeting *first, const team *ranks);
void meeting_close(meeting *place);

/* Takes `rank`, `world` and `timeout_s` from `ranks`, and closes the meeting. */
void team_join(team *ranks, meeting *place);

extern atomic_bool team_lost_rank; /* set before this process dies of another's end */

void team_gather(const team *ranks, const void *mine, void *all, size_t bytes);
void team_barrier(const team *ranks);
uint64_t team_sum(const team *ranks, uint64_t mine);

#endif
