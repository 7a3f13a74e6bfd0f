"""The plugin that SGLang finds on the PYTHONPATH of `arx run --overlap`."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from . import hooks


def register() -> None:
    if not hooks.is_on("overlap"):
        return
    sequence_parallel = (
        hooks.SGLANG_SEQUENCE_PARALLEL if importlib.util.find_spec("sglang.srt.layers.layernorm_sp") else {}
    )
    try:
        hooks.check("SGLang", hooks.SGLANG | sequence_parallel)
    except hooks.Refusal as refusal:
        raise SystemExit(
            str(refusal)
        ) from None  # SGLang would log an Exception, and go on without arx's part

    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(
        "sglang.srt.model_executor.model_runner.ModelRunner.initialize", initialize, HookType.AROUND
    )
    for hook in sequence_parallel:  # the fused kernels write into the peers' memory, which needs NVLink
        HookRegistry.register(hook.replace(":", "."), lambda linear: False, HookType.REPLACE)


def initialize(original: Callable[..., Any], runner: Any, *arguments: Any, **named: Any) -> Any:
    """Around the loading of a model, which comes after the process groups and before the CUDA graphs."""
    from sglang.srt.distributed.parallel_state import get_tp_group

    if runner.is_draft_worker or get_tp_group().world_size == 1:
        return original(runner, *arguments, **named)
    hooks.agree(get_tp_group())
    result = original(runner, *arguments, **named)
    attach(runner.model, get_tp_group())
    return result


def attach(model: Any, group: Any) -> None:
    from sglang.srt.layers.linear import RowParallelLinear

    from .overlap import Overlap

    nccl = group.pynccl_comm
    if nccl is None or not nccl.available:
        raise hooks.Refusal("--overlap needs SGLang's own NCCL binding, which has not started; see its log")

    def sum_into(tensor: Any, out: Any) -> None:
        with nccl.change_state(True):
            nccl.outplace_all_reduce(tensor, out)

    overlap = Overlap(group, sum_into)
    overlap.attach(model, RowParallelLinear, compiles=None)
    group.all_reduce = functools.partial(overlap.all_reduce, group.all_reduce)
