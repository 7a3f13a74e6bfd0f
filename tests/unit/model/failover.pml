/* A flow's epochs (transport/flow/sender.c, receiver.c), with two direct lanes and a relayed path.
 *
 * The receiver reuses one buffer. A lane's ends close at different times, and a write on the wire lands
 * as long as the receiver's end is open; parts of it may land earlier. SYNCs are lost at will and repeated; frames are lost when the
 * route changes. Checked: every message arrives once and in order, nothing lands in a buffer that is not
 * posted for it, the sender lets go only of what has arrived, and the flow ends complete.
 * With -DBROKEN the receiver ignores fences, and a stale write must land. */
#define MESSAGES 3
#define CHANGES 3
#define RELAYED 2
#define NONE 3
#define LOST 255

chan wire[2] = [2] of { byte };             /* writes on each direct lane: the message */
chan frames = [2] of { byte, byte };        /* epoch, message */
chan cts = [2] of { byte, byte, bool };  /* epoch, completed, whether the next is posted */
chan syncs = [1] of { byte, byte, byte };   /* SYNC: epoch, fenced lane, its writes */

bool near_open[2] = true, far_open[2] = true;
byte posted_on[2], seen_on[2];
byte landed[2] = LOST; /* the newest write that the hardware may yet acknowledge */

byte epoch = 1, route, fenced = NONE, done, issued, cleared, changes;
bool syncing = true;

byte its_epoch, fence_lane = NONE, fence_writes, completed;
bool its_syncing, is_posted, has_news;

inline land(message) {
  assert(is_posted && message == completed);
  completed++;
  is_posted = false;
  has_news = true
}

inline reroute(to) {
  changes++;
  route = to;
  epoch++;
  syncing = true;
  landed[0] = LOST;
  landed[1] = LOST
}

active proctype sender() {
  byte e, c;
  bool p;
end:
  do
  :: d_step { syncing && len(syncs) == 0 && its_epoch < epoch ->
       syncs!epoch, fenced, (fenced < RELAYED -> (near_open[fenced] -> posted_on[fenced] : LOST) : 0) }
  :: d_step { cts?e, c, p ->
       if
       :: e == epoch ->
          if
          :: syncing -> assert(c >= done); syncing = false; issued = c; fenced = route
          :: else
          fi;
          cleared = c + p;
          done = (c > done -> c : done)
       :: else
       fi;
       e = 0; c = 0; p = false }
  :: d_step { !syncing && issued < cleared && route < RELAYED && len(wire[route % 2]) < 2 ->
       wire[route]!issued; posted_on[route]++; issued++ }
  :: d_step { !syncing && issued < cleared && route == RELAYED && len(frames) < 2 -> frames!epoch, issued; issued++ }
  :: d_step { !syncing && route < RELAYED && landed[route % 2] == done -> done++; assert(done <= completed) }
  /* A better route turns up, or the lane fails. */
  :: d_step { changes < CHANGES && route != 0 && near_open[0] -> reroute(0) }
  :: d_step { changes < CHANGES && route != 1 && near_open[1] -> reroute(1) }
  :: d_step { changes < CHANGES -> reroute(RELAYED) }
  :: d_step { changes < CHANGES && route < RELAYED -> near_open[route] = false; reroute(RELAYED) }
  /* The map tells the sender of a lane that the receiver has closed. */
  :: d_step { route < RELAYED && !far_open[route % 2] -> near_open[route] = false; reroute(RELAYED) }
  od
}

inline take_write(l) {
  wire[l]?m;
  if
  :: far_open[l] -> seen_on[l]++; land(m); landed[l] = (route == l && !syncing -> m : LOST)
  :: else
  fi;
  m = 0
}

/* Some words land, and the lane may close before the rest. The buffer must be this message's already. */
inline tear_write(l) {
  wire[l]?<m>;
  assert(is_posted && m == completed);
  m = 0
}

#ifdef BROKEN
#define FENCE_PASSED true
#else
#define FENCE_PASSED (fence_lane >= RELAYED || !far_open[fence_lane % 2] || seen_on[fence_lane % 2] >= fence_writes)
#endif

active proctype receiver() {
  byte e, l, m;
end:
  do
  :: d_step { !is_posted && completed < MESSAGES -> is_posted = true; has_news = true }
  :: d_step { len(wire[0]) && far_open[0] -> tear_write(0) }
  :: d_step { len(wire[1]) && far_open[1] -> tear_write(1) }
  :: d_step { len(wire[0]) -> take_write(0) }
  :: d_step { len(wire[1]) -> take_write(1) }
  :: d_step { frames?e, m -> if :: e == its_epoch -> land(m) :: else fi; e = 0; m = 0 }
  :: d_step { syncs?e, l, m ->
       if
       :: e > its_epoch ->
          its_epoch = e; its_syncing = true; fence_lane = l; fence_writes = m;
#ifndef BROKEN
          if :: m == LOST -> far_open[l] = false :: else fi
#endif
       :: else
       fi;
       e = 0; l = 0; m = 0 }
  :: d_step { its_epoch && len(cts) < 2 && ((its_syncing && FENCE_PASSED) || (!its_syncing && has_news)) ->
       cts!its_epoch, completed, is_posted; its_syncing = false; has_news = false }
  od
}

active proctype faults() {
  byte m;
  bool p;
end:
  do
  :: d_step { far_open[0] && changes < CHANGES -> far_open[0] = false }
  :: d_step { len(syncs) -> syncs?_, _, _ }
  :: d_step { len(frames) && !frames?[eval(epoch), m] -> frames?_, _ }
  :: d_step { len(cts) && !cts?[eval(epoch), m, p] -> cts?_, _, _ }
  od
}

active proctype judge() {
  timeout -> assert(completed == MESSAGES && done == MESSAGES)
}
