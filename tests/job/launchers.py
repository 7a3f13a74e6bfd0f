"""Starts `arx run --boxes` on the rig's boxes."""

import os
import subprocess
import tempfile
from pathlib import Path

from on_boxes import ARX, LIMIT_S, RIG, environment, on, until

# Stands for any program: it leaves its arguments and its environment in files. With STAY it then runs on.
REPORT = """#!/bin/sh
env -0 >"env.$NCCL_HOSTID"
for word; do printf '%s\\0' "$word"; done >"words.$NCCL_HOSTID"
[ -z "$STAY" ] || { touch "staying.$NCCL_HOSTID" && exec sleep 1000; }
"""


def install(name, content):
    """Puts a program on the boxes' PATH."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_bytes(content)
    Path("bin", name).chmod(0o755)


def processes(box):
    return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", f"box{box}"]).split()]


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
        grace=LIMIT_S,
        **variables,
    ):
        for program in "report", "vllm", "sglang", "torchrun", "accelerate", "fabric", "python3.0":
            if not Path("bin", program).exists():
                install(program, REPORT.encode())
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
            *(["--grace", grace] if grace else []),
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


def start_and_stop(launchers):
    """For commands with STAY, as a server needs: waits until all run, and stops the job."""
    for launcher in launchers:
        staying = Path(f"staying.{launcher.name}")
        until(staying.exists)
        staying.unlink()
    launchers[0].process.terminate()
    launchers[0].process.wait(LIMIT_S)
    return launchers[:1] + [launcher.ends(1, "the job was stopped") for launcher in launchers[1:]]


def flags(rank, head="10.200.0.1"):
    """What vLLM and torchrun get on two boxes."""
    return f"--nnodes 2 --node-rank {rank} --master-addr {head} --master-port 29500"


def values(launchers, name):
    return [launcher.variables[name] for launcher in launchers]


def cut_lan(box):
    """The interface keeps its carrier, and nothing passes."""
    ends = subprocess.check_output(["ip", "-n", "cables", "-oneline", "link"], text=True).splitlines()
    name = next(end for end in ends if end.endswith(f",{box},lan0")).split()[1].split("@")[0]
    subprocess.run(["ip", "-n", "cables", "link", "set", name, "nomaster"], check=True)


def ip(box, *words):
    subprocess.run(["ip", "-n", f"box{box}", *words], check=True)


def cable(box, port, state):
    subprocess.run([RIG / "cable", str(box), str(port), state], check=True)


def doctor(box, *options, **variables):
    command = on(box, ARX, "doctor", "--no-measure", "--json", *options)
    return subprocess.run(
        command, env=environment(box, **variables), stdout=subprocess.PIPE, text=True, check=False
    ).stdout
