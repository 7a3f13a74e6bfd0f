"""As much of PyTorch as the package touches: tensors with an address and no data."""

import contextlib
import itertools
import math
from dataclasses import dataclass, field
from types import SimpleNamespace


@dataclass(frozen=True)
class dtype:
    name: str
    itemsize: int

    def __str__(self):
        return f"torch.{self.name}"


bfloat16, float16, float32 = dtype("bfloat16", 2), dtype("float16", 2), dtype("float32", 4)
int32, uint8, float8_e4m3fn = dtype("int32", 4), dtype("uint8", 1), dtype("float8_e4m3fn", 1)
complex64 = dtype("complex64", 8)


class device:
    def __init__(self, name, index=None):
        self.type, _, number = str(name).partition(":")
        self.index = int(number) if number else index

    def __str__(self):
        return self.type if self.index is None else f"{self.type}:{self.index}"


_addresses = itertools.count(0x7F00_0000_0000, 1 << 36)


class Tensor:
    def __init__(self, *shape, dtype=bfloat16, on="cuda:1", contiguous=True, conj=False, stored=None):
        self.shape, self.dtype, self.device = shape, dtype, device(on)
        self.is_cuda = self.device.type == "cuda"
        self.nbytes = self.numel() * dtype.itemsize
        self.at = next(_addresses)
        self.is_contiguous, self.is_conj = lambda: contiguous, lambda: conj
        self.untyped_storage = lambda: SimpleNamespace(data_ptr=self.data_ptr, nbytes=lambda: stored)

    def data_ptr(self):
        return self.at

    def get_device(self):
        return self.device.index if self.is_cuda else -1

    def numel(self):
        return math.prod(self.shape)

    def dim(self):
        return len(self.shape)

    def element_size(self):
        return self.dtype.itemsize

    def new_empty(self, shape):
        return empty(shape, self.dtype, self.device)

    def contiguous(self):
        return self if self.is_contiguous() else empty_like(self)


def empty(shape, dtype, device):
    return Tensor(*shape, dtype=dtype, on=device)


def empty_like(tensor):
    if not isinstance(tensor, Tensor):
        raise TypeError("empty_like(): argument 'input' must be Tensor")
    return tensor.new_empty(tensor.shape)


@dataclass
class Group:
    """Every rank says what this one says, unless `last_rank` changes the last one's words."""

    rank: int = 1
    world: int = 4
    last_rank: object = field(default=lambda mine: mine)


def _all_gather_object(everyone, mine, group):
    group = group or Group()
    everyone[:] = [mine] * (group.world - 1) + [group.last_rank(mine)]


stream = 0x5000  # the current one

_C = SimpleNamespace(_cuda_getCurrentRawStream=lambda index: stream + index)
cuda = SimpleNamespace(
    is_available=lambda: True,
    current_device=lambda: 1,
    current_stream=lambda index: SimpleNamespace(cuda_stream=stream + index),
    device=contextlib.nullcontext,
    synchronize=lambda device: None,
)
distributed = SimpleNamespace(
    is_initialized=lambda: True,
    get_rank=lambda group: (group or Group()).rank,
    get_world_size=lambda group: (group or Group()).world,
    all_gather_object=_all_gather_object,
)
