"""One of overlap_test.py's two ranks. Gloo does the sums, and streams are stand-ins that note what they wait
for. The data are small whole numbers, so a product has the same bits in any pieces."""

import contextlib
import os
import sys
import types
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

from arx_serving import hooks, overlap

RANK, WIDTH = int(sys.argv[2]), 8
calls = []


class Stream:
    device = torch.device("cpu")

    def __init__(self, priority=0):
        self.events = 0

    def record_event(self):
        self.events += 1
        return self.events

    def wait_event(self, event):
        calls.append(f"{MAIN.events - event} events early")

    def wait_stream(self, other):
        calls.append("join")


MAIN = Stream()
torch.cuda.Stream, torch.cuda.stream, torch.cuda.current_stream = Stream, contextlib.nullcontext, lambda: MAIN
torch.cuda.is_current_stream_capturing = lambda: False


def sum_into(tensor, out):
    dist.all_reduce(out.copy_(tensor))
    return out


def plain_sum(tensor):
    calls.append("whole")
    return sum_into(tensor, torch.empty_like(tensor))


class Method:
    def apply(self, layer, x, bias=None):
        return nn.functional.linear(x, layer.weight, bias)


class Row(nn.Module):
    input_size, input_size_per_partition, output_size, quant_method = 2 * WIDTH, WIDTH, WIDTH, Method()

    def __init__(self, reduce_results=True):
        super().__init__()
        self.reduce_results = reduce_results
        self.weight = nn.Parameter(whole_numbers(WIDTH), requires_grad=False)

    def forward(self, x):
        return self.quant_method.apply(self, x)


def whole_numbers(rows):
    return torch.randint(-4, 5, (rows, WIDTH)).float()


def attached():
    def block():
        parts = {name: nn.Sequential(nn.Linear(WIDTH, WIDTH), Row()) for name in ("attention", "mlp")}
        return nn.ModuleDict(parts)

    model = nn.ModuleDict({"layers": nn.ModuleList([block(), block()])})
    hidden = overlap.Overlap(GROUP, sum_into)
    hidden.attach(model, Row, compiles=lambda layer: True)
    return model["layers"], hidden


@torch.inference_mode()
def step(hidden, layer, x, between=lambda product: product, run=None):
    """Checks one projection and its sum, and returns the calls that the sum made."""
    expected = plain_sum(between(x @ layer.weight.T))
    calls.clear()
    assert torch.equal(hidden.all_reduce(plain_sum, between((run or layer)(x))), expected)
    return calls.copy()


IN_FOUR = [f"{count} events early" for count in (3, 2, 1, 0)] + ["join"]


def a_prefill_is_cut_after_a_trial():
    layers, hidden = attached()
    layer = layers[0]["mlp"][1]
    assert step(hidden, layer, torch.zeros(2051, WIDTH)) == ["whole"]
    assert step(hidden, layer, whole_numbers(2051)) == ["whole"], "zeros are no trial"
    assert step(hidden, layer, whole_numbers(2051)) == IN_FOUR
    assert step(hidden, layer, whole_numbers(1024)) == IN_FOUR[2:]
    assert step(hidden, layer, whole_numbers(1023)) == ["whole"]
    # A change on one rank, which the trial did not see, makes that rank wait for the whole stream.
    for change in torch.Tensor.neg_, torch.Tensor.neg:
        made = step(hidden, layer, whole_numbers(2051), change if RANK else torch.Tensor.contiguous)
        assert made == (IN_FOUR[3:4] * 4 + ["join"] if RANK else IN_FOUR)


def a_product_that_one_rank_changes_is_never_cut():
    layers, hidden = attached()
    for _ in range(2):
        made = step(hidden, layers[0]["mlp"][1], whole_numbers(2048), lambda product: product.add_(RANK))
        assert made == ["whole"]


def a_product_to_which_a_kernel_may_add_is_never_cut():
    def add(number):  # as a compiled kernel does: in place, and PyTorch does not count the change
        def between(product):
            product.data.add_(number)
            return product

        return between

    for name, compiles, number, expected in (
        ("mlp", lambda layer: True, 1, ["whole"]),
        ("shared_experts", None, 1, ["whole"]),
        ("attention", None, 0, IN_FOUR),
    ):
        layer, hidden = Row(reduce_results=False), overlap.Overlap(GROUP, sum_into)
        hidden.attach(nn.ModuleDict({name: layer}), Row, compiles)
        step(hidden, layer, whole_numbers(2048), add(0))  # a warm-up, which skips attention or the experts
        assert step(hidden, layer, whole_numbers(2048), add(number)) == expected, name


def a_compiled_graph_serves_every_size():
    layers, hidden = attached()
    hidden.register_operator()
    layer = layers[0]["mlp"][1]
    compiled = torch.compile(layer.forward, fullgraph=True, dynamic=True, backend="aot_eager")
    made = [step(hidden, layer, whole_numbers(rows), run=compiled) for rows in (2048, 7, 2048)]
    assert made == [["whole"], ["whole"], IN_FOUR]


def small_sums_prefetch_what_follows():
    layers, hidden = attached()
    firsts = []
    hidden.set_prefetch = lambda ranges, count: firsts.append(ranges[0] if count.value else None)
    step(hidden, layers[0]["attention"][1], whole_numbers(7))
    hidden.all_reduce(plain_sum, whole_numbers(7))  # as after experts
    step(hidden, layers[0]["mlp"][1], whole_numbers(7))
    mlp, next_block = layers[0]["mlp"][0].weight.data_ptr(), layers[1]["attention"][0].weight.data_ptr()
    assert firsts == [mlp, None, next_block, None, next_block, None]


def expect_refusal(group, words):
    try:
        hooks.agree(group)
    except hooks.Refusal as refusal:
        assert words in str(refusal), refusal
    else:
        raise AssertionError("the ranks agreed")


def ranks_must_agree():
    hooks.agree(GROUP)
    os.environ["ARX_DETERMINISTIC"] = str(RANK)
    expect_refusal(new_group(), f"but rank {1 - RANK} has arx")
    hooks.AGREE_WITHIN, lonely = timedelta(milliseconds=1), new_group()
    if RANK:
        expect_refusal(lonely, "rank 0 has loaded nothing")


def new_group():
    return types.SimpleNamespace(cpu_group=dist.new_group(), world_size=2, ranks=[0, 1], rank_in_group=RANK)


dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=RANK, world_size=2)
GROUP = new_group()
torch.manual_seed(RANK)
a_prefill_is_cut_after_a_trial()
a_product_that_one_rank_changes_is_never_cut()
a_product_to_which_a_kernel_may_add_is_never_cut()
a_compiled_graph_serves_every_size()
small_sums_prefetch_what_follows()
ranks_must_agree()
dist.barrier()
dist.destroy_process_group()
