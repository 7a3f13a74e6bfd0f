"""`roce_v2_gid` and `fabric`, for users of the module that _upstream.py replaces. arx calls neither."""

import logging
import os
from typing import NamedTuple

from . import _native
from ._errors import Error, Status

log = logging.getLogger("arx")


class Port(NamedTuple):
    device: str
    gid_index: int  # the GID index of the port's best address; -1 if it has no address
    ipv4: bool
    usable: bool
    faces_prev: bool  # named by ARX_RING_PREV_HCAS: cabled to the previous box of a ring
    faces_next: bool  # named by ARX_RING_NEXT_HCAS


def setting(name: str) -> str:
    """An environment variable without the spaces and quotes that env files leave around it."""
    return os.environ.get(name, "").strip(" \t\r\n\"'")


def check_world(world: int, who: str) -> None:
    if not 2 <= world <= _native.MAX_RANKS:
        raise Error(f"{who} needs a group of 2 to {_native.MAX_RANKS} ranks, not {world}")


def roce_v2_gid(dev: str) -> int:
    """The lowest index of a RoCE v2 GID for an IPv4 address of the RDMA device `dev`."""
    ports = [Port(*row) for row in _native.rdma_ports(False)[0]]
    names = sorted({port.device for port in ports})
    if dev not in names:
        raise Error(f"there is no RDMA device {dev!r}; present: {', '.join(names) or 'none'}")
    for port in ports:  # a device's own interface is older than its VLANs, and so listed first
        if port.device == dev and port.ipv4:
            return port.gid_index
    raise Error(f"{dev} has no RoCE v2 GID for an IPv4 address; give its interface one", Status.USAGE)


def fabric(world: int, who: str) -> tuple[list[str], list[int], bool] | None:
    """The RDMA devices that arx would use, their GID indexes, and whether VLLM_ARX_RING is 1.

    With VLLM_ARX_RING=1 and ARX_RING_*_HCAS set, it lists the devices that face the previous box, and then
    those that face the next. With no usable device it logs a warning that names `who`, and returns None.
    """
    check_world(world, who)
    try:
        rows, why_none = _native.rdma_ports(True)
    except Error as error:
        rows, why_none = [], str(error)
    if why_none is not None:
        log.warning("%s has no RDMA device to use: %s", who, why_none)
        return None
    ports = [port for row in rows if (port := Port(*row)).usable]
    ring = setting("VLLM_ARX_RING") == "1"
    sides = [port for port in ports if port.faces_prev] + [port for port in ports if port.faces_next]
    if ring and sides:
        ports = sides
    return [port.device for port in ports], [port.gid_index for port in ports], ring
