"""One of two ranks for gpu-check: an all-reduce through NCCL, whose outcome goes to FOLDER/outcome.RANK.

It calls NCCL and the driver through ctypes, since importing PyTorch would take most of the time.
"""

import ctypes
import os
import sys
import threading
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

INT32, SUM, COUNT = 2, 0, 1024
UNHANDLED_CUDA_ERROR = 1
POLL_S = 0.02


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class RefusedError(Exception):
    """NCCL returned an error that is not the GPU's."""


def post(path: Path, data: bytes) -> None:
    draft = path.with_name(f"draft.{path.name}")
    draft.write_bytes(data)
    draft.rename(path)


def receive(path: Path) -> bytes:
    while not path.exists():
        time.sleep(POLL_S)
    return path.read_bytes()


def all_reduce(folder: Path, rank: int) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    library = ctypes.CDLL(os.environ.get("VLLM_NCCL_SO_PATH") or os.environ["ARX_NCCL_LIBRARY"])
    library.ncclGetLastError.restype = ctypes.c_char_p

    def cuda(name: str, *arguments: object) -> None:
        if result := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} returned {result}")

    def nccl(name: str, *arguments: object) -> None:
        if result := getattr(library, name)(*arguments):
            text = f"{name} returned {result}: {library.ncclGetLastError(None).decode(errors='replace')}"
            raise RuntimeError(text) if result == UNHANDLED_CUDA_ERROR else RefusedError(text)

    unique, device, context, comm, buffer = UniqueId(), c_int(), c_void_p(), c_void_p(), c_void_p()
    if rank == 0:
        nccl("ncclGetUniqueId", byref(unique))
        post(folder / "id", bytes(unique))
    unique = UniqueId.from_buffer_copy(receive(folder / "id"))
    cuda("cuInit", 0)
    cuda("cuDeviceGet", byref(device), 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), device)
    cuda("cuCtxSetCurrent", context)
    nccl("ncclCommInitRank", byref(comm), 2, unique, rank)
    values = (c_int * COUNT)(*[rank + 1] * COUNT)
    size = c_size_t(ctypes.sizeof(values))
    cuda("cuMemAlloc_v2", byref(buffer), size)
    cuda("cuMemcpyHtoD_v2", buffer, values, size)
    nccl("ncclAllReduce", buffer, buffer, c_size_t(COUNT), INT32, SUM, comm, None)
    cuda("cuCtxSynchronize")
    cuda("cuMemcpyDtoH_v2", values, buffer, size)
    if set(values) != {3}:
        raise RuntimeError(f"1 + 2 gave {set(values)}")


def leave_if_it_fails(outcome: Path) -> None:
    """NCCL would wait without end for the other rank."""
    if receive(outcome) != b"summed":
        os._exit(0)


def main() -> None:
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    theirs = folder / f"outcome.{1 - rank}"
    threading.Thread(target=leave_if_it_fails, args=(theirs,), daemon=True).start()
    try:
        all_reduce(folder, rank)
        outcome = "summed"
    except RefusedError as error:
        outcome = f"refused: {error}"
    except (OSError, RuntimeError) as error:
        outcome = f"broke: {error}"
    post(folder / f"outcome.{rank}", outcome.encode())
    if outcome == "summed":
        receive(theirs)
    os._exit(0)


if __name__ == "__main__":
    main()
