/* The ranks of a communicator agree whether they are cabled as a ring, knowing only its id and its size.
 *
 * Their views of the cabling can differ. So each rank publishes a ballot as an attribute
 * (transport/attributes.h), and later sets it to yes or no, once. The result is yes only if all ranks have
 * voted yes on the same set of ballots. A rank that votes no therefore waits for nobody, and a rank that
 * votes yes has seen every other rank's ballot. No two ranks get different results, whatever fails.
 *
 * None of these calls blocks. Only one thread at a time may use a vote. */
#ifndef ARX_NET_PLUGIN_VOTE_H
#define ARX_NET_PLUGIN_VOTE_H

#include "transport/attributes.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_VOTERS = 8 };

/* One rank's state in a vote. The caller provides the memory, and must not touch the contents. */
typedef struct arx_vote {
  uint64_t group, ballot, choice; /* `ballot` is the id of this rank's attribute, and `choice` its value */
  size_t size;
  uint64_t waited, checked_at; /* nanoseconds spent waiting for other ranks, and when that was updated */
  arx_found_attribute voters[ARX_MAX_VOTERS];
} arx_vote;

/* Publishes an undecided ballot. If the node has no room for another attribute, this rank votes no. `group`
 * is the communicator's id, and may be used again. `size` counts its ranks, at most ARX_MAX_VOTERS. */
void arx_vote_open(arx_vote *vote, uint64_t group, size_t size);

/* Tries to vote, and returns whether this rank has voted. Call it until it returns true, which takes at most
 * ARX_LANE_TIMEOUT_MS. */
bool arx_vote_cast(arx_vote *vote);

/* Once this rank has voted, gives the result in `ring`, or ARX_AGAIN while votes are missing. Fails once
 * repeated calls have waited ARX_TIMEOUT_S for an unreachable rank. For a rank that is running or frozen, the
 * limit is ARX_ACCEPT_TIMEOUT_S. It may be called again after a failure. */
arx_status arx_vote_count(arx_vote *vote, bool *ring, arx_error *error);

/* Withdraws the ballot: a rank that has no result yet may now get a no. */
void arx_vote_close(arx_vote *vote);

#ifdef __cplusplus
}
#endif
#endif
