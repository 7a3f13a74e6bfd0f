/* A flagless FIFO (fused_kernels/device/flagless.cuh, proxy/slots.c), as its receiver sees it.
 *
 * A message is two words of data and a tag. Its words land in any order, late, and any number of times, until
 * its receive completes: failover.pml shows that nothing lands after that. A word of data may look empty.
 * Checked: the kernel uses only its own round's words, and every round ends.
 * With -DBROKEN the host clears a slot once the kernel has read it, and a repeated write must spoil a round. */
#define SLOTS 2
#define ROUNDS 4
#define WORDS 3
#define TAG 2
#define EMPTY 0

byte word[SLOTS * WORDS];
#define AT(round, i) word[(round) % SLOTS * WORDS + (i)]
/* Round 2 has a word that looks empty. */
#define VALUE(round, i) ((round) == 2 && (i) == 0 -> EMPTY : (round) + 1)

byte landed[ROUNDS]; /* a bit for each word that has landed at least once */
byte completed, arrived, rung, cleared, finished;

inline may_land(round, i) {
  d_step { round >= completed && round < cleared + SLOTS && (!(landed[round] >> i & 1) || AT(round, i) != VALUE(round, i)) ->
           AT(round, i) = VALUE(round, i); landed[round] = landed[round] | 1 << i }
}

active [ROUNDS] proctype wire() {
  byte round = _pid;
end:
  do
  :: may_land(round, 0)
  :: may_land(round, 1)
  :: may_land(round, TAG)
  :: d_step { round == completed && landed[round] == 7 -> completed++ }
  od
}

#ifdef BROKEN
#define MAY_CLEAR (cleared + 1 < rung)
#else
#define MAY_CLEAR (cleared + 1 < rung && cleared < arrived)
#endif

/* A round's doorbell shows that the kernel has read the round before. */
active proctype host() {
end:
  do
  :: d_step { arrived < completed && arrived < rung -> arrived++ }
  :: MAY_CLEAR -> AT(cleared, 0) = EMPTY; AT(cleared, 1) = EMPTY; AT(cleared, TAG) = EMPTY; cleared++
  od
}

active proctype kernel() {
  byte first, second;
  do
  :: finished == ROUNDS -> break
  :: finished < ROUNDS && finished < cleared + SLOTS ->
     rung++;
     do
     :: AT(finished, TAG) == VALUE(finished, TAG) ->
        first = AT(finished, 0); second = AT(finished, 1);
        if
        :: first != EMPTY && second != EMPTY -> break
        :: else -> first = 0; second = 0; arrived > finished
        fi
     :: arrived > finished -> first = AT(finished, 0); second = AT(finished, 1); break
     od;
     assert(first == VALUE(finished, 0) && second == VALUE(finished, 1));
     d_step { first = 0; second = 0; finished++ }
  od
}
