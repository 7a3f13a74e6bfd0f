"""NCCL as serving engines call it: through ctypes, from the path in VLLM_NCCL_SO_PATH."""

import contextlib
import ctypes
import functools
import os
import time
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

import torch

IN_PROGRESS = 7
TYPES = {torch.int32: 2, torch.float16: 6, torch.float32: 7, torch.bfloat16: 9}
OPS = {"sum": 0, "avg": 4}


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    """ncclConfig_t as NCCL 2.14 had it. Later releases take that, and fill in the rest."""

    _fields_ = (("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("blocking", c_int))


def non_blocking():
    return Config(Config.blocking.offset + Config.blocking.size, 0xCAFEBEEF, 21400, 0)


@functools.cache
def library():
    opened = ctypes.CDLL(os.environ["VLLM_NCCL_SO_PATH"])
    opened.ncclGetLastError.restype = ctypes.c_char_p
    return opened


def check(result, what):
    if result not in (0, IN_PROGRESS):
        raise RuntimeError(f"{what} returned {result}: {library().ncclGetLastError(None).decode()}")
    return result


def call(name, *arguments):
    return check(getattr(library(), name)(*arguments), name)


def pointer(tensor):
    return c_void_p(tensor.data_ptr())


class Comm:
    """A communicator, whose ranks are on the boxes `members`, in that order."""

    def __init__(self, box, members, blocking):
        self.box, self.members, self.blocking = box, members, blocking
        self.handle, self.depth = c_void_p(), 0

    @classmethod
    def create(cls, box, blocking=True):
        self, unique = cls(box, list(range(box.world)), blocking), UniqueId()
        if box.rank == 0:
            call("ncclGetUniqueId", byref(unique))
        unique = UniqueId.from_buffer_copy(bytes.fromhex(box.gather(bytes(unique).hex())[0]))
        arguments = byref(self.handle), box.world, unique, box.rank
        if blocking:
            call("ncclCommInitRank", *arguments)
        else:
            result = call("ncclCommInitRankConfig", *arguments, byref(non_blocking()))
            box.expect(result == IN_PROGRESS, "a non-blocking creation blocked")
        self.settle()
        return self

    def split(self, members):
        """Returns None on a box that is not in `members`."""
        child, inside = Comm(self.box, members, self.blocking), self.box.rank in members
        color, key = (0, members.index(self.box.rank)) if inside else (-1, 0)
        call("ncclCommSplit", self.handle, color, key, byref(child.handle), None)
        self.settle()
        while inside and not child.handle.value:
            time.sleep(0.001)
        if inside:
            child.settle()
        return child if inside else None

    def state(self):
        state = c_int()
        call("ncclCommGetAsyncError", self.handle, byref(state))
        return state.value

    def settle(self):
        while not self.blocking and not self.depth and check(self.state(), "the communicator"):
            time.sleep(0.0001)

    def tail(self):
        return self.handle, c_void_p(torch.cuda.current_stream().cuda_stream)

    def reduce(self, name, source, out, op):
        sizes = c_size_t(out.numel()), TYPES[out.dtype], OPS[op]
        call(name, pointer(source), pointer(out), *sizes, *self.tail())
        self.settle()

    def all_reduce(self, tensor, op="sum"):
        self.reduce("ncclAllReduce", tensor, tensor, op)

    def reduce_scatter(self, out, source, op="sum"):
        self.reduce("ncclReduceScatter", source, out, op)

    def all_gather(self, out, source):
        sizes = c_size_t(source.numel()), TYPES[source.dtype]
        call("ncclAllGather", pointer(source), pointer(out), *sizes, *self.tail())
        self.settle()

    def exchange(self, name, tensor, peer):
        """ncclSend or ncclRecv, inside a group."""
        call(name, pointer(tensor), c_size_t(tensor.numel()), TYPES[tensor.dtype], peer, *self.tail())

    @contextlib.contextmanager
    def grouped(self):
        call("ncclGroupStart")
        self.depth += 1
        yield
        self.depth -= 1
        call("ncclGroupEnd")
        self.settle()

    def destroy(self):
        torch.cuda.synchronize()
        if not self.blocking:
            call("ncclCommFinalize", self.handle)
            self.settle()
        call("ncclCommDestroy", self.handle)

    def abort(self):
        call("ncclCommAbort", self.handle)
