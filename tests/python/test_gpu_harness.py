"""The GPU checks' harness must report a case that fails, raises, crashes or hangs, and go on."""

import os
import re
import subprocess
import sys

from conftest import HERE

SUITE = """
import os, signal, time, harness

def sleeps_for_ever(box):
    time.sleep(600 * (box.rank == 1))

def raises(box):
    1 / (box.rank - 1)

def die(box):
    if box.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)

def sound(box):
    box.expect(box.gather(os.environ["WORD"]) == ["set", "set"], "no environment")

cases = {"wrong": lambda box: box.expect(box.rank == 0, "other bits"), "raises": raises, "dies": die,
         "hangs": sleeps_for_ever, "sound": sound}
harness.main([harness.Job("a", sound, cases, env={"WORD": "set"}),
              harness.Job("b", lambda box: None, {"dies": die}, victim=1),
              harness.Job("c", raises, {"never": sound})])
"""


def test_every_kind_of_failure_is_reported(tmp_path):
    options = ["--scratch", tmp_path, "--label", "x", "--shape", "ring", "--limit", "3", "--give-up", "9"]
    environment = {**os.environ, "WORLD_SIZE": "2", "PYTHONPATH": str(HERE.parent / "gpu")}
    ranks = [
        subprocess.Popen(
            ["timeout", "60", sys.executable, "-c", SUITE, *options],
            env={**environment, "RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    output = "".join(rank.communicate()[0] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [1, 1]
    assert ", ".join(map(" ".join, re.findall(r"^(\w+) x: (\w): (\w+)", output, re.MULTILINE))) == (
        "PASS a start, FAIL a wrong, FAIL a raises, PASS a start, FAIL a dies, PASS a start, FAIL a hangs, "
        "PASS a start, PASS a sound, PASS a exit, PASS b start, PASS b dies, FAIL c start, SKIP c never"
    )
    for evidence in "rank 1: other bits", "ZeroDivisionError", "status -9", "in sleeps_for_ever":
        assert evidence in output
