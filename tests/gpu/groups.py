"""PyTorch process groups, and what NCCL's log says that they did."""

import contextlib
import itertools
import os
import re

import torch
import torch.distributed as dist

import tensors

BACKEND = "nccl"
_stores = itertools.count()


def join(box, backend=None, **options):
    torch.cuda.set_device(0)
    store = f"file://{box.folder}/store.{next(_stores)}"
    dist.init_process_group(backend or BACKEND, store, rank=box.rank, world_size=box.world, **options)


def connect(group=None):
    """PyTorch makes a group's communicator at its first call."""
    dist.broadcast(torch.zeros(1, device=tensors.DEVICE), 0, group)
    torch.cuda.synchronize()


def start(box, **options):
    join(box, **options)
    connect()
    expect_arx(box)


def stop(box):
    torch.cuda.synchronize()
    box.gather()
    dist.destroy_process_group()


@contextlib.contextmanager
def fresh(box, **settings):
    """A new communicator of all ranks. NCCL reads NCCL_ALGO and NCCL_PROTO anew for each."""
    os.environ.update(settings)
    group = dist.new_group()
    connect(group)
    for name in settings:
        del os.environ[name]
    expect_arx(box)
    yield group
    torch.cuda.synchronize()
    dist.destroy_process_group(group)


def expect_arx(box):
    """Expects that this case has made communicators, and all of them on arx."""
    networks = set(re.findall(r"Using network (\S+)", box.nccl_log.text()))
    box.expect(networks == {"arx"}, f"NCCL uses the networks {sorted(networks)}")


def expect_choice(box, collective, algorithm, protocol, channels=None):
    """Expects that NCCL ran every `collective` of this case that way. Only rank 0 logs it."""
    if box.rank != 0:
        return
    pattern = rf"{collective}: \d+ Bytes -> Algo (\w+) proto (\w+) channel\S+=\{{(\d+)\.\.(\d+)"
    calls = re.findall(pattern, box.nccl_log.text())
    used = {f"{call[0]}/{call[1]}".lower() for call in calls}
    box.expect(used == {f"{algorithm}/{protocol}".lower()}, f"{collective} ran as {sorted(used)}")
    widths = {int(last) - int(first) + 1 for _, _, first, last in calls}
    box.expect(channels is None or widths == {channels}, f"{collective} ran on {sorted(widths)} channels")
