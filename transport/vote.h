/* The members of a group agree whether they are cabled as a ring, knowing only the group's name and size.
 *
 * Their maps can differ, so each posts a ballot in its account, and marks it once. The answer is yes only if
 * all have marked theirs for the same ballots. So a member that votes no waits for nobody, and one that votes
 * yes has seen that all the others will vote. No two members get different answers, whatever fails.
 *
 * None of these calls blocks. Those on one vote come from one thread at a time. */
#ifndef ARX_TRANSPORT_VOTE_H
#define ARX_TRANSPORT_VOTE_H

#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_VOTERS = 8 };

/* The caller keeps it, and only these calls look inside. */
typedef struct arx_vote {
  struct arx_ballot *ballot; /* NULL: this process does not take part, which is a no */
  size_t size;
  uint64_t waited, looked_at;
  struct arx_voter {
    uint64_t node, version, ticket; /* the version of the account in which that ballot was found */
  } voters[ARX_MAX_VOTERS];
} arx_vote;

/* Posts a ballot, if there is room. `size` is at most ARX_MAX_VOTERS. A name may be used again. */
void arx_vote_open(arx_vote *vote, uint64_t group, size_t size);

/* Returns whether the ballot is marked. Call it until it is, which takes at most ARX_LANE_TIMEOUT_MS. */
bool arx_vote_cast(arx_vote *vote);

/* After that: ARX_AGAIN while the answer is open. It fails once the calls have waited ARX_TIMEOUT_S for a
 * member that is out of reach, or ARX_ACCEPT_TIMEOUT_S for a frozen one, and can then be asked again. */
arx_status arx_vote_count(arx_vote *vote, bool *ring, arx_error *error);

/* Ends the group: a member that has no answer yet may now get a no. */
void arx_vote_close(arx_vote *vote);

#ifdef __cplusplus
}
#endif
#endif
