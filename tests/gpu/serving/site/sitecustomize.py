"""Gives each box its own names for Python's shared memory, by which vLLM tells whether ranks share a host.

The folder itself must stay shared, for the emulated wire and for MPS.
"""

import _posixshmem as shm
import os

suffix, shm_open, shm_unlink = os.environ.get("NCCL_HOSTID", ""), shm.shm_open, shm.shm_unlink
shm.shm_open = lambda name, *rest, **named: shm_open(name + suffix, *rest, **named)
shm.shm_unlink = lambda name: shm_unlink(name + suffix)
