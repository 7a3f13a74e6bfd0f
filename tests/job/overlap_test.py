"""What --overlap decides, with real PyTorch on the CPU. FRAMEWORKS_VENV names a venv that has PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from on_boxes import ARX, LIMIT_S

PYTHON = Path(os.environ.get("FRAMEWORKS_VENV", sys.prefix), "bin/python")


def test_two_ranks(tmp_path):
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    if not PYTHON.exists() or subprocess.run([PYTHON, "-c", probe], check=False).returncode:
        pytest.skip("there is no PyTorch; name a venv that has it with FRAMEWORKS_VENV")
    program = Path(__file__).with_name("overlap_rank.py")
    line = [ARX, "run", "--overlap", "--", PYTHON, program, tmp_path / "store"]
    ranks = [subprocess.Popen([*line, rank], env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}) for rank in "01"]
    try:
        assert [rank.wait(LIMIT_S) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
