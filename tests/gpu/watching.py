"""What can be seen of a job from outside: its processes, and the reports of `arx status`."""

import json
import subprocess
import time
from collections import Counter
from pathlib import Path

PATIENCE_S = 15


def pids_on(box):
    found = subprocess.run(["ip", "netns", "pids", f"box{box}"], capture_output=True, text=True, check=True)
    return [int(pid) for pid in found.stdout.split()]


def processes_on(box, but):
    """Command lines by pid. The `ip` that lists them has ended by the time they are read."""
    found = {}
    for pid in set(pids_on(box)) - set(but):
        try:
            found[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")[:80]
        except OSError:
            continue
    return found


def left_on(box, but, limit_s):
    """The processes that do not end in time."""
    deadline = time.monotonic() + limit_s
    while (left := processes_on(box, but)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return left


def codes(report):
    return sorted((finding["code"], finding["box"]) for finding in report["findings"])


def problem(report, code):
    return " ".join(finding["problem"] for finding in report["findings"] if finding["code"] == code)


def finds(build, box, *expected, options=(), also=lambda report: True):
    """The first report on this box whose findings, as (code, box), are just these."""
    command = ["ip", "netns", "exec", f"box{box}", build / "bin/arx", "status", *options]

    def ask(*more):
        return subprocess.run([*command, *more], capture_output=True, text=True, timeout=30)

    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        done = ask("--json")
        report = json.loads(done.stdout or "null")
        if report and codes(report) == sorted(expected) and also(report):
            status = {"healthy": 0, "degraded": 3, "unusable": 4}[report["verdict"]]
            assert done.returncode == status, f"{report['verdict']}, and the exit status is {done.returncode}"
            return report
    print(ask().stdout, flush=True)
    said = [finding["problem"] for finding in report["findings"]] if report else done.stderr
    raise AssertionError(f"`arx status` on box{box} did not come to {list(expected)}; it said {said}")


def lane_bytes(report, way):
    """Over RDMA, by box."""
    total = Counter()
    for process in report["processes"]:
        total[process["box"]] += sum(lane[way] for lane in process["lanes"] if lane["kind"] == "rdma")
    return total


def calls(report, box):
    """By path, over all communicators."""
    total = Counter()
    for communicator in report["communicators"]:
        for rank in communicator["ranks"]:
            total.update(rank["calls"] if rank["box"] == f"box{box}" else {})
    return total


def growth(before, after, box):
    """The bytes that this box has sent and received between two reports, and its calls by path."""
    sent, received = (
        (lane_bytes(after, way) - lane_bytes(before, way))[f"box{box}"]
        for way in ("sent_bytes", "received_bytes")
    )
    return sent, received, dict(calls(after, box) - calls(before, box))
