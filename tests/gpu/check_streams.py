"""Two communicators on two streams, beside running products, as in vLLM's --enable-dbo."""

import time
from functools import partial

import torch

import groups
import harness
import nccl_ctypes
import tensors

CALLS_PER_PRODUCT = 4
# Mostly a decode step's sums, and some of a prefill's.
ELEMENTS = (4096, 28672, 4096, 28672, 131072, 28672, 4096, 28672, 1 << 21)
LARGE = (1 << 23, 4096, (1 << 22) + 77)  # these have helpers, which may find the GPU busy or idle
VARIANTS = 2  # of each size's data, so that a slot's old contents are never the right answer


def beside_products(box, calls, elements):
    comms = [nccl_ctypes.Comm.create(box) for _ in range(2)]
    streams = [torch.cuda.Stream(priority=-1) for _ in comms]
    cases = []
    for variant in range(VARIANTS):
        for place, count in enumerate(elements):
            inputs = tensors.order_sensitive(box.world, (count,), torch.bfloat16, variant, place)
            cases.append((inputs[box.rank].clone(), tensors.bits(tensors.rule(inputs))))
    matrix = torch.randn(4096, 4096, device=tensors.DEVICE, dtype=torch.bfloat16)
    product = matrix @ matrix
    wrong = [torch.zeros((), dtype=torch.int64, device=tensors.DEVICE) for _ in comms]

    def call(lane, case, sums=True):
        mine, expected = cases[case % len(cases)]
        with torch.cuda.stream(streams[lane]):
            data = mine.clone()
            if sums:
                comms[lane].all_reduce(data)
            return (tensors.bits(data) != expected).any()

    # CUDA waits for running kernels when it loads a new one. With NCCL too, a rank that did so between its
    # two communicators' calls could wait for a peer that is doing the same.
    for lane, stream in enumerate(streams):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for case in range(len(cases)):
                box.expect(call(lane, case, sums=False).item(), "control: an input passes for its sum")
                wrong[lane] += call(lane, case)
    torch.cuda.synchronize()
    began = time.monotonic()
    for number in range(calls):
        lane = number % 2
        if number % CALLS_PER_PRODUCT == 0:
            torch.mm(matrix, matrix, out=product)
        with torch.cuda.stream(streams[lane]):
            wrong[lane] += call(lane, number // 2 + lane)
    torch.cuda.synchronize()
    box.note(f"{calls} calls in {time.monotonic() - began:.1f} s")
    box.expect(not any(wrong), f"{[each.item() for each in wrong]} calls on the two streams have wrong bits")
    for comm in comms:
        comm.destroy()


JOBS = [
    harness.Job(
        "two communicators",
        groups.start,
        {
            "beside products": partial(beside_products, calls=10_000, elements=ELEMENTS),
            "large sums beside products": partial(beside_products, calls=300, elements=LARGE),
        },
        groups.stop,
        {"ARX_STRICT": "1"},
    )
]

if __name__ == "__main__":
    harness.main(JOBS)
