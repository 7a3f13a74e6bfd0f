"""A pytest plugin that gives a test emulated boxes of its own.

Load it with PYTHONPATH=tests/rig PYTEST_PLUGINS=on_boxes. Mark a test `@pytest.mark.boxes("ring 4")`, or
with the lines of a cabling file. pytest then runs itself again inside the rig, for that test alone. The
test has a working folder of its own, whose files named log.* are shown if it fails."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

RIG = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("BUILD_DIR", RIG.parent.parent / "build")).resolve()
ARX = BUILD / "bin/arx"
LIMIT_S = 200  # only a hang reaches it
SKIPPED = 77


def until(condition):
    deadline = time.monotonic() + LIMIT_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def on(box, *command):
    return ["ip", "netns", "exec", f"box{box}", *map(str, command)]


def environment(box, **variables):
    return {
        "PATH": f"{Path.cwd()}/bin:{os.environ['PATH']}",
        "NCCL_HOSTID": f"box{box}",
        "LD_LIBRARY_PATH": f"{BUILD}/wire:{BUILD}/lib",
        "WIRE_SHM": os.environ["WIRE_SHM"],
        "WIRE_IDLE": "nap",
        "ARX_TIMEOUT_S": "150",
        "ARX_LANE_TIMEOUT_MS": "30000",
        "ASAN_OPTIONS": "verify_asan_link_order=0:intercept_tls_get_addr=0",
        **variables,
    }


def pytest_configure(config):
    config.addinivalue_line("markers", "boxes(cabling): run the test inside the rig, on this cabling")


def pytest_pyfunc_call(pyfuncitem):
    """Returns None where pytest should call the test itself."""
    marker = pyfuncitem.get_closest_marker("boxes")
    if not marker or "WIRE_SHM" in os.environ:  # the rig sets it
        return None
    with tempfile.TemporaryDirectory() as scratch:
        run_inside_rig(f"{pyfuncitem.path}::{pyfuncitem.name}", *marker.args, Path(scratch))
    return True


def run_inside_rig(test, cabling, scratch):
    (scratch / "cabling").write_text(cabling)
    shape = ["file", "cabling"] if "," in cabling else cabling.split()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
    done = subprocess.run(
        [RIG / "boxes", *shape, *command, test],
        cwd=scratch,
        env=os.environ | {"BUILD_DIR": str(BUILD), "PYTHONPATH": str(RIG)},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    said = done.stdout + done.stderr
    if done.returncode == SKIPPED or (not done.returncode and "1 skipped" in said):
        pytest.skip(said)
    if done.returncode:
        logs = (f"--- {log.name}\n{log.read_text(errors='replace')}" for log in sorted(scratch.glob("log.*")))
        pytest.fail(said + "".join(logs), pytrace=False)
