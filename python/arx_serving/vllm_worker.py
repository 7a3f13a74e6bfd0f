"""The worker that `arx run` names with vLLM's --worker-cls."""

import functools
from typing import Any

from . import hooks

if hooks.is_on("overlap"):
    hooks.check("vLLM", hooks.VLLM)

from vllm.distributed.parallel_state import get_tp_group
from vllm.model_executor.layers import linear
from vllm.v1.worker import gpu_worker


class Worker(gpu_worker.Worker):  # type: ignore[misc]
    def init_device(self) -> None:
        config = self.vllm_config
        if hooks.is_on("overlap") and config.parallel_config.use_ubatching:
            raise hooks.Refusal("--overlap and vLLM's --enable-dbo would hide the same sums; leave one out")
        if hooks.is_on("deterministic"):  # Inductor's deterministic mode fails on anything chosen by timing
            config.compilation_config.inductor_compile_config["benchmark_combo_kernel"] = False
        config.additional_config["arx"] = hooks.mode()  # a part of the compile cache's key
        super().init_device()
        hooks.agree(get_tp_group())

    def load_model(self, *arguments: Any, **named: Any) -> None:
        super().load_model(*arguments, **named)
        if hooks.is_on("overlap") and get_tp_group().world_size > 1:
            attach(self.get_model(), get_tp_group())


def is_unquantized(layer: Any) -> bool:
    """The compiler fuses a layer's quantization with what comes before it, and must go on seeing it."""
    return isinstance(layer.quant_method, linear.UnquantizedLinearMethod)


def attach(model: Any, group: Any) -> None:
    from .overlap import Overlap

    communicator = group.device_communicator
    if communicator.pynccl_comm is None or communicator.pynccl_comm.disabled:
        raise hooks.Refusal("--overlap needs vLLM's own NCCL binding; unset VLLM_DISABLE_PYNCCL")
    overlap = Overlap(group, communicator.pynccl_comm.all_reduce)
    overlap.register_operator()
    overlap.attach(model, linear.RowParallelLinear, compiles=is_unquantized)
    communicator.all_reduce = functools.partial(overlap.all_reduce, communicator.all_reduce)
