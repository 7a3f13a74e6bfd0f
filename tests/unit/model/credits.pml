/* The relay's credits (transport/forward/relay.c) on a ring, in one direction.
 *
 * Every box sends frames of 1 to HOPS hops. A frame with h hops left after a lane may enter it only if
 * the lane has more than h credits. Credits return late, and in batches unless the far end may be short.
 * Checked: no state is stuck with a frame in a relay, and no lane holds more frames than it has slots.
 * With -DBROKEN any credit will do, and the ring must deadlock. */
#define BOXES 3
#define HOPS 3
#define SLOTS 4
#define BATCH 2

typedef Lane { byte credits = SLOTS; byte owed; byte held[HOPS] }
Lane lane[BOXES]; /* lane[i] leads out of box i; `held` counts frames at its far end by hops left */

#define OUT lane[_pid]
#define IN lane[(_pid + BOXES - 1) % BOXES]
#define HELD(l) (l.held[0] + l.held[1] + l.held[2])
#ifdef BROKEN
#define ADMITS(after) (OUT.credits > 0)
#else
#define ADMITS(after) (OUT.credits > after)
#endif

inline enter(after) {
  OUT.credits--;
  OUT.held[after]++;
  assert(HELD(OUT) + OUT.owed <= SLOTS)
}

active [BOXES] proctype box() {
  bool sends = true; /* a box may stop sending, so that its own frames cannot hide a deadlock */
end:
  do
  :: d_step { sends && ADMITS(0) -> enter(0) }
  :: d_step { sends && ADMITS(1) -> enter(1) }
  :: d_step { sends && ADMITS(2) -> enter(2) }
  :: d_step { sends -> sends = false }
  :: d_step { IN.held[0] -> IN.held[0]--; IN.owed++ }
  :: d_step { IN.held[1] && ADMITS(0) -> enter(0); IN.held[1]--; IN.owed++ }
  :: d_step { IN.held[2] && ADMITS(1) -> enter(1); IN.held[2]--; IN.owed++ }
  :: d_step { IN.owed >= BATCH || (IN.owed && SLOTS - HELD(IN) - IN.owed < HOPS) -> IN.credits = IN.credits + IN.owed; IN.owed = 0 }
  od
}

active proctype judge() {
  timeout -> assert(HELD(lane[0]) + HELD(lane[1]) + HELD(lane[2]) == 0)
}
