"""Gives each box its own names for Python's shared memory, by which vLLM tells whether ranks share a host.

The folder itself must stay shared, for the emulated wire and for MPS.
With SKIP_COLLECTIVES, which only the yardstick sets, a server's ranks neither sum nor gather.
"""

import _posixshmem as shm
import importlib.machinery
import os
import sys

suffix, shm_open, shm_unlink = os.environ.get("NCCL_HOSTID", ""), shm.shm_open, shm.shm_unlink
shm.shm_open = lambda name, *rest, **named: shm_open(name + suffix, *rest, **named)
shm.shm_unlink = lambda name: shm_unlink(name + suffix)


class Skipping:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in ("vllm.distributed.parallel_state", "sglang.srt.distributed.parallel_state"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_skip(module):
            execute(module)
            group = module.GroupCoordinator
            group.all_reduce = lambda self, tensor: tensor
            group.all_gather = lambda self, tensor, dim=-1: module.torch.cat([tensor] * self.world_size, dim)

        spec.loader.exec_module = execute_and_skip
        return spec


if os.environ.get("SKIP_COLLECTIVES"):
    sys.meta_path.insert(0, Skipping)
