"""What the package asks of PyTorch, which it imports only when a communicator is made."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._errors import Error, Status

if TYPE_CHECKING:
    from torch import Tensor, device
    from torch.distributed import ProcessGroup


def load() -> ModuleType:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise Error(f"arx's collectives need a PyTorch with CUDA: {error}", Status.USAGE) from error


def cuda_device(wanted: device | int | str | None) -> device:
    torch = load()
    if not torch.cuda.is_available():
        raise Error("arx's collectives need a GPU, and PyTorch sees none", Status.CUDA)
    if isinstance(wanted, int):
        wanted = f"cuda:{wanted}"
    found = torch.device("cuda" if wanted is None else wanted)
    if found.type != "cuda":
        raise Error(f"the device is {found}, but must be a CUDA device")
    numbered: device = torch.device(
        "cuda", torch.cuda.current_device() if found.index is None else found.index
    )
    return numbered


def stream_reader(index: int) -> Callable[[], int]:
    """Makes a function that returns the current stream. It avoids PyTorch's public API, which is slow."""
    torch = load()
    if fast := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return functools.partial(fast, index)
    return lambda: int(torch.cuda.current_stream(index).cuda_stream)


class Group:
    """What arx needs of a torch.distributed process group: rank, size and an all-gather."""

    def __init__(self, group: ProcessGroup | None) -> None:
        self._distributed, self._group = load().distributed, group
        if group is None and not self._distributed.is_initialized():
            raise Error("there is no process group: call torch.distributed.init_process_group first")
        self.rank: int = self._distributed.get_rank(group)
        self.world: int = self._distributed.get_world_size(group)
        if self.rank < 0:
            raise Error("this process is not a member of the group")

    def gather(self, mine: Any) -> list[Any]:
        everyone = [None] * self.world
        self._distributed.all_gather_object(everyone, mine, group=self._group)
        return everyone


def shape_of(tensor: Tensor, name: str) -> tuple[int, ...]:
    """The shape of a tensor that has a first dimension."""
    shape: tuple[int, ...] | None = getattr(tensor, "shape", None)
    if shape is None or not hasattr(tensor, "new_empty"):
        raise Error(f"{name} must be a tensor, not {type(tensor)}")
    if not shape:
        raise Error(f"{name} has shape [], but must have a dimension")
    return shape


def prefetch_ranges(tensors: Iterable[Tensor | None]) -> tuple[list[int], list[int]]:
    """The addresses and byte counts of tensors to prefetch."""
    addresses, sizes = [], []
    for tensor in tensors:
        if tensor is None:
            continue
        if not getattr(tensor, "is_cuda", False):
            found = getattr(tensor, "device", type(tensor))
            raise Error(f"a tensor to prefetch must be on a CUDA device, not {found}")
        address, size = tensor.data_ptr(), tensor.nbytes
        if not tensor.is_contiguous():  # an expanded view's nbytes can exceed its storage
            storage = tensor.untyped_storage()
            size = min(size, storage.data_ptr() + storage.nbytes() - address)
        addresses.append(address)
        sizes.append(size)
    return addresses, sizes
