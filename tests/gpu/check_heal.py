"""A PyTorch all-reduce loop under `arx run`, through a pulled cable and a killed rank."""

import itertools
import os
import signal
import subprocess
import time

import torch
import torch.distributed as dist

import fabric
import groups
import harness
import tensors
from tensors import HIDDEN, bits, expect_same, order_sensitive, rule

CABLE = harness.RIG / "cable"
PULLER, VICTIM = 1, 2  # the cable is the one between these two boxes
TIMEOUT_S, MOST_STALL_S, PATIENCE_S = 5, 5, 15


def start(box):
    groups.start(box)
    box.inputs = [order_sensitive(box.world, (rows, HIDDEN), torch.bfloat16) for rows in (1, 128, 3, 64)]
    box.sums = [rule(each) for each in box.inputs]
    loop(box, lambda elapsed: elapsed > 0.1)


def summed(box, turn):
    """A sum and what it should be. Neighbouring turns differ, so stale bytes show."""
    which, scale = turn % len(box.inputs), 2 ** (turn % 5)
    got = box.inputs[which][box.rank] * scale
    dist.all_reduce(got)
    return got, box.sums[which] * scale


def loop(box, finished):
    """Sums until PULLER has `finished`; it says so by an integer sum, which keeps the plugin busy too."""
    began = last = time.monotonic()
    stall, over = 0, torch.zeros(1, dtype=torch.int32, device=tensors.DEVICE)
    for turn in itertools.count():
        expect_same(box, *summed(box, turn), f"sum {turn}")
        if box.rank == PULLER:
            late = last - began > PATIENCE_S
            box.expect(not late, f"not finished after {PATIENCE_S} s")
            over.fill_(int(late or finished(last - began)))
        dist.all_reduce(over)
        ended, now = over.item(), time.monotonic()
        stall, last = max(stall, now - last), now
        if ended:
            box.note(f"{turn + 1} sums, longest {stall:.2f} s")
            return stall


def move_cable(box, how):
    """Takes effect a little later, in the middle of the loop."""
    if box.rank != PULLER:
        return None
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.Popen([CABLE, str(PULLER), "1", how], env=environment)


def lanes_on_cable():
    return [lane for lane in fabric.lanes() if lane.peer_box == f"box{VICTIM}".encode()]


def through_cable_move(box, how, settled):
    """Sums until `settled` has held for 20 turns."""
    mover, turns = move_cable(box, how), itertools.count(1)
    stall = loop(box, lambda elapsed: mover.poll() is not None and settled() and next(turns) == 20)
    box.expect(mover is None or mover.wait() == 0, "the cable did not move")
    box.expect(stall < MOST_STALL_S, f"one sum took {stall:.1f} s")


def cable_pulled(box):
    box.expect(box.rank != PULLER or len(lanes_on_cable()) == 2, "the cable does not have two lanes")
    through_cable_move(box, "down", lambda: not lanes_on_cable())


def cable_returns(box):
    first_seen = {}

    def carrying():
        grown = [
            lane.sent_bytes > first_seen.setdefault(lane.device, lane.sent_bytes) for lane in lanes_on_cable()
        ]
        return grown == [True, True]

    through_cable_move(box, "up", carrying)


def rank_killed(box):
    box.gather()
    began = time.monotonic()
    try:
        for turn in itertools.count():
            got, want = summed(box, turn)
            honest = (bits(got) == bits(want)) | (bits(got) == -1)
            box.expect(honest.all().item(), f"sum {turn} holds values that are neither exact nor NaN")
            if box.rank == VICTIM and turn == 10:  # its GPU is idle now, so MPS keeps serving the others
                os.kill(os.getpid(), signal.SIGKILL)
            if time.monotonic() - began > PATIENCE_S:
                box.expect(False, f"no error after {PATIENCE_S} s")
                return
    except dist.DistBackendError as error:
        box.expect(turn > 9, f"an error before the kill: {error}")
        box.expect(f"box{VICTIM}" in str(error), f"the error does not name box{VICTIM}: {error}")
    elapsed = time.monotonic() - began
    box.expect(elapsed < 2 * TIMEOUT_S, f"the error took {elapsed:.1f} s")
    box.note(f"error after {elapsed:.1f} s")


JOB = harness.Job(
    "all-reduce loop",
    start,
    {"a cable is pulled": cable_pulled, "the cable returns": cable_returns, "a rank is killed": rank_killed},
    # By default a failed sum holds its stream and the watchdog ends the process, before the loop can look.
    env={"ARX_TIMEOUT_S": str(TIMEOUT_S), "ARX_HOLD_S": "0", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"},
    victim=VICTIM,
)

if __name__ == "__main__":
    harness.main([JOB])
