"""Stands in for "upstream": experimental/arx/arx.py in the vLLM of kindlingai/glm-5.3-flash-gx10.

ArxCommunicator and ArxBig each have their own Communicator, so that they can run on different streams.
Upstream's size limits decide only what `should_use` and `should_gather` return; the calls take any size.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import _native, _torch
from ._communicator import Communicator
from ._errors import Error, Status
from ._ports import check_world, log, setting

if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.distributed import ProcessGroup

KIB, MIB = 1 << 10, 1 << 20
ONE_SHOT_BYTES = 512 * KIB
NO_PREFETCH: tuple[Sequence[int], Sequence[int]] = ((), ())

_prefetch = NO_PREFETCH
# The communicator of this process's one ArxCommunicator. Another is allowed once this one fails or closes.
_current: Communicator | None = None


def set_prefetch(tensors: Iterable[Tensor | None]) -> None:
    """Names the tensors that the next small all-reduce pulls into the L2 cache while it waits."""
    global _prefetch
    _prefetch = _torch.prefetch_ranges(tensors)


def _join(
    who: str, members: _torch.Group, device: torch.device, defaults: dict[str, int], obstacle: str = ""
) -> tuple[Communicator | None, list[int]]:
    """Returns a new communicator, and the values of the environment variables that `defaults` names.

    The communicator is None on all ranks if any rank has an `obstacle`, a reason why it cannot take part.
    """
    check_world(members.world, who)
    try:
        _native.rdma_ports(True)  # raises if a setting names a device that is missing
    except Error as error:
        obstacle = obstacle or str(error)
    mine = {name: setting(name) or str(default) for name, default in defaults.items()}
    everyone = members.gather((obstacle, mine))
    for name in defaults:
        values = [theirs[name] for _, theirs in everyone]
        if len(set(values)) > 1:  # the ranks would choose different paths for the same call
            raise Error(f"{name} must be the same on all ranks, but is {values}", Status.USAGE)
        if not values[0].isdecimal():
            raise Error(f"{name} is {values[0]!r}, but must be a whole number, 0 or more", Status.USAGE)
    numbers = [int(value) for value in mine.values()]
    for rank, (text, _) in enumerate(everyone):
        if text:
            log.warning("%s is disabled, because on rank %d: %s", who, rank, text)
            return None, numbers
    return Communicator.from_bootstrap(members.rank, members.world, members.gather, device), numbers


class _Ext:
    """The base of the `ext` objects, which stand in for upstream's compiled extension modules."""

    def __init__(self, communicator: Communicator) -> None:
        self.communicator = communicator
        self._bf16 = _torch.load().bfloat16

    def _need_bf16(self, input: Tensor) -> None:
        if (found := getattr(input, "dtype", self._bf16)) is not self._bf16:
            raise Error(f"input has dtype {found}, but must be bfloat16; arx.Communicator takes others")

    def failed(self) -> bool:
        """Whether the communicator has failed. Asking has the same effects as Communicator.check."""
        return self.communicator.status != Status.OK


class SmallExt(_Ext):
    """ArxCommunicator.ext."""

    def allreduce(self, input: Tensor, out: Tensor, pf_ptrs: Sequence[int], pf_bytes: Sequence[int]) -> None:
        self._need_bf16(input)
        self.communicator._handle.all_reduce(input, out, "sum", pf_ptrs, pf_bytes)

    def allreduce2(self, input: Tensor, out: Tensor) -> None:
        """Upstream's two-shot all-reduce, whose limit is max_bytes2. Here arx chooses by size."""
        self.allreduce(input, out, (), ())

    def max_bytes(self) -> int:
        return ONE_SHOT_BYTES

    def max_bytes2(self) -> int:
        return min(4, self.communicator.world) * MIB


