"""Test data that every rank can make for every rank, the sum rule, and comparison by bits."""

import hashlib
import zlib

import torch

DEVICE = "cuda"
HIDDEN = 16384
FLOATS = (torch.bfloat16, torch.float16, torch.float32)
MOVED = (*FLOATS, torch.uint8, torch.int64)


def seeded(*key):
    """Arguments that make a random factory give the same values on every rank."""
    generator = torch.Generator(DEVICE).manual_seed(zlib.crc32(repr(key).encode()))
    return {"generator": generator, "device": DEVICE}


def whole_numbers(shape, *key):
    """fp32 values whose sum is exact in any order."""
    return torch.randint(-(2**19), 2**19, shape, **seeded(shape, key)).float()


def order_sensitive(world, shape, dtype, *key):
    """[world, *shape] values with spread exponents. In half of the elements two ranks cancel."""
    source = seeded(world, shape, key)
    every = (world, *shape)
    small = torch.randn(every, **source) * 2.0 ** torch.randint(-14, 2, every, **source).float()
    big = (torch.rand(shape, **source) + 1) * 2**14
    plus = torch.randint(0, 2 * world, shape, **source)
    minus = (plus + torch.randint(1, world, shape, **source)) % world
    ranks = torch.arange(world, device=DEVICE).view(world, *[1] * len(shape))
    values = torch.where(ranks == plus, big, small)
    return torch.where((ranks == minus) & (plus < world), -big, values).to(dtype)


def to_move(shape, dtype, *key):
    """Values for the collectives that only move bytes: normal ones, which compress, or any of an integer."""
    source = seeded(shape, key)
    if dtype.is_floating_point:
        return torch.randn(shape, **source).to(dtype)
    return torch.randint(0, torch.iinfo(dtype).max, shape, dtype=dtype, **source)


def rule(inputs, average=False):
    total = torch.zeros_like(inputs[0], dtype=torch.float32)
    for each in inputs:
        total += each.float()
    if average:
        total /= torch.full_like(total, len(inputs))  # a scalar would be inverted and multiplied
    return total.to(inputs[0].dtype)


def bits(tensor):
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.detach().contiguous().view(-1).view(integers[tensor.element_size()])


def same(a, b):
    return a.shape == b.shape and a.dtype == b.dtype and torch.equal(bits(a), bits(b))


def digest(tensor):
    return hashlib.sha256(bits(tensor).cpu().numpy().tobytes()).hexdigest()


def expect_same(box, got, want, what):
    if got.shape != want.shape or got.dtype != want.dtype:
        box.expect(False, f"{what}: got {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}")
    elif not same(got, want):
        wrong = (bits(got) != bits(want)).nonzero().view(-1)
        first, last = wrong[0].item(), wrong[-1].item()
        box.expect(
            False,
            f"{what}: {len(wrong)} of {got.numel()} elements differ, from {first} to {last}; "
            f"the first is {got.flatten()[first].item()!r}, not {want.flatten()[first].item()!r}",
        )


def data_sees_order(box):
    """The control for every comparison with the rule."""
    for dtype in FLOATS:
        inputs = order_sensitive(box.world, (HIDDEN,), dtype)
        for name, other in ("reversed", inputs.flip(0)), ("rotated", inputs.roll(1, 0)):
            share = (bits(rule(other)) != bits(rule(inputs))).float().mean().item()
            box.expect(share > 0.05, f"a {name} sum of {dtype} differs in only {share:.1%} of elements")


def captured(work):
    """A CUDA graph of `work`, which is first run once, as PyTorch asks."""
    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph
