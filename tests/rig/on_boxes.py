"""A pytest plugin that gives a test emulated boxes of its own.

Load it with PYTHONPATH=tests/rig PYTEST_PLUGINS=on_boxes. Mark a test `@pytest.mark.boxes("ring 4")`, or
with the lines of a cabling file. pytest then forks, and the child runs that test alone inside the rig. The
test has a working folder of its own, whose files named log.* are shown if it fails."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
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


def enter_and_run(test, scratch, pid, boxes, wire):
    """Joins the namespaces of process `pid`, and runs the test. Forking saves a start of pytest."""
    namespaces = [Path("/proc", pid, "ns", kind) for kind in ("user", "net", "mnt")]
    for path in namespaces:
        if not path.samefile(f"/proc/self/ns/{path.name}"):
            with path.open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0, f"cannot enter {path}"
    os.chdir(scratch)
    os.environ |= {"BUILD_DIR": str(BUILD), "PYTHONPATH": str(RIG), "BOXES": boxes, "WIRE_SHM": wire}
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    sys.exit(pytest.main(["-q", "-rs", "-p", "no:cacheprovider", "--tb=short", test]))


def run_inside_rig(test, cabling, scratch):
    (scratch / "cabling").write_text(cabling)
    shape = ["file", "cabling"] if "," in cabling else cabling.split()
    # The boxes last until this shell's input is closed.
    command = [RIG / "boxes", *shape, "sh", "-c", "echo $$ $BOXES $WIRE_SHM && read -r _"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=scratch, text=True, **pipes) as rig:
        if not (where := rig.stdout.readline().split()):
            (pytest.skip if rig.wait() == SKIPPED else pytest.fail)(rig.stderr.read())
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            with redirect_stdout(output), redirect_stderr(output):
                child = multiprocessing.get_context("fork").Process(
                    target=enter_and_run, args=(test, scratch, *where)
                )
                child.start()
            child.join()
            output.seek(0)
            said = output.read()
        rig.communicate()
    if child.exitcode:
        logs = (f"--- {log.name}\n{log.read_text(errors='replace')}" for log in sorted(scratch.glob("log.*")))
        pytest.fail(said + "".join(logs), pytrace=False)
    if "1 skipped" in said:
        pytest.skip(said)
    assert "1 passed" in said, said
