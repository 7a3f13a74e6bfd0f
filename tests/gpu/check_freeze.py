"""A PyTorch job under `arx run` goes on, with the right bits, after one rank was stopped for a minute."""

import os
import subprocess
import time

import check_heal
import groups
import harness
from tensors import expect_same

VICTIM, STOPPED_S = 2, 60


def stop_this_process():
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    script = f"kill -STOP {os.getpid()}; sleep {STOPPED_S}; kill -CONT {os.getpid()}"
    subprocess.run(["sh", "-c", script], env=environment, check=True)


def rank_stopped(box):
    box.gather()
    began = time.monotonic()
    for turn in range(40):
        if box.rank == VICTIM and turn == 10:
            stop_this_process()
        expect_same(box, *check_heal.summed(box, turn), f"sum {turn}")
    elapsed = time.monotonic() - began
    box.expect(elapsed > STOPPED_S - 1, f"it was over after {elapsed:.1f} s, so nobody waited")
    warnings = (box.output.text() + box.nccl_log.text()).count(f"on box{VICTIM} is frozen")
    box.expect(warnings == (box.rank != VICTIM), f"{warnings} warnings name the stopped rank")


JOB = harness.Job(
    "all-reduce loop", check_heal.start, {"a rank is stopped": rank_stopped}, groups.stop, pause_s=STOPPED_S
)

if __name__ == "__main__":
    harness.main([JOB])
