/* The ranks of a communicator agree whether they are cabled as a ring, knowing only its id and its size.
 *
 * Their maps can differ, so each publishes a ballot as an attribute, and casts it once. The result is yes
 * only if all have voted yes on the same set of ballots. So a rank that votes no waits for nobody, and one
 * that votes yes has seen that all the others will vote. No two ranks get different results, whatever fails.
 *
 * None of these calls blocks. Those on one vote come from one thread at a time. */
#ifndef ARX_NET_PLUGIN_VOTE_H
#define ARX_NET_PLUGIN_VOTE_H

#include "transport/attributes.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_VOTERS = 8 };

/* The caller keeps it, and only these calls look inside. */
typedef struct arx_vote {
  uint64_t group, ballot, choice; /* `ballot` is the id of this rank's attribute, and `choice` its value */
  size_t size;
  uint64_t waited, checked_at;
  arx_found_attribute voters[ARX_MAX_VOTERS];
} arx_vote;

/* Publishes a ballot; with no room for one, this rank votes no. `size` is at most ARX_MAX_VOTERS. A group's
 * number may be used again. */
void arx_vote_open(arx_vote *vote, uint64_t group, size_t size);

/* Returns whether this rank has voted. Call it until it has, which takes at most ARX_LANE_TIMEOUT_MS. */
bool arx_vote_cast(arx_vote *vote);

/* After that: ARX_AGAIN while the result is open. It fails once the calls have waited ARX_TIMEOUT_S for a
 * rank that is out of reach, or ARX_ACCEPT_TIMEOUT_S for a frozen one, and can then be called again. */
arx_status arx_vote_count(arx_vote *vote, bool *ring, arx_error *error);

/* Withdraws the ballot: a rank that has no result yet may now get a no. */
void arx_vote_close(arx_vote *vote);

#ifdef __cplusplus
}
#endif
#endif
