"""Runs a suite's cases on one box, in step with the other boxes.

Importing PyTorch is slow, and NCCL reads most of its settings once a process. So the suite imports
PyTorch, and a supervisor that never touches CUDA forks one worker for each job. When a case raises,
crashes or hangs on any rank, all workers are replaced and the next case runs.
"""

import argparse
import faulthandler
import importlib.util
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

RIG = Path(__file__).resolve().parents[1] / "rig"
POLL_S = 0.002
SKIPPED = 77
GRACE_S = 2  # for a rank to finish a case that has broken on another
DUMP_S = 5  # for a hung rank to print its stacks
LOG_LINES = 24


@dataclass
class Job:
    """Cases that share one process a box. Each is called with that process's Box."""

    name: str
    start: Callable
    cases: dict[str, Callable]
    stop: Callable = lambda box: None
    env: dict[str, str] = field(default_factory=dict)
    victim: int | None = None  # the rank that the last case kills; no clean exit follows
    pause_s: float = 0  # that a case spends waiting on purpose, beyond --limit


class Mailbox:
    """An all-gather through files, so that it depends on nothing under test."""

    def __init__(self, prefix, rank, world):
        self.prefix, self.rank, self.world, self.round = prefix, rank, world, 0

    def posted(self):
        """What has been posted for the next gather, by rank."""
        paths = {rank: Path(f"{self.prefix}.{self.round}.{rank}") for rank in range(self.world)}
        return {rank: json.loads(path.read_text()) for rank, path in paths.items() if path.exists()}

    def gather(self, value=None):
        draft = Path(f"{self.prefix}.draft.{self.rank}")
        draft.write_text(json.dumps(value))
        draft.rename(f"{self.prefix}.{self.round}.{self.rank}")
        while len(values := self.posted()) < self.world:
            time.sleep(POLL_S)
        self.round += 1
        return list(values.values())


class Log:
    """A growing file, read from a mark."""

    def __init__(self, path):
        self.path, self.offset = Path(path), 0
        self.path.touch()

    def mark(self):
        self.offset = self.path.stat().st_size

    def text(self):
        return self.path.read_bytes()[self.offset :].decode(errors="replace")


class Box:
    """What a case knows of its rank, and how it reports."""

    def __init__(self, options, folder):
        self.rank, self.world = options.rank, options.world
        self.build, self.shape = options.build, options.shape
        self.keep = options.scratch  # lasts for the whole check
        self.folder = folder  # shared by this set of workers
        self.gather = Mailbox(folder / "mail", self.rank, self.world).gather
        self.output = Log(folder / f"output.{self.rank}.log")  # both logs start with the case
        self.nccl_log = Log(folder / f"nccl.{self.rank}.log")
        self.errors, self.notes = [], []

    def expect(self, holds, complaint):
        """Fails the case but goes on, so that the ranks stay in step."""
        if not holds:
            self.errors.append(complaint)

    def note(self, text):
        """Adds a measurement to the case's line."""
        self.notes.append(text)

    def begin_case(self):
        self.errors, self.notes = [], []
        self.output.mark()
        self.nccl_log.mark()


