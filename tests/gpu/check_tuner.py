"""The tuner's two promises, under PyTorch on a ring of four."""

import json
import time

import torch
import torch.distributed as dist

import groups
import harness
from tensors import HIDDEN, digest, order_sensitive, same

RUNS = 10
BATCHES = range(1, 51)


def summed(box, inputs, group=None):
    """NCCL's sum, which must at least be near the true one: each addition rounds to 8 bits."""
    got = inputs[box.rank].clone()
    dist.all_reduce(got, group=group)
    error = (got.float() - inputs.float().sum(0)).abs()
    near = (error <= inputs.float().abs().sum(0) * box.world * 2**-8).all().item()
    box.expect(near, f"the sum of {list(got.shape)} is wrong by more than rounding")
    return got


def one_run(box, group=None, late=None):
    digests = []
    for rows in 1, 7, 50, 256:
        inputs = order_sensitive(box.world, (rows, HIDDEN), torch.bfloat16)
        if box.rank == late:
            time.sleep(0.01)
        digests.append(digest(summed(box, inputs, group)))
    return digests


def repeats(box):
    """Each run has a communicator of its own, and another rank comes late."""
    runs = []
    for run in range(RUNS):
        with groups.fresh(box) as group:
            runs.append(one_run(box, group, late=run % box.world))
    differing = [run for run in range(RUNS) if runs[run] != runs[0]]
    box.expect(not differing, f"runs {differing} differ from the first")
    box.expect(all(each == runs[0] for each in box.gather(runs[0])), "the ranks' results differ")
    groups.expect_choice(box, "AllReduce", "Ring", "Simple")


def repeats_across_processes(box):
    """The first job to run this leaves its result for the second."""
    record, digests = box.keep / f"tuner-run.{box.rank}", one_run(box)
    if record.exists():
        box.expect(json.loads(record.read_text()) == digests, "the result differs from the last process's")
    else:
        record.write_text(json.dumps(digests))
        box.note("recorded for the next process")


def another_order_differs(box):
    """The control for `repeats`. It also shows that the tuner revives nothing that was ruled out."""
    pinned = one_run(box)
    box.nccl_log.mark()
    with groups.fresh(box, NCCL_ALGO="ring,tree;allreduce:tree", NCCL_PROTO="Simple") as group:
        other = one_run(box, group)
    groups.expect_choice(box, "AllReduce", "Tree", "Simple")
    box.expect(not set(pinned) & set(other), "a tree gives the ring's bits: the data cannot see the order")


def batches_that_differ(box):
    """The batch sizes at which some row, taken from either end, differs from the largest batch's."""
    inputs = order_sensitive(box.world, (BATCHES[-1], HIDDEN), torch.bfloat16, "batch")
    whole = summed(box, inputs)
    differing = set()
    for size in BATCHES:
        for rows in slice(size), slice(-size, None):
            if not same(summed(box, inputs[:, rows]), whole[rows]):
                differing.add(size)
    return sorted(differing)


def holds_across_batches(box):
    differing = batches_that_differ(box)
    box.expect(not differing, f"rows differ at batch sizes {differing}")
    groups.expect_choice(box, "AllReduce", "Tree", "Simple", channels=1)


def ring_does_not_hold(box):
    """The control for `holds_across_batches`."""
    differing = batches_that_differ(box)
    box.expect(differing, "a ring is the same at every batch size: the data cannot see the order")
    box.note(f"{len(differing)} of {len(BATCHES)} sizes differ")


PLUGINS = {"NCCL_NET_PLUGIN": "arx", "NCCL_TUNER_PLUGIN": "arx"}
JOBS = [
    harness.Job(
        "default mode",
        groups.start,
        {
            f"repeats over {RUNS} runs": repeats,
            "repeats across processes": repeats_across_processes,
            "control: a tree gives other bits": another_order_differs,
            "control: rows depend on the batch size": ring_does_not_hold,
        },
        groups.stop,
        PLUGINS,
    ),
    harness.Job(
        "default mode again",
        groups.start,
        {"repeats across processes": repeats_across_processes},
        groups.stop,
        PLUGINS,
    ),
    harness.Job(
        "invariant mode",
        groups.start,
        {"rows are the same at batch sizes 1 to 50": holds_across_batches},
        groups.stop,
        {**PLUGINS, "ARX_TUNER_MODE": "invariant"},
    ),
]

if __name__ == "__main__":
    harness.main(JOBS)
