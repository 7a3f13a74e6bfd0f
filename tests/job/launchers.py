"""Starts `arx run --boxes` on the rig's boxes, and runs each case on boxes of its own."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RIG = Path(__file__).resolve().parent.parent / "rig"
BUILD = Path(sys.argv[1]).resolve()
ARX = BUILD / "bin/arx"
SKIPPED = 77
LIMIT_S = 200  # only a hang reaches it
CASES = {}

# Stands for any program: it leaves its arguments and its environment in files.
REPORT = """#!/bin/sh
env -0 >"env.$NCCL_HOSTID"
for word; do printf '%s\\0' "$word"; done >"words.$NCCL_HOSTID"
"""


def case(cabling):
    """`cabling` is as in "ring 4", or the lines of a cabling file."""

    def register(function):
        CASES[function.__name__] = function, cabling
        return function

    return register


def until(condition):
    deadline = time.monotonic() + LIMIT_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def on(box, *command):
    return ["ip", "netns", "exec", f"box{box}", *map(str, command)]


def processes(box):
    return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", f"box{box}"]).split()]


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


class Launcher:
    def __init__(
        self,
        box,
        *command,
        boxes=None,
        options=(),
        arx=ARX,
        terminal=None,
        stderr=None,
        prefix=(),
        **variables,
    ):
        self.box = box
        self.name = variables.get("NCCL_HOSTID", f"box{box}")
        descriptor, self.log_file = tempfile.mkstemp(prefix=f"log.{self.name}.", dir=".")
        # A sanitized interposer cannot be preloaded into a shell.
        sanitized = ["--plugins-only"] if os.environ.get("SANITIZE") else []
        words = [
            arx,
            "run",
            *sanitized,
            "--boxes",
            boxes or os.environ["BOXES"],
            "--grace",
            LIMIT_S,
            *options,
        ]
        self.process = subprocess.Popen(
            ["setsid", *(["--ctty"] if terminal else []), *on(box, *prefix, *words, "--", *command)],
            env=environment(box, **variables),
            stdin=terminal or subprocess.DEVNULL,
            stderr=stderr or descriptor,
        )
        os.close(descriptor)

    @property
    def log(self):
        return Path(self.log_file).read_text()

    def ends(self, status, *phrases):
        assert self.process.wait(LIMIT_S) == status, f"{self.name} ended with {self.process.returncode}"
        assert "Sanitizer" not in self.log  # whose status is that of a refusal
        for phrase in phrases:
            assert phrase in self.log, f"{self.name} did not say: {phrase}"
        return self

    def refuses(self, *phrases):
        self.ends(1, "nothing was started", *phrases)
        assert not list(Path().glob("env.*"))

    @property
    def variables(self):
        return dict(entry.split("=", 1) for entry in Path(f"env.{self.name}").read_text().split("\0")[:-1])

    @property
    def words(self):
        return Path(f"words.{self.name}").read_text().split("\0")[:-1]


def everywhere(*command, **settings):
    return [Launcher(box, *command, **settings) for box in range(int(os.environ["BOXES"]))]


def succeed(launchers):
    return [launcher.ends(0) for launcher in launchers]


def run_inside(name):
    Path("bin").mkdir()
    for program in "report", "vllm", "sglang", "torchrun", "python3.0":
        Path("bin", program).write_text(REPORT)
        Path("bin", program).chmod(0o755)
    try:
        CASES[name][0]()
    except Exception:
        for log in sorted(Path().glob("log.*")):
            print(f"--- {log}\n{log.read_text()}", end="", file=sys.stderr)
        raise


def run_on_boxes(name):
    cabling = CASES[name][1]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "cabling").write_text(cabling)
        shape = ["file", "cabling"] if "," in cabling else cabling.split()
        command = [
            RIG / "boxes",
            *shape,
            sys.executable,
            Path(sys.argv[0]).resolve(),
            BUILD,
            "--inside",
            name,
        ]
        began = time.monotonic()
        done = subprocess.run(command, cwd=scratch, stderr=subprocess.PIPE, text=True, check=False)
    verdict = {0: "passed", SKIPPED: "skipped"}.get(done.returncode, "FAILED")
    print(f"{verdict} {name} ({time.monotonic() - began:.1f} s)\n{done.stderr}", end="", flush=True)
    return done.returncode


def main():
    if sys.argv[2:3] == ["--inside"]:
        return run_inside(sys.argv[3])
    with ThreadPoolExecutor(8) as pool:  # launchers mostly wait
        statuses = set(pool.map(run_on_boxes, sys.argv[2:] or CASES))
    return SKIPPED if statuses == {SKIPPED} else int(statuses != {0})