def serve(job, box, pipe):
    """The worker: runs the steps that it is sent."""
    output = os.open(box.output.path, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    os.environ.update(
        NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,ENV,NET,TUNING", NCCL_DEBUG_FILE=str(box.nccl_log.path)
    )
    os.environ.update(job.env)
    steps = {"start": job.start, **job.cases, "exit": job.stop}
    while True:
        name, broken = pipe.recv(), False
        box.begin_case()
        try:
            steps[name](box)
        except Exception as error:
            traceback.print_exc()
            box.errors.append(f"{type(error).__name__}: {error}")
            broken = True
        if name == "exit" and not box.errors:
            sys.exit(0)  # as a user's program ends, with its exit handlers
        pipe.send(verdict(box.errors, broken, box.notes))


def verdict(errors=(), broken=False, notes=()):
    return {"errors": list(errors), "broken": broken, "notes": list(notes)}


class Worker:
    """The supervisor's hold on a forked process."""

    def __init__(self, job, options, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.box = Box(options, folder)
        self.pipe, theirs = multiprocessing.Pipe()
        self.status = None
        self.pid = os.fork()
        if self.pid == 0:
            self.pipe.close()
            serve(job, self.box, theirs)
        theirs.close()

    def ended(self):
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.status = os.waitstatus_to_exitcode(status) if pid else None
        return self.status is not None

    def run(self, name, limit, mail, ending):
        """The verdict on one step. `ending` is the exit status with which the step should end."""
        self.box.begin_case()
        self.pipe.send(name)
        deadline, why = time.monotonic() + limit, f"hung for {limit:g} s"
        while time.monotonic() < deadline:
            try:
                if self.pipe.poll(POLL_S):
                    return self.pipe.recv()
            except (EOFError, ConnectionError):
                time.sleep(POLL_S)
            if self.ended():
                if self.status == ending:
                    return verdict()
                return verdict([f"ended with status {self.status}"], broken=True)
            soon = time.monotonic() + GRACE_S
            if soon < deadline and any(other["broken"] for other in mail.posted().values()):
                deadline, why = soon, "still waiting after another rank broke"
        self.dump_stacks()
        return verdict([why], broken=True)

    def dump_stacks(self):
        os.kill(self.pid, signal.SIGUSR1)
        deadline, seen = time.monotonic() + DUMP_S, ""
        while time.monotonic() < deadline:
            time.sleep(0.3)
            before, seen = seen, self.box.output.text()
            if seen == before and "most recent call first" in seen:
                return

    def evidence(self):
        warnings = [line for line in self.box.nccl_log.text().splitlines() if " WARN " in line]
        return warnings[:4] + self.box.output.text().splitlines()[-LOG_LINES:]

    def kill(self):
        if not self.ended():
            os.kill(self.pid, signal.SIGKILL)
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class Supervisor:
    """Every box's supervisor sees the same verdicts, and so takes the same decisions."""

    def __init__(self, options):
        self.options = options
        self.folder = options.scratch / options.label.replace(" ", "-")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.mail = Mailbox(self.folder / "mail", options.rank, options.world)
        self.workers = self.failures = self.breaks = 0

    def say(self, word, job, name, rest):
        if self.options.rank == 0:
            print(f"{word} {self.options.label}: {job.name}: {name} {rest}", flush=True)

    def step(self, worker, job, name, ending=None):
        """Runs and reports one step. Returns whether the workers can go on."""
        self.mail.gather(verdict())
        began = time.monotonic()
        mine = worker.run(name, self.options.limit + job.pause_s, self.mail, ending)
        verdicts = self.mail.gather({**mine, "log": worker.evidence() if mine["errors"] else []})
        failed = [(rank, each) for rank, each in enumerate(verdicts) if each["errors"]]
        lines = ["; ".join([f"({time.monotonic() - began:.1f} s)", *verdicts[0]["notes"]])]
        for error in dict.fromkeys(error for _, each in failed for error in each["errors"][:3]):
            ranks = ",".join(str(rank) for rank, each in failed if error in each["errors"])
            lines.append(f"    rank {ranks}: {error[:600]}")
        # The rank that broke first says most; the others' logs are in the --log file.
        for rank, each in sorted(failed, key=lambda pair: "still waiting" in pair[1]["errors"][-1])[:2]:
            lines += [f"      {rank}| {line[:240]}" for line in each["log"]]
        self.say("FAIL" if failed else "PASS", job, name, "\n".join(lines))
        broken = any(each["broken"] for each in verdicts)
        self.failures += bool(failed)
        self.breaks += broken
        return not broken

    def run_some(self, job, pending):
        """Takes cases off `pending` for as long as one set of workers lasts."""
        self.workers += 1
        worker = Worker(job, self.options, self.folder / f"{self.workers:02}-{job.name.replace(' ', '-')}")
        sound = started = self.step(worker, job, "start")
        while sound and pending:
            name = pending.pop(0)
            dies = job.victim == self.options.rank and name == list(job.cases)[-1]
            sound = self.step(worker, job, name, -signal.SIGKILL if dies else None)
        if sound and job.victim is None:
            self.step(worker, job, "exit", ending=0)
        worker.kill()
        return started

    def run(self, job):
        wanted = re.compile(self.options.only)
        pending = [name for name in job.cases if wanted.search(f"{job.name}: {name}")]
        while pending and self.breaks < self.options.give_up and self.run_some(job, pending):
            pass
        for name in pending:
            self.say("SKIP", job, name, "(earlier cases broke)")


def reason_to_skip(package):
    probe = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True, timeout=60).returncode:
        return "no CUDA driver or no GPU"
    if importlib.util.find_spec(package) is None:
        return f"{sys.executable} has no {package}"
    return None


def add_options(parser):
    """The options that `check` passes on."""
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default="build")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose 'job: case' matches")
    parser.add_argument("--limit", type=float, default=25, metavar="S", help="seconds a case may take")
    parser.add_argument(
        "--give-up", type=int, default=2, metavar="N", help="leave a suite after N crashes or hangs"
    )


def main(jobs):
    parser = argparse.ArgumentParser()
    add_options(parser)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--label", required=True)
    parser.add_argument("--shape", required=True)
    parser.set_defaults(rank=int(os.environ["RANK"]), world=int(os.environ["WORLD_SIZE"]))
    supervisor = Supervisor(parser.parse_args())
    for job in jobs:
        supervisor.run(job)
    supervisor.mail.gather(verdict())  # rank 0 has printed everything
    os._exit(1 if supervisor.failures else 0)  # unloading PyTorch takes a second
