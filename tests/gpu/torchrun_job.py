"""One box's part of `arx run --boxes N -- torchrun torchrun_rank.py`, for a case of the harness."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import watching

REPLY = "reply: "
START_S = 70  # for torchrun and then its script to import PyTorch, on a busy host
# The rig sets these, and here `arx run` must.
GIVEN_BY_ARX = re.compile(r"(LOCAL_)?RANK|WORLD_SIZE|MASTER_\w+|\w+_SOCKET_IFNAME")


def environment():
    return {name: value for name, value in os.environ.items() if not GIVEN_BY_ARX.fullmatch(name)}


def harness_pids():
    return os.getpid(), os.getppid()


class Torchrun:
    def __init__(self, box):
        self.box = box
        for pid in watching.processes_on(box.rank, but=harness_pids()):  # of a case that broke
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        box.gather()
        command = [box.build / "bin/arx", "run", "--strict", "--boxes", str(box.world), "--"]
        command += ["torchrun", Path(__file__).with_name("torchrun_rank.py")]
        self.launcher = subprocess.Popen(
            command, env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.pid = self.finish()
        assert not box.errors, "the job did not start"
        networks = set(re.findall(r"Using network (\S+)", box.nccl_log.text()))
        box.expect(networks == {"arx"}, f"NCCL uses the networks {sorted(networks)}")

    def begin(self, name, size):
        self.launcher.stdin.write(json.dumps([name, size]) + "\n")

    def finish(self):
        """Waits for the script's reply, and returns its pid."""
        for line in self.launcher.stdout:
            if line.startswith(REPLY):
                reply = json.loads(line.removeprefix(REPLY))
                self.box.errors += reply["errors"]
                return reply["pid"]
            print(line, end="", flush=True)
        # torchrun's own long report is all that the end of the log shows.
        causes = re.findall(r"^(?:arx\b|Fatal|[\w.]*Error\b).*", self.box.output.text(), re.MULTILINE)
        print(*causes[:12], sep="\n", flush=True)
        raise AssertionError(f"the job ended with status {self.launcher.wait()}")

    def do(self, name, size, times=1):
        for _ in range(times):
            self.begin(name, size)
            self.finish()

    def expect_empty_box(self):
        left = watching.left_on(self.box.rank, harness_pids(), START_S)
        self.box.expect(not left, f"processes are left: {left}")

    def end(self):
        self.box.gather()
        self.launcher.stdin.close()
        self.box.expect(self.launcher.wait() == 0, f"the job ended with status {self.launcher.returncode}")
        self.expect_empty_box()