class ArxCommunicator:
    """The small all-reduce. Collective over `group`, a gloo process group."""

    # The site_* members belong to an optional all-reduce path of upstream's, which is off by default there.
    # Here it is always off: site_ok is False, and all_reduce_site is the ordinary all_reduce.
    site_max = 0
    producer1 = False
    sites = 128

    def __init__(self, group: ProcessGroup, device: torch.device) -> None:
        global _current
        if _current is not None and _current._handle.abandon_if_failed():
            _current = None
        members = _torch.Group(group)
        communicator, (one_shot, two_shot_kb) = _join(
            "ArxCommunicator",
            members,
            device,
            {"VLLM_ARX_MAX_BYTES": 256 * KIB, "VLLM_ARX_TWO_SHOT_MAX_KB": 0},
            "the process has one already; arx.Communicator has no such limit" if _current else "",
        )
        self.world = members.world
        self.disabled = communicator is None
        self.ext = SmallExt(communicator) if communicator else None
        self.max_bytes = min(one_shot, self.ext.max_bytes()) if self.ext else 0
        self.two_shot_max = min(two_shot_kb * KIB, self.ext.max_bytes2()) if self.ext else 0
        _current = communicator or _current

    def should_use(self, t: Tensor, two_shot: bool = False) -> bool:
        if not (self.ext and t.dtype is self.ext._bf16 and t.is_cuda and t.is_contiguous()):
            return False
        count: int = t.numel()
        if 2 * count <= self.max_bytes:
            return count % 8 == 0
        return two_shot and 2 * count <= self.two_shot_max and count % (8 * self.world) == 0

    def all_reduce(self, t: Tensor) -> Tensor:
        global _prefetch
        if not self.ext:
            raise _disabled(self)
        out = self.ext.communicator._like(t)
        ranges = NO_PREFETCH
        if _prefetch is not NO_PREFETCH and t.nbytes <= self.max_bytes:
            ranges, _prefetch = _prefetch, NO_PREFETCH
        self.ext.allreduce(t, out, *ranges)
        return out

    all_reduce_site = all_reduce_auto = all_reduce

    def site_ok(self, t: Tensor) -> bool:
        return False

    def site_input(self, shape: Sequence[int], self_publish: bool = False) -> Tensor | None:
        return None

    def site_handles(self) -> list[int]:
        return [0, 0, 0, 0]

    def begin_step(self) -> None:
        return None


# A result of moe_finalize_rs that rs_finish has yet to collect. BigExt's next collective discards it.
class _Ticket(NamedTuple):
    number: int
    stream: int
    result: Tensor


class BigExt(_Ext):
    """ArxBig.ext."""

    _tickets = 0
    _pending: _Ticket | None = None

    def all_gather(self, t: Tensor) -> Tensor:
        self._pending = None
        return self.communicator.all_gather(t)

    def reduce_scatter(self, t: Tensor) -> Tensor:
        self._pending = None
        self._need_bf16(t)
        return self.communicator.reduce_scatter(t)

    def rs_input(self, shape: Sequence[int]) -> Tensor:
        """Returns a new, ordinary tensor: reduce_scatter needs no special input buffer."""
        buffer: Tensor = _torch.load().empty(shape, dtype=self._bf16, device=self.communicator.device)
        return buffer

    def moe_finalize_rs(
        self, y: Tensor, pos: Tensor, w: Tensor, shared: Tensor, T: int, Tpad: int, y8s: Tensor | None = None
    ) -> int:
        """Queues the finalize and its reduce-scatter. Give the returned number to `rs_finish`."""
        self._pending = None
        if _torch.shape_of(shared, "shared")[0] != T:
            raise Error(f"shared has shape {shared.shape}, but must have T = {T} rows")
        result = self.communicator.moe_finalize(
            y, pos, w, shared, padded_tokens=Tpad, scales=y8s, reduce_scatter=True
        )
        self._tickets += 1
        self._pending = _Ticket(self._tickets, self.communicator._current_stream(), result)
        return self._tickets

    def rs_finish(self, seq: int, rows: int, H: int) -> Tensor:
        ticket = self._pending
        if ticket is None or ticket.number != seq:
            raise Error(f"rs_finish must directly follow the moe_finalize_rs that returned its ticket, {seq}")
        if ticket.stream != self.communicator._current_stream():
            raise Error("rs_finish must be called on the stream of its moe_finalize_rs")
        if ticket.result.shape != (rows, H):
            raise Error(f"rs_finish asks for [{rows}, {H}], but the result has shape {ticket.result.shape}")
        self._pending = None
        return ticket.result


class ArxBig:
    """The large all-gather and reduce-scatter. Collective over `group`, a gloo process group."""

    def __init__(self, group: ProcessGroup, device: torch.device) -> None:
        members = _torch.Group(group)
        communicator, (slot_mb, min_kb) = _join(
            "ArxBig", members, device, {"VLLM_ARXBIG_SLOT_MB": 132, "VLLM_ARXBIG_MIN_KB": 1024}
        )
        self.world = members.world
        self.disabled = communicator is None
        self.ext = BigExt(communicator) if communicator else None
        self.rs = not self.disabled and setting("VLLM_ARXBIG_RS") == "1"
        self.gather = not self.disabled and setting("VLLM_ARXBIG_AG") == "1"
        self.slot = slot_mb * MIB - slot_mb * MIB % (16 * self.world)
        self.min_bytes = min_kb * KIB

    def should_gather(self, t: Tensor) -> bool:
        if self.disabled or not t.is_cuda or t.dim() == 0:
            return False
        size: int = t.nbytes
        return size % 16 == 0 and self.min_bytes <= self.world * size <= self.slot

    def all_gather(self, t: Tensor) -> Tensor:
        if not self.ext:
            raise _disabled(self)
        return self.ext.all_gather(t.contiguous())


def _disabled(owner: object) -> Error:
    return Error(
        f"this {type(owner).__name__} is disabled; the warning at its creation says why", Status.USAGE
    )
