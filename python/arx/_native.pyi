from collections.abc import Callable, Sequence
from pathlib import Path
from typing import final

from torch import Tensor, dtype

VERSION: str
MAX_RANKS: int

def fabric_path() -> str: ...
def rdma_ports(select: bool, /) -> tuple[list[tuple[str, int, bool, bool, bool, bool]], str | None]: ...

@final
class Handle:
    def __new__(
        cls,
        library: Path,
        rank: int,
        world: int,
        gather: Callable[[bytes], bytes],
        device: int,
        dtypes: tuple[dtype, dtype, dtype, dtype, dtype, dtype],
        current_stream: Callable[[], int],
        /,
    ) -> Handle: ...
    def close(self) -> None: ...
    def abort(self) -> None: ...
    def begin_teardown(self) -> None: ...
    def abandon_if_failed(self) -> bool: ...
    def check(self) -> None: ...
    def info(self) -> tuple[int, bool, int, int]: ...
    def all_reduce(
        self, input: Tensor, out: Tensor, op: str, addresses: Sequence[int], sizes: Sequence[int], /
    ) -> None: ...
    def reduce_scatter(self, input: Tensor, out: Tensor, op: str, /) -> None: ...
    def all_gather(self, input: Tensor, out: Tensor, /) -> None: ...
    def broadcast(self, input: Tensor, out: Tensor, root: int, /) -> None: ...
    def all_to_all(self, input: Tensor, out: Tensor, /) -> None: ...
    def moe_finalize(
        self,
        experts: Tensor,
        scales: Tensor | None,
        pos: Tensor,
        weights: Tensor,
        shared: Tensor,
        padded_tokens: int,
        out: Tensor,
        scatter: bool,
        /,
    ) -> None: ...
    def all_reduce_rms_norm(
        self,
        input: Tensor,
        weight: Tensor,
        epsilon: float,
        residual: Tensor,
        out: Tensor,
        residual_out: Tensor,
        /,
    ) -> None: ...
