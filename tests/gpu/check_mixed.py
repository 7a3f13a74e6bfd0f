"""One rank has the net plugin but no interposer. Every rank gets an error, whatever that rank calls first."""

import functools
import os

import torch

import harness
import nccl_ctypes
import tensors

ODD_RANK = 2
FIRST_CALLS = {
    "an all-gather like the set-up's": lambda comm, data: comm.all_gather(data[:512], data[512:640]),
    "a small all-reduce": lambda comm, data: comm.all_reduce(data[:8]),
    "a large all-reduce": lambda comm, data: comm.all_reduce(data),
}


def start(box):
    torch.cuda.set_device(0)
    interposer = box.build / "lib" / "libarx-nccl.so"
    os.environ["VLLM_NCCL_SO_PATH"] = "libnccl.so.2" if box.rank == ODD_RANK else str(interposer)


def fails_everywhere(first_call, box):
    data = torch.ones(1 << 22, dtype=torch.int32, device=tensors.DEVICE)
    try:
        first_call(nccl_ctypes.Comm.create(box), data)
        box.expect(False, "the first call was accepted")
    except RuntimeError:
        log = box.output.text() + box.nccl_log.text()
        box.expect("arx's interposer, but a rank" in log, "the log does not name the cause")


def job(name, first_call, **settings):
    def leave(box):
        box.gather()
        os._exit(0)  # the odd rank's communicator has failed, and is still open

    cases = {"fails on all ranks": functools.partial(fails_everywhere, first_call)}
    return harness.Job(name, start, cases, leave, {"NCCL_NET_PLUGIN": "arx", "NCCL_NET": "arx", **settings})


JOBS = [job(name, first_call) for name, first_call in FIRST_CALLS.items()]
JOBS += [job("a tree all-reduce", FIRST_CALLS["a small all-reduce"], NCCL_ALGO="ring,tree;allreduce:tree")]

if __name__ == "__main__":
    harness.main(JOBS)
