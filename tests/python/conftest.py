"""Finds the package in the build tree that BUILD_DIR names, and stands in for the GPU."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fake_torch
import mock_libarx
from mock_libarx import BUILD

HERE = Path(__file__).resolve().parent

if not mock_libarx.PATH.exists():
    raise pytest.UsageError(f"{BUILD} has no Python package with its tests: build arx, or set BUILD_DIR")
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ARX_", "NCCL_", "VLLM_")):
            monkeypatch.delenv(name)


@pytest.fixture
def library(monkeypatch):
    """The package on a fake PyTorch and the mock libarx.so, with no state from other tests."""
    from arx import _communicator, _files, _upstream

    monkeypatch.setitem(sys.modules, "torch", fake_torch)
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    monkeypatch.setattr(_files, "kernels", lambda: mock_libarx.PATH)
    monkeypatch.setattr(_upstream, "_current", None)
    _upstream.set_prefetch([])
    mock = mock_libarx.Controls.load()
    ctypes.memset(ctypes.addressof(mock), 0, ctypes.sizeof(mock))
    yield mock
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
