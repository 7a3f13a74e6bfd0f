"""What arx calls or replaces in the frameworks, and the checks before it does.

Each hook is "module:name", with the parameters that it must start with. Any further one must be optional.
`scripts/test serving` checks the same tables against the newest releases.
"""

import inspect
import os
import pkgutil
import re
import sys
from datetime import timedelta
from importlib import metadata
from typing import Any

VLLM_NCCL = "vllm.distributed.device_communicators.pynccl:PyNcclCommunicator"
VLLM = {
    "vllm.v1.worker.gpu_worker:Worker.init_device": "self",
    "vllm.v1.worker.gpu_worker:Worker.load_model": "self",
    "vllm.v1.worker.gpu_worker:Worker.get_model": "self",
    "vllm.distributed.parallel_state:get_tp_group": "",
    "vllm.distributed.device_communicators.cuda_communicator:CudaCommunicator.all_reduce": "self, input_",
    f"{VLLM_NCCL}.all_reduce": "self, in_tensor, out_tensor",
    "vllm.model_executor.layers.linear:RowParallelLinear.forward": "self, input_",
    "vllm.model_executor.layers.linear:UnquantizedLinearMethod.apply": "self, layer, x, bias",
}
SGLANG_NCCL = "sglang.srt.distributed.device_communicators.pynccl:PyNcclCommunicator"
SGLANG = {
    "sglang.srt.plugins.hook_registry:HookRegistry.register": "target, hook, hook_type",
    "sglang.srt.model_executor.model_runner:ModelRunner.initialize": "self",
    "sglang.srt.distributed.parallel_state:get_tp_group": "",
    "sglang.srt.distributed.parallel_state:GroupCoordinator.all_reduce": "self, input_",
    f"{SGLANG_NCCL}.change_state": "self, enable",
    f"{SGLANG_NCCL}.outplace_all_reduce": "self, in_tensor, out_tensor",
    "sglang.srt.layers.linear:RowParallelLinear.forward": "self, input_",
    "sglang.srt.layers.quantization.unquant:UnquantizedLinearMethod.apply": "self, layer, x, bias",
}
# Releases before 1.0 have no sequence parallelism.
SGLANG_SEQUENCE_PARALLEL = {"sglang.srt.layers.layernorm_sp:sp_fused_matmul_eligible": "linear"}

AGREE_WITHIN = timedelta(minutes=2)  # the ranks have just made their process groups together


class Refusal(RuntimeError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"arx: {cause}")


def is_on(option: str) -> bool:
    return os.environ.get(f"ARX_{option.upper()}") == "1"


def say(text: str) -> None:
    box = os.environ.get("NCCL_HOSTID") or os.uname().nodename
    if os.environ.get("ARX_LOG") not in ("off", "warn"):
        sys.stderr.write(f"arx {box}: --overlap: {text}\n")


def fits(hook: str, wanted: list[str]) -> bool:
    try:
        found = list(inspect.signature(pkgutil.resolve_name(hook)).parameters.values())
    except (ImportError, AttributeError):
        return False
    rest = [each for each in found[len(wanted) :] if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [each.name for each in found[: len(wanted)]] == wanted and all(
        each.default is not each.empty for each in rest
    )


def check(framework: str, hooks: dict[str, str]) -> None:
    for hook, parameters in hooks.items():
        if not fits(hook, re.findall(r"\w+", parameters)):
            raise Refusal(
                f"--overlap does not recognise this {framework}, which has no {hook}({parameters}). "
                "Leave --overlap out, or use a newer arx"
            )


def mode() -> str:
    options = [f"--{option}" for option in ("deterministic", "overlap") if is_on(option)]
    return " ".join(["arx", metadata.version("arx-serving"), *options])


def agree(group: Any) -> None:
    """Fails unless all ranks of a framework's group have this mode. It makes no collective call, since a rank
    that has loaded nothing of arx's would take that for one of the framework's."""
    if group.world_size == 1:
        return
    store, ours = group.cpu_group.get_group_store(), mode()
    store.set(f"arx/{group.rank_in_group}", ours)
    for place, rank in enumerate(group.ranks):
        try:
            store.wait([f"arx/{place}"], AGREE_WITHIN)
            theirs = store.get(f"arx/{place}").decode()
        except RuntimeError:
            theirs = "loaded nothing of arx's"
        if theirs != ours:
            raise Refusal(f"this rank has {ours}, but rank {rank} has {theirs}; start all ranks alike")
