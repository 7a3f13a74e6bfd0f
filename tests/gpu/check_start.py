"""Starts beside as many CPU hogs as there are cores end with the one-shot limit of a quiet start."""

import contextlib
import functools
import os
import subprocess

import torch

import arx
import harness
import tensors
from tensors import HIDDEN, expect_same, order_sensitive, rule

BUSY_STARTS = 10
SETTINGS = {"WIRE_GBPS": "12.5", "WIRE_IDLE": "spin", "ARX_LOG": "info", "ARX_LINGER_S": "0"}


@contextlib.contextmanager
def hogs(box, count):
    command = ["timeout", "60", "sh", "-c", "echo; while :; do :; done"]
    mine = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)[box.rank :: box.world]]
    try:
        for hog in mine:
            hog.stdout.readline()
        box.gather()
        yield
        box.gather()
    finally:
        for hog in mine:
            hog.terminate()
            hog.communicate()


def started(box, hog_count):
    """The one-shot limit of a communicator that is created beside that many hogs."""

    def gather(mine):
        return [bytes.fromhex(each) for each in box.gather(mine.hex())]

    inputs = order_sensitive(box.world, (HIDDEN,), torch.bfloat16)
    with hogs(box, hog_count):
        comm = arx.Communicator.from_bootstrap(box.rank, box.world, gather, torch.device(tensors.DEVICE, 0))
    expect_same(box, comm.all_reduce(inputs[box.rank]), rule(inputs), "a sum")
    limit = comm.info.one_shot_bytes
    box.note(f"{limit >> 10} KiB, {'as measured' if 'as measured' in box.output.text() else 'by the ports'}")
    box.gather()
    comm.close()
    return limit


def quiet(box):
    (box.keep / f"quiet.{box.rank}").write_text(str(started(box, 0)))


def busy(box):
    usual = int((box.keep / f"quiet.{box.rank}").read_text())
    limit = started(box, len(os.sched_getaffinity(0)))
    box.expect(usual / 1.5 <= limit <= 1.5 * usual, f"the limit is {limit}, and {usual} after a quiet start")


job = functools.partial(harness.Job, start=lambda box: None, env=SETTINGS)
JOBS = [job("quiet", cases={"limit": quiet})]
JOBS += [job(f"busy {number}", cases={"limit": busy}) for number in range(1, BUSY_STARTS + 1)]

if __name__ == "__main__":
    harness.main(JOBS)
