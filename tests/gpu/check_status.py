"""What `arx status` says of a torchrun job under `arx run --boxes`, and what its head's death leaves."""

import os
import signal
import subprocess

import harness
import torchrun_job
import watching

VICTIM, WATCHER = 2, 3
SMALL, LARGE, ONE_SHOT_KB = 8 << 10, 1 << 20, 16
SOON = ("--stuck", "0.5")
CALLS = {  # by the path that they take: what, of which size, how often
    "one_shot": ("all_reduce", SMALL, 6),
    "two_shot": ("all_reduce", LARGE, 5),
    "reduce_scatter": ("reduce_scatter", LARGE, 4),
    "all_gather": ("all_gather", LARGE, 3),
    "broadcast": ("broadcast", LARGE, 7),
    "nccl": ("maximum", SMALL, 2),
}


def start(box):
    box.job = torchrun_job.Torchrun(box)
    box.job.do("all_reduce", SMALL)


def finds(box, *expected, **more):
    """Every box gets the watcher's report. One that does not come fails the case, and is None."""
    box.gather()
    report = None
    if box.rank == WATCHER:
        try:
            report = watching.finds(box.build, WATCHER, *expected, options=SOON, **more)
        except AssertionError as error:
            box.expect(False, str(error))
    return box.gather(report)[WATCHER]


def expect_words(box, report, code, *phrases):
    said = watching.problem(report, code) if report else ""
    box.expect(not report or all(each in said for each in phrases), f"'{said}' lacks one of {phrases}")


def has_all_lanes(report):
    return [len(process["lanes"]) for process in report["processes"]] == [4] * 4


def bytes_and_calls(box):
    before = finds(box, also=has_all_lanes)
    for call in CALLS.values():
        box.job.do(*call)
    after = finds(box)
    if before and after:
        sent, received, calls = watching.growth(before, after, box.rank)
        made = {path: times for path, (_, _, times) in CALLS.items()}
        box.expect(calls == made, f"the calls by path are {calls}, not {made}")
        least = made["two_shot"] * LARGE * 3 // 2  # what those sums alone must move
        box.expect(min(sent, received) > least, f"the lanes sent {sent} bytes and received {received}")
        box.note(f"sent {sent >> 20} MiB, {calls}")


def move_cable(box, how):
    if box.rank == VICTIM:
        subprocess.run([harness.RIG / "cable", "1", "1", how], check=True)


def pulled_cable(box):
    move_cable(box, "down")
    report = finds(box, ("cable-out", "box1"), ("cable-out", "box2"))
    expect_words(box, report, "cable-out", "from box1 to box2 is out", "enp1s0f1np1")
    box.job.do("all_reduce", LARGE)
    box.gather()
    move_cable(box, "up")
    finds(box, also=has_all_lanes)


def skipped_collective(box):
    """The victim makes its call only once it has been named, so the job goes on."""
    if box.rank != VICTIM:
        box.job.begin("all_reduce", SMALL)
    report = finds(
        box, ("stuck", "box2"), also=lambda report: "Ranks 0, 1, 3" in watching.problem(report, "stuck")
    )
    expect_words(box, report, "stuck", "for rank 2 (box2)", f"of {SMALL} bytes", "has skipped a collective")
    if box.rank == VICTIM:
        box.job.begin("all_reduce", SMALL)
    box.job.finish()
    finds(box)


def frozen_rank(box):
    pid = box.gather(box.job.pid)[VICTIM]
    if box.rank == VICTIM:
        os.kill(pid, signal.SIGSTOP)
    box.job.begin("all_reduce", SMALL)
    report = finds(box, ("frozen", "box2"), ("stuck", "box2"))
    expect_words(box, report, "frozen", f"Process {pid} on box2 (rank 2) is frozen")
    expect_words(box, report, "stuck", "for rank 2 (box2)", "That rank is frozen")
    if box.rank == VICTIM:
        os.kill(pid, signal.SIGCONT)
    box.job.finish()
    finds(box)


def head_killed(box):
    running = watching.processes_on(box.rank, but=torchrun_job.harness_pids())
    box.expect(box.job.pid in running, f"the script is not among the box's processes: {running}")
    box.gather()
    if box.rank == 0:
        box.job.launcher.kill()
    box.expect(box.job.launcher.wait() != 0, "the job ended with status 0")
    box.job.expect_empty_box()
    box.expect("on box0 (the head) was killed" in box.output.text(), "`arx run` did not say why it stopped")


CASES = {
    "bytes and calls by path": bytes_and_calls,
    "a pulled cable": pulled_cable,
    "a skipped collective": skipped_collective,
    "a frozen rank": frozen_rank,
    "the head is killed": head_killed,
}
SETTINGS = {"ARX_ONE_SHOT_KB": str(ONE_SHOT_KB)}  # so that a size has its path on any host
JOB = harness.Job("torchrun", start, CASES, env=SETTINGS, pause_s=torchrun_job.START_S)

if __name__ == "__main__":
    harness.main([JOB])
