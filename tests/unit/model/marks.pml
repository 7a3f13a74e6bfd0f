/* A kernel that polls marks (fused_kernels/device/round.cuh, proxy/proxy.c), with two slots and two lanes.
 *
 * A block and its mark are two writes on one lane, or one frame with no mark. Lanes overtake each other. An
 * epoch may end at any time: a lane then delivers any beginning of what it holds, as failover.pml shows, and
 * all from the first gap on is sent again, also what the kernel is reading or has read. Checked: the kernel
 * and the host only ever see their round's bytes, and all rounds end.
 * With -DBROKEN a slot is offered again as soon as the kernel has read it, and its block must be overwritten. */
#define SLOTS 2
#define ROUNDS 4
#define CHANGES 2

mtype = { BODY, TRAILER, FRAME };
chan lane[2] = [4] of { mtype, byte };

byte issued, changes;
bool fencing;

byte body[SLOTS] = 255, mark[SLOTS]; /* a mark is its round + 1 */
bool landed[SLOTS];
byte posted, completed, arrived, consumed;

inline send(l) {
  if
  :: lane[l]!BODY, issued; lane[l]!TRAILER, issued
  :: lane[l]!FRAME, issued
  fi;
  issued++
}

active proctype sender() {
end:
  do
  :: d_step { fencing && !len(lane[0]) && !len(lane[1]) ->
       fencing = false; issued = completed; landed[0] = false; landed[1] = false }
  :: atomic { !fencing && issued < posted && len(lane[0]) <= 2 -> send(0) }
  :: atomic { !fencing && issued < posted && len(lane[1]) <= 2 -> send(1) }
  :: d_step { !fencing && changes < CHANGES -> changes++; fencing = true }
  od
}

inline land(l) {
  lane[l]?kind, round;
  if :: kind == TRAILER -> mark[round % SLOTS] = round + 1 :: else -> body[round % SLOTS] = round fi;
  if :: kind != BODY -> landed[round % SLOTS] = true :: else fi;
  do :: landed[completed % SLOTS] -> landed[completed % SLOTS] = false; completed++ :: else -> break od;
  kind = 0; round = 0
}

inline lose(l) {
  do :: len(lane[l]) -> lane[l]?_, _ :: else -> break od;
  skip
}

active proctype nic() {
  mtype kind;
  byte round;
end:
  do
  :: d_step { len(lane[0]) -> land(0) }
  :: d_step { len(lane[1]) -> land(1) }
  :: d_step { fencing && len(lane[0]) -> lose(0) }
  :: d_step { fencing && len(lane[1]) -> lose(1) }
  od
}

#ifdef BROKEN
#define FREED consumed
#else
#define FREED (arrived < consumed -> arrived : consumed)
#endif

active proctype host() {
end:
  do
  :: d_step { posted < ROUNDS && posted < FREED + SLOTS -> mark[posted % SLOTS] = 0; posted++ }
  :: d_step { arrived < completed -> assert(body[arrived % SLOTS] == arrived); arrived++ }
  od
}

active proctype kernel() {
end:
  do
  :: arrived > consumed || mark[consumed % SLOTS] == consumed + 1 ->
     d_step { assert(body[consumed % SLOTS] == consumed); consumed++ }
  od
}

active proctype judge() {
  timeout -> assert(consumed == ROUNDS && arrived == ROUNDS)
}
