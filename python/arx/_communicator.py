"""The whole C API, on tensors."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from . import _files, _native, _torch
from ._errors import Error, Status

if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.distributed import ProcessGroup

    Device: TypeAlias = torch.device | int | str | None

AllGather = Callable[[bytes], Sequence[bytes]]
Op = Literal["sum", "avg"]

_open: dict[Communicator, None] = {}  # the open communicators, in the order of their creation
os.register_at_fork(after_in_child=_open.clear)  # a child must leave its parent's communicators alone


class Info(NamedTuple):
    """How a communicator's ranks are connected, and how much memory it pins."""

    max_hops: int  # cables between the farthest two ranks: 1 on a switch
    uses_tcp: bool
    pinned_bytes: int
    one_shot_bytes: int  # all-reduces up to this size take one exchange


class Communicator:
    """Collectives whose sums are the same bits at every size and on every cabling.

    Each is queued on the current CUDA stream, returns at once, and can be captured in a CUDA graph. All
    ranks make the same calls in the same order, from one thread at a time. Calls must not overlap on the
    GPU: use one stream, or order the streams. Tensors are contiguous and on the communicator's device.
    Without `out`, the result is a new tensor. Autograd does not see these calls.

    A call that fails on the GPU blocks its stream, which then ends in a CUDA error. To recover instead, poll
    `check` or `status` while you wait, and abort or close the communicator when it fails.
    """

    rank: int
    world: int
    device: torch.device

    def __init__(self, group: ProcessGroup | None = None, device: Device = None) -> None:
        """All ranks of `group` call this. The group may have any backend, and is used only here."""
        members = _torch.Group(group)
        self._create(members.rank, members.world, members.gather, device)

    @classmethod
    def from_bootstrap(
        cls, rank: int, world: int, all_gather: AllGather, device: Device = None
    ) -> Communicator:
        """Needs no torch.distributed. `all_gather` returns a list of every rank's bytes, as in mpi4py."""
        self = cls.__new__(cls)
        self._create(rank, world, all_gather, device)
        return self

    def _create(self, rank: int, world: int, all_gather: AllGather, device: Device) -> None:
        if not 0 <= rank < world <= _native.MAX_RANKS:
            raise Error(f"rank {rank} of {world}: need 0 <= rank < world <= {_native.MAX_RANKS}")
        pytorch = _torch.load()
        # If this rank raised now, the others would wait for it. So all ranks exchange their errors first.
        failure = None
        try:
            library, self.device = _files.kernels(), _torch.cuda_device(device)
        except Error as error:
            failure = error
        for other, text in enumerate(all_gather(str(failure or "").encode())):
            if text:
                raise failure or Error(f"rank {other} cannot take part: {text.decode()}", Status.REMOTE)
        self.rank, self.world = rank, world
        self._empty_like: Callable[[Tensor], Tensor] = pytorch.empty_like
        self._current_stream = _torch.stream_reader(self.device.index)
        floats = pytorch.bfloat16, pytorch.float16, pytorch.float32
        with pytorch.cuda.device(self.device):
            self._handle = _native.Handle(
                library,
                rank,
                world,
                lambda mine: b"".join(all_gather(mine)),
                self.device.index,
                (*floats, pytorch.int32, pytorch.uint8, pytorch.float8_e4m3fn),
                self._current_stream,
            )
        _open[self] = None

    def _like(self, input: Tensor) -> Tensor:
        try:
            return self._empty_like(input)
        except TypeError:
            raise Error(f"input must be a tensor, not {type(input)}") from None

    def all_reduce(
        self,
        input: Tensor,
        out: Tensor | None = None,
        *,
        op: Op = "sum",
        prefetch: Iterable[Tensor | None] | None = None,
    ) -> Tensor:
        """The sum over all ranks. `out` may be `input`.

        The first four tensors of `prefetch` are pulled into the L2 cache while the call waits for peers.
        """
        if out is None:
            out = self._like(input)
        if prefetch is None:
            self._handle.all_reduce(input, out, op, (), ())
        else:
            self._handle.all_reduce(input, out, op, *_torch.prefetch_ranges(prefetch))
        return out

    def reduce_scatter(self, input: Tensor, out: Tensor | None = None, *, op: Op = "sum") -> Tensor:
        """This rank's part of the sum: [world * m, ...] to [m, ...]. `out` may be that part of `input`."""
        if out is None:
            rows, *rest = _torch.shape_of(input, "input")
            if rows % self.world:
                raise Error(f"input has shape {input.shape}, but its rows must divide by {self.world} ranks")
            out = input.new_empty((rows // self.world, *rest))
        self._handle.reduce_scatter(input, out, op)
        return out

    def all_gather(self, input: Tensor, out: Tensor | None = None) -> Tensor:
        """All ranks' tensors, of any dtype: [m, ...] to [world * m, ...]. `input` may be part of `out`."""
        if out is None:
            rows, *rest = _torch.shape_of(input, "input")
            out = input.new_empty((rows * self.world, *rest))
        self._handle.all_gather(input, out)
        return out

    def broadcast(self, input: Tensor, out: Tensor | None = None, *, root: int) -> Tensor:
        """The root's `input`, of any dtype. On other ranks `input` is not read. `out` may be `input`."""
        if out is None:
            out = self._like(input)
        self._handle.broadcast(input, out, root)
        return out

    def all_to_all(self, input: Tensor, out: Tensor | None = None) -> Tensor:
        """Part r of the result is this rank's part of rank r's `input`: [world * m, ...], of any dtype.

        `out` may be `input`.
        """
        if out is None:
            out = self._like(input)
        self._handle.all_to_all(input, out)
        return out

    def all_reduce_rms_norm(
        self,
        input: Tensor,
        residual: Tensor,
        weight: Tensor,
        epsilon: float,
        out: Tensor | None = None,
        residual_out: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """All-reduce, residual add, and RMSNorm over the last dimension. Returns (out, residual_out).

        `out` may be `input`, and `residual_out` may be `residual`.
        """
        if out is None:
            out = self._like(input)
        if residual_out is None:
            residual_out = self._like(input)
        self._handle.all_reduce_rms_norm(input, weight, epsilon, residual, out, residual_out)
        return out, residual_out

    def moe_finalize(
        self,
        experts: Tensor,
        pos: Tensor,
        weights: Tensor,
        shared: Tensor,
        out: Tensor | None = None,
        *,
        padded_tokens: int | None = None,
        scales: Tensor | None = None,
        reduce_scatter: bool = False,
    ) -> Tensor:
        """Row t is shared[t] plus weights[t, k] * experts[pos[t, k]] for each k, rounded to bfloat16.

        With `scales`, `experts` holds FP8 e4m3 with one float32 scale for every 128 columns. Rows of zeros
        pad the result to `padded_tokens` rows. With `reduce_scatter`, the result is this rank's part of the
        sum of all ranks' rows, and by default the rows are padded to a multiple of `world`.
        """
        parts = self.world if reduce_scatter else 1
        if padded_tokens is None:
            padded_tokens = -(-_torch.shape_of(shared, "shared")[0] // parts) * parts
        if out is None:
            hidden = _torch.shape_of(shared, "shared")[-1]
            if not hasattr(padded_tokens, "__index__") or padded_tokens < 0:
                raise Error(f"padded_tokens is {padded_tokens!r}, but must be a whole number, 0 or more")
            out = shared.new_empty((padded_tokens // parts, hidden))
        self._handle.moe_finalize(experts, scales, pos, weights, shared, padded_tokens, out, reduce_scatter)
        return out

    @property
    def info(self) -> Info:
        return Info(*self._handle.info())

    @property
    def status(self) -> Status:
        """Status.OK, or the kind of error that `check` would raise."""
        try:
            self.check()
        except Error as error:
            return error.status
        return Status.OK

    def check(self) -> None:
        """Raises if a call has failed on the GPU. It does not synchronise. Any thread may call it."""
        self._handle.check()

    def abort(self) -> None:
        """Fails the communicator, releases its kernels and tells the peers. Any thread may call it."""
        self._handle.abort()

    def close(self) -> None:
        """Waits for this rank's queued calls, and frees everything. Not collective; may be called twice."""
        if self in _open:
            self._handle.begin_teardown()
            # Wait here, while the handle is open, so that another thread can still abort. A CUDA error is
            # suppressed because _handle.close raises it again.
            with contextlib.suppress(RuntimeError):
                _torch.load().cuda.synchronize(self.device)
        self._handle.close()
        _open.pop(self, None)

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        clean = error is None or (isinstance(error, SystemExit) and error.code in (0, None))
        if not clean:  # the peers may be waiting for calls that this rank will never make
            self.abort()
        self.close()


@atexit.register
def _close_all() -> None:
    """Closes the open communicators at exit, because peers may still need what this rank has queued."""
    # Python sets last_value after an uncaught exception, and ps1 in an interactive session.
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    for communicator in _open.copy():
        if crashed:
            communicator.abort()
        else:  # each close waits for the whole GPU, so first unblock streams whose failure the program saw
            communicator._handle.begin_teardown()
    for communicator in _open.copy():
        try:
            communicator.close()
        except Error as error:
            print(f"arx: {error}", file=sys.stderr)
