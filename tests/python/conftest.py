"""Finds the package in the build tree that BUILD_DIR names, and stands in for the GPU."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fake_torch

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("BUILD_DIR", "build")).resolve()
STAND_IN = BUILD / "tests" / "python" / "libarx_python_stand_in.so"

if not STAND_IN.exists():
    raise pytest.UsageError(f"{BUILD} has no Python package with its tests: build arx, or set BUILD_DIR")
sys.path.insert(0, str(BUILD / "python"))


class StandIn:
    """The tests' side of stand_in.c."""

    def __init__(self):
        library = ctypes.CDLL(str(STAND_IN))
        self.text = (ctypes.c_char * 512).in_dll(library, "stand_in_call")
        self.failure = ctypes.c_int.in_dll(library, "stand_in_failure")
        self.blocks = ctypes.c_int.in_dll(library, "stand_in_blocks")
        self.patience = ctypes.c_int.in_dll(library, "stand_in_patience")
        self.fault = ctypes.c_int.in_dll(library, "stand_in_fault")
        self.patience.value, self.fault.value = -1, 0
        self.text.value, self.failure.value, self.blocks.value = b"", 0, 0

    def take(self):
        """The last call since the last take: its name and arguments."""
        words, self.text.value = self.text.value.decode().split(), b""
        return [int(word) if word.isdecimal() else word for word in words]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ARX_", "NCCL_", "VLLM_")):
            monkeypatch.delenv(name)


@pytest.fixture
def library(monkeypatch):
    """The package on a fake PyTorch and the stand-in library, with no state from other tests."""
    from arx import _communicator, _files, _upstream

    monkeypatch.setitem(sys.modules, "torch", fake_torch)
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    monkeypatch.setattr(_files, "kernels", lambda: STAND_IN)
    monkeypatch.setattr(_upstream, "_only", None)
    _upstream.set_prefetch([])
    yield StandIn()
    _communicator._close_all()


@pytest.fixture
def python():
    """Runs code in a new interpreter that finds the package, optionally inside another command."""

    def run(code, *wrapper, **variables):
        path = os.pathsep.join([str(BUILD / "python"), str(HERE)])
        return subprocess.run(
            [*map(str, wrapper), sys.executable, "-c", code],
            env={**os.environ, "PYTHONPATH": path, **variables},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run
