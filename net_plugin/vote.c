#include "net_plugin/vote.h"

#include "base/clock.h"

/* A ballot's value is UNDECIDED, NO, or a yes. A yes is the sum of the ids of all ballots that the voter
 * found, made odd to differ from UNDECIDED and NO. Ids are random, so two yeses are equal only if both voters
 * found the same ballots, even if an earlier vote had the same `group`. */
enum { UNDECIDED = 0, NO = 2 };
enum { BALLOT_KIND = 1, MAX_BALLOTS = 256 /* for one `group`, counting those of ended processes */ };

void arx_vote_open(arx_vote *vote, uint64_t group, size_t size) {
  uint64_t ballot = arx_attribute_publish(BALLOT_KIND, group, UNDECIDED);
  *vote = (arx_vote){group, ballot, ballot ? UNDECIDED : NO, size, .checked_at = arx_fabric_wait_state().now};
}

void arx_vote_close(arx_vote *vote) {
  arx_attribute_withdraw(vote->ballot);
  *vote = (arx_vote){.choice = NO};
}

/* Adds the time since the last call to `waited`. A gap of a second or more is not added, since the caller was
 * not polling then. */
static arx_wait_state count_waiting_time(arx_vote *vote) {
  arx_wait_state state = arx_fabric_wait_state();
  if (state.now < vote->checked_at + ARX_SECOND) vote->waited += state.now - vote->checked_at;
  vote->checked_at = state.now;
  return state;
}

/* Returns this rank's vote, or UNDECIDED. In a ring, exactly two of the other ranks are its neighbours. */
static uint64_t decide(arx_vote *vote) {
  arx_wait_state state = count_waiting_time(vote);
  arx_found_attribute ballots[MAX_BALLOTS];
  size_t count = arx_attribute_find(BALLOT_KIND, vote->group, ballots, MAX_BALLOTS), found = 0,
         neighbours = 0;
  uint64_t sum = 0;
  bool has_own = false;
  for (const arx_found_attribute *ballot = ballots; ballot < ballots + count; ballot++) {
    if (ballot->gone) continue;
    if (ballot->value == NO || found == vote->size) return NO;
    vote->voters[found++] = *ballot;
    sum += ballot->id;
    has_own |= ballot->id == vote->ballot;
    neighbours += ballot->hops == 1;
  }
  if (neighbours > 2) return NO;
  bool all_found = found == vote->size && has_own;
  if (vote->waited < state.lane_timeout && !(all_found && state.settled)) return UNDECIDED;
  return all_found && neighbours == 2 ? sum | 1 : NO;
}

bool arx_vote_cast(arx_vote *vote) {
  if (vote->choice != UNDECIDED) return true;
  vote->choice = decide(vote);
  if (vote->choice == UNDECIDED) return false;
  arx_attribute_update(vote->ballot, vote->choice);
  vote->waited = 0;
  return true;
}

/* Reads a voter's current choice. A withdrawn ballot is a no. A voter counts as undecided while it is off the
 * fabric's map. It also does while the map has an older link-state record of it than the one in which its
 * ballot was found. */
static uint64_t choice_of(const arx_found_attribute *voter) {
  uint64_t choice = NO;
  return arx_attribute_read(voter->node, voter->id, &choice) < voter->version ? UNDECIDED : choice;
}

arx_status arx_vote_count(arx_vote *vote, bool *ring, arx_error *error) {
  *ring = false;
  if (vote->choice == NO) return ARX_OK;
  uint64_t awaited = 0;
  for (size_t i = 0; i < vote->size; i++) {
    uint64_t choice = choice_of(&vote->voters[i]);
    if (choice != UNDECIDED && choice != vote->choice) return ARX_OK;
    if (choice == UNDECIDED) awaited = vote->voters[i].node;
  }
  *ring = !awaited;
  if (*ring) return ARX_OK;
  count_waiting_time(vote);
  arx_status status =
      arx_fabric_check_wait(awaited, vote->waited, "to say whether it sees a ring too", error);
  if (status != ARX_AGAIN) vote->waited = 0;
  return status;
}
