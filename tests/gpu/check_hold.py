"""Nothing that is queued behind a failed call takes its output for a result, through any entry point.

The ranks do not share the GPU through MPS, under which one rank's CUDA error would be everyone's.
"""

import functools
import os
import signal
import subprocess
import time

import torch
import torch.distributed as dist

import arx
import groups
import harness
import nccl_ctypes
import tensors
from tensors import HIDDEN, captured, expect_same, order_sensitive, rule

BF16 = torch.bfloat16
VICTIM = 2
QUICK = {"ARX_HOLD_S": "1", "ARX_TIMEOUT_S": "4", "ARX_LANE_TIMEOUT_MS": "900", "ARX_LINGER_S": "0"}


def ones(count):
    return torch.ones(count, dtype=BF16, device=tensors.DEVICE)


def odd_one_out(box):
    """A sum of these fails on every rank."""
    return ones(HIDDEN + 8 * (box.rank == 1))


def expect_cuda_error(box, queue_failing_call, cause):
    source, copied = ones(8), torch.zeros(8, dtype=BF16).pin_memory()
    box.pinned = copied  # PyTorch aborts if it frees this after a CUDA error
    box.gather()
    began = time.monotonic()
    queue_failing_call()
    copied.copy_(source, non_blocking=True)
    try:
        torch.cuda.synchronize()
        box.expect(False, "the stream finished with no error")
    except RuntimeError as error:
        box.expect("CUDA error" in str(error), f"the error is not CUDA's: {error}")
    box.note(f"error after {time.monotonic() - began:.1f} s")
    box.expect(not copied.any().item(), "work behind the failed call has run")
    box.expect(cause in box.output.text() + box.nccl_log.text(), f"the log does not say '{cause}'")


def start_ctypes(box, blocking=True):
    torch.cuda.set_device(0)
    box.comm = nccl_ctypes.Comm.create(box, blocking)


def replayed_graph(box):
    usual, odd = ones(HIDDEN), odd_one_out(box)
    captured(lambda: box.comm.all_reduce(usual)).replay()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        box.comm.all_reduce(odd)
    expect_cuda_error(box, graph.replay, "All ranks must make the same calls")


def start_upstream(box):
    groups.join(box, "gloo")
    box.small = arx.ArxCommunicator(dist.group.WORLD, torch.device(tensors.DEVICE, 0))


def upstreams_class(box):
    odd = odd_one_out(box)
    expect_cuda_error(box, lambda: box.small.all_reduce(odd), "All ranks must make the same calls")


def start_module(box):
    groups.join(box, "gloo")
    box.comm = arx.Communicator()


def killed_rank(box):
    data, behind = ones(HIDDEN), torch.zeros(HIDDEN, dtype=BF16).pin_memory()
    box.behind = behind  # PyTorch aborts if it frees this after a CUDA error

    def step():
        box.comm.all_reduce(data, data, op="avg")
        box.comm.all_reduce(data, data, op="avg")
        behind.copy_(data, non_blocking=True)

    graph = captured(step)
    graph.replay()
    torch.cuda.synchronize()
    box.expect((behind == 1).all().item(), "the graph does not work with all ranks")
    behind.zero_()
    if box.rank == VICTIM:
        box.gather()
        os.kill(os.getpid(), signal.SIGKILL)
    expect_cuda_error(box, graph.replay, f"box{VICTIM}")
    box.expect(not behind.any().item(), "the graph's step behind the failed call has run")


def polls_and_closes(box):
    """The recipe in the manual."""
    odd, inputs = odd_one_out(box), order_sensitive(box.world, (HIDDEN,), BF16)
    stream = torch.cuda.current_stream()
    box.gather()
    box.comm.all_reduce(odd, odd)
    try:
        while not stream.query():
            box.comm.check()
        box.expect(False, "the stream finished with no error")
    except arx.Error:
        time.sleep(3)  # past ARX_HOLD_S on every rank
        box.expect(not stream.query(), "the stream went on before the close")
        box.comm.close()
    box.expect(odd.isnan().all().item(), "a released sum is not all NaN")
    with arx.Communicator() as comm:
        expect_same(box, comm.all_reduce(inputs[box.rank]), rule(inputs), "a sum on a new communicator")


