"""The counters of the fabric that this process has loaded. The layouts are transport/fabric.h's."""

import contextlib
import ctypes
import os
from ctypes import c_bool, c_char, c_int, c_size_t, c_uint64


class Lane(ctypes.Structure):
    _fields_ = (
        ("device", c_char * 32),
        ("peer_device", c_char * 32),
        ("peer_box", c_char * 72),
        ("peer", c_uint64),
        ("rdma", c_int),
        ("root", c_int),
        ("gid_index", c_int),
        ("mtu", c_int),
        ("sent_bytes", c_uint64),
        ("received_bytes", c_uint64),
        ("peer_pid", ctypes.c_uint32),
        ("megabits", ctypes.c_uint32),
        ("faults", ctypes.c_uint32),
        ("lane_id", ctypes.c_uint16),
        ("kind", ctypes.c_uint16),
    )


class Counters(ctypes.Structure):
    _fields_ = (
        ("rdma", c_bool),
        ("megabits", c_int),
        ("pinned_bytes", c_size_t),
        ("flows", c_size_t),
        ("relayed_bytes", c_uint64),
        ("copied_bytes", c_uint64),
        ("lanes_lost", c_uint64),
        ("reroutes", c_uint64),
    )


def library():
    try:
        return ctypes.CDLL("libarx-fabric.so", os.RTLD_NOLOAD)
    except OSError:
        raise AssertionError("nothing in this process has loaded arx's fabric") from None


def lanes():
    call, found = library().arx_fabric_lanes, (Lane * 64)()
    call.restype = c_size_t
    return found[: call(found, c_size_t(len(found)))]


def counters():
    call = library().arx_fabric_counters
    call.restype = Counters
    return call()


def readings():
    """Bytes received on each RDMA lane, by root, and bytes relayed."""
    received = {(lane.root, lane.device, lane.peer): lane.received_bytes for lane in lanes() if lane.rdma}
    return {**received, ("relayed",): counters().relayed_bytes}


def growth(box, before):
    """Bytes since `before`, over all boxes: on the first root, on the second, and relayed."""
    box.gather()
    mine = dict.fromkeys((0, 1, "relayed"), 0)
    for key, now in readings().items():
        then = before.get(key, 0)
        mine[key[0]] += now - then if now >= then else now  # a lane that was made anew counts from zero
    return [sum(column) for column in zip(*box.gather(list(mine.values())), strict=True)]


@contextlib.contextmanager
def carries(box, least, relayed=0, striped=False):
    """Expects the block to move `least` bytes over verbs, `relayed` of them through relays."""
    box.gather()
    before = readings()
    box.gather()
    yield
    first, second, passed_on = growth(box, before)
    box.expect(counters().rdma and all(lane.rdma for lane in lanes()), "some lanes are TCP")
    box.expect(first + second >= least, f"verbs carried {first + second} bytes, not {least} or more")
    box.expect(
        not striped or min(first, second) >= least / 4, f"the roots carried {first} and {second} bytes"
    )
    box.expect(passed_on >= relayed, f"relays passed on {passed_on} bytes, not {relayed} or more")
    box.note(f"verbs {first >> 20}+{second >> 20} MiB, relayed {passed_on >> 20}")
