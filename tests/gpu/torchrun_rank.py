"""A script for torchrun. It makes the calls that the lines of its input name, and replies to each line."""

import faulthandler
import json
import os
import sys
import traceback

import torch
import torch.distributed as dist

import groups
from tensors import expect_same, order_sensitive, rule
from torchrun_job import REPLY, START_S


class Rank:
    def __init__(self):
        self.errors, self.turn = [], 0

    def expect(self, holds, complaint):
        if not holds:
            self.errors.append(complaint)

    def join(self):
        torch.cuda.set_device(0)
        dist.init_process_group(groups.BACKEND)
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        groups.connect()

    def call(self, name, size):
        """On `size` bytes a rank, with other data each time."""
        self.turn += 1
        inputs = order_sensitive(self.world, (size // 2,), torch.bfloat16, self.turn)
        got, want = inputs[self.rank].clone(), rule(inputs)
        if name == "all_reduce":
            dist.all_reduce(got)
        elif name == "reduce_scatter":
            want = want.chunk(self.world)[self.rank]
            dist.reduce_scatter_tensor(got := torch.zeros_like(want), inputs[self.rank])
        elif name == "all_gather":
            want = inputs.flatten()
            dist.all_gather_into_tensor(got := torch.zeros_like(want), inputs[self.rank])
        elif name == "maximum":  # which the interposer leaves to NCCL
            want = inputs.amax(0)
            dist.all_reduce(got, dist.ReduceOp.MAX)
        else:
            want = inputs[0]
            dist.broadcast(got, 0)
        expect_same(self, got, want, f"call {self.turn}, {name} of {size} bytes")

    def reply(self, work, *arguments):
        try:
            work(*arguments)
            torch.cuda.synchronize()
        except Exception as error:
            traceback.print_exc()
            self.errors.append(f"{type(error).__name__}: {error}")
        print(REPLY + json.dumps({"pid": os.getpid(), "errors": self.errors}), flush=True)
        self.errors = []


def main():
    faulthandler.enable()
    faulthandler.dump_traceback_later(START_S)
    rank = Rank()
    rank.reply(rank.join)
    faulthandler.cancel_dump_traceback_later()
    for line in sys.stdin:
        rank.reply(rank.call, *json.loads(line))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