def watchdog_aborts(box):
    """It does so four seconds after it has asked, which is past ARX_HOLD_S."""
    inputs, doomed = order_sensitive(box.world, (HIDDEN,), BF16), dist.new_group()
    groups.connect(doomed)
    odd = odd_one_out(box)
    began = time.monotonic()
    dist.all_reduce(odd, group=doomed)
    torch.cuda.synchronize()
    box.expect(time.monotonic() - began > 4, "the stream went on before the abort")
    box.expect(odd.isnan().all().item(), "an aborted sum is not all NaN")
    box.gather()
    got = inputs[box.rank].clone()
    dist.all_reduce(got, group=dist.new_group())
    expect_same(box, got, rule(inputs), "a sum on a new communicator")


def two_aborts(box):
    """Freeing the first communicator waits for the GPU, on which the second's call has failed too."""
    comms, inputs = [box.comm, nccl_ctypes.Comm.create(box)], order_sensitive(box.world, (HIDDEN,), BF16)
    odd = [odd_one_out(box) for _ in comms]
    torch.cuda.synchronize()
    for comm, tensor in zip(comms, odd, strict=True):
        comm.state()
        with torch.cuda.stream(torch.cuda.Stream()):
            comm.all_reduce(tensor)
    while not comms[0].state():
        time.sleep(0.01)
    time.sleep(3)  # past ARX_HOLD_S on every rank
    for comm in comms:
        comm.abort()
    got = inputs[box.rank].clone()
    nccl_ctypes.Comm.create(box).all_reduce(got)
    expect_same(box, got, rule(inputs), "a sum on a new communicator")


def nccls_own_call(box):
    sent, received = ones(HIDDEN), ones(HIDDEN)

    def swap():
        with box.comm.grouped():
            box.comm.exchange("ncclSend", sent, (box.rank + 2) % box.world)
            box.comm.exchange("ncclRecv", received, (box.rank + 2) % box.world)

    swap()
    torch.cuda.synchronize()
    box.gather()
    if box.rank % 2:
        subprocess.run([harness.RIG / "cable", str(box.rank), "1", "down"], check=True)
    expect_cuda_error(box, swap, "a call of NCCL's own cannot finish")
    box.gather()
    if box.rank % 2:
        subprocess.run([harness.RIG / "cable", str(box.rank), "1", "up"], check=True)


def leave(box):
    """PyTorch does not end cleanly after a CUDA error, nor while its watchdog reports an aborted group."""
    box.gather()
    os._exit(0)


WATCHED = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "2",  # abort, and let the process live
    "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "1000",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",  # or PyTorch's monitor sleeps for minutes, and then kills it
}
NO_LAN = QUICK | {"ARX_LAN_FAILOVER": "0"}
JOBS = [
    harness.Job("never asks", start_ctypes, {"a replayed graph": replayed_graph}, leave, QUICK),
    harness.Job("upstream", start_upstream, {"ArxCommunicator": upstreams_class}, leave, QUICK),
    harness.Job("Communicator", start_module, {"a killed rank": killed_rank}, env=QUICK, victim=VICTIM),
    harness.Job("recovery", start_module, {"polls and closes": polls_and_closes}, leave, QUICK),
    harness.Job("PyTorch", groups.start, {"the watchdog aborts": watchdog_aborts}, leave, QUICK | WATCHED),
    harness.Job("asks", start_ctypes, {"two aborts in a row": two_aborts}, env=QUICK),
    harness.Job("a cut ring", start_ctypes, {"a call of NCCL's own": nccls_own_call}, leave, NO_LAN),
    harness.Job(
        "a cut ring, non-blocking",
        functools.partial(start_ctypes, blocking=False),
        {"a call of NCCL's own": nccls_own_call},
        leave,
        NO_LAN,
    ),
]

if __name__ == "__main__":
    harness.main(JOBS)
