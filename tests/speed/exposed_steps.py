"""One rank of `exposed`: times steps in bf16, with their collectives and without. It imports PyTorch, prints
a line, and waits for one before it uses the GPU."""

import argparse
import contextlib
import functools
import json
import os
import statistics
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

DEVICE, BACKEND = "cuda", "nccl"
# A layer of Llama 70B in a prefill.
TOKENS, HIDDEN, INNER, QKV = 4096, 8192, 28672, 10240
DECODE_HIDDEN = 4096  # so a sum has 8 KiB for each token
# Six blocks of 64 MiB, with enough tokens that a step's compute outlasts its collectives, as on Sparks.
BLOCKS, BATCH, WIDTH = 6, 16384, 2048


def random(*shape, scale=1.0):
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16) * scale


class Layer:
    """This rank's share of the work between two attentions: two sums, each behind a projection."""

    def __init__(self, world):
        def weight(rows, columns):
            return random(rows, columns, scale=columns**-0.5)

        self.attention_out, self.qkv = weight(HIDDEN, HIDDEN // world), weight(QKV // world, HIDDEN)
        self.gate_up, self.down = weight(2 * INNER // world, HIDDEN), weight(HIDDEN, INNER // world)
        self.input, self.residual = random(TOKENS, HIDDEN // world), random(TOKENS, HIDDEN)

    @staticmethod
    def project(rows, weight, parts, sums):
        """Returns the product, and its sums in flight: one for each part."""
        product = rows.new_empty(len(rows), HIDDEN)
        works = []
        for source, part in zip(rows.chunk(parts), product.chunk(parts), strict=True):
            torch.mm(source, weight.T, out=part)
            works += [dist.all_reduce(part, async_op=True)] if sums else []
        return product, works

    def piece(self, rows, residual, parts, sums):
        """Takes some tokens through the layer, and yields whenever it would wait for a sum."""
        for before, after in (self.attention_out, self.gate_up), (self.down, self.qkv):
            product, works = self.project(rows, before, parts, sums)
            yield
            for work in works:
                work.wait()
            residual = residual + product
            rows = functional.linear(functional.rms_norm(residual, (HIDDEN,)), after)
            if after is self.gate_up:
                gate, up = rows.chunk(2, dim=1)
                rows = functional.silu(gate) * up

    def step(self, pieces, parts, sums):
        inputs = zip(self.input.chunk(pieces), self.residual.chunk(pieces), strict=True)
        turns = [self.piece(rows, residual, parts, sums) for rows, residual in inputs]
        for _ in range(3):
            for turn in turns:
                next(turn, None)


def layer_steps():
    """Yields (name, step, the step that it is compared with, calls in a timing). Cutting a product has a cost
    of its own, so every step is compared with the uncut one."""
    layer = Layer(dist.get_world_size())
    cuts = {
        "waited": (1, 1),
        "projections/4": (1, 4),
        "pieces/2": (2, 1),
        "pieces/4": (4, 1),
        "pieces/8": (8, 1),
    }
    for name, cut in cuts.items():
        yield name, functools.partial(layer.step, *cut, True), functools.partial(layer.step, 1, 1, False), 2


def decode_steps():
    """A hundred small sums in a CUDA graph, each behind a product that streams its weights from memory."""
    weights = [random(DECODE_HIDDEN, 2 * DECODE_HIDDEN, scale=0.01) for _ in range(4)]

    def graph_of(rows, sums):
        def step():
            for layer in range(100):
                product = functional.linear(rows, weights[layer % len(weights)])
                if sums:
                    dist.all_reduce(product)

        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return graph.replay

    for tokens in 1, 7:
        rows = random(tokens, 2 * DECODE_HIDDEN)
        yield f"decode/{tokens}", graph_of(rows, True), graph_of(rows, False), 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        place = {"bias": False, "device": DEVICE, "dtype": torch.bfloat16}
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH, **place), nn.Linear(4 * WIDTH, WIDTH, **place)

    def forward(self, rows):
        return rows + self.down(functional.gelu(self.up(functional.rms_norm(rows, (WIDTH,)))))


def train(model, batch, targets):
    """Forward and backward. The optimizer has no collectives, and would take in what a skipped one leaves."""
    model.zero_grad()
    model(batch).backward(targets)


@contextlib.contextmanager
def fsdp_collectives_skipped():
    names = "all_gather_into_tensor", "all_gather_single", "reduce_scatter_tensor", "reduce_scatter_single"
    calls = []
    stubs = {name: lambda *_, name=name, **__: calls.append(name) for name in names if hasattr(dist, name)}
    with mock.patch.multiple(dist, **stubs):
        yield
    assert len(set(calls)) == 2, f"this PyTorch's FSDP has other collectives than {names}"


def training_steps():
    data = random(BATCH, WIDTH), random(BATCH, WIDTH)
    hook = [None]

    def train_with(chosen):
        hook[0] = chosen
        train(replicas, *data)

    replicas = nn.parallel.DistributedDataParallel(
        nn.Sequential(*(Block() for _ in range(BLOCKS))), gradient_as_bucket_view=True
    )
    replicas.register_comm_hook(None, lambda state, bucket: hook[0](state, bucket))
    hooks = default_hooks.allreduce_hook, debugging_hooks.noop_hook
    yield "ddp", *(functools.partial(train_with, each) for each in hooks), 1

    mesh = dist.init_device_mesh(DEVICE, (dist.get_world_size(),))
    shards = fully_shard(nn.Sequential(*(fully_shard(Block(), mesh=mesh) for _ in range(BLOCKS))), mesh=mesh)
    step = functools.partial(train, shards, *data)
    yield "fsdp", step, fsdp_collectives_skipped()(step), 1


PARTS = {"decode": decode_steps, "layer": layer_steps, "training": training_steps}


def milliseconds(step, calls):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    dist.all_reduce(torch.zeros(1, device=DEVICE))  # the ranks start together
    start.record()
    for _ in range(calls):
        step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int)
    parser.add_argument("stem", type=Path)
    parser.add_argument("parts", nargs="+")
    options = parser.parse_args()
    print(flush=True)
    sys.stdin.readline()
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.manual_seed(rank)
    urgent = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    dist.init_process_group(
        BACKEND, f"file://{options.stem}.store", rank=rank, world_size=world, pg_options=urgent
    )
    results = {}
    for part in options.parts:
        for name, step, bare, calls in PARTS[part]():
            step(), step(), bare()  # DDP lays its buckets out in the second step
            pairs = [(milliseconds(bare, calls), milliseconds(step, calls)) for _ in range(options.repeats)]
            without, whole = map(statistics.median, zip(*pairs, strict=True))
            results[name] = without, whole - without
    if rank == 0:
        options.stem.with_suffix(".json").write_text(json.dumps(results))
    step = bare = None  # NCCL's communicator cannot end before the graphs that use it
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
