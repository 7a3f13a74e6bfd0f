"""A job on the rig's boxes, and `arx status` beside it."""

import json
import os
import subprocess
from pathlib import Path

from on_boxes import ARX, LIMIT_S, environment, on, until

# A box's name is the user's to choose.
ODD_NAME = b'a"b\\c\x1b[2J\n%s\xc2\x9b\xff\xc3\xa9'
ODD_NAME_SHOWN = 'a"b\\c?[2J?%s??\ufffd\xe9'


class Job:
    """One rank on each of the first boxes, with a communicator."""

    def __init__(self, world, names=(), log=None, **variables):
        unmeasured = {"ARX_ONE_SHOT_KB": "16", "ARX_CHUNK_KB": "32", "ARX_CODING": "off"}
        variables = {"ARX_IDLE_SPIN_MS": "0", **unmeasured, **variables}
        variables |= {"WORLD_SIZE": str(world), "MASTER_ADDR": "10.200.0.1", "MASTER_PORT": "29500"}
        log = log or os.open("log.ranks", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.ranks = [
            subprocess.Popen(
                on(rank, os.environ["STATUS_RANK"]),
                env=environment(rank, RANK=str(rank), **variables)
                | ({"NCCL_HOSTID": names[rank], "ARX_LOG": "off"} if names else {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                bufsize=1,
            )
            for rank in range(world)
        ]
        self.do("create")

    def begin(self, ranks, name, count=1, times=1):
        for rank in ranks:
            self.ranks[rank].stdin.write(f"{name} {count} {times}\n")

    def finish(self):
        assert [rank.stdout.readline() for rank in self.ranks] == ["done\n"] * len(self.ranks)

    def do(self, *call):
        self.begin(range(len(self.ranks)), *call)
        self.finish()


def status(box, *options, wait=LIMIT_S, **variables):
    """It returns as soon as all have answered, so a long --wait costs nothing."""
    command = on(box, ARX, "status", "--wait", wait, *options)
    done = subprocess.run(
        command, env=environment(box, **variables), capture_output=True, text=True, check=False
    )
    logs = done.stderr + "".join(log.read_text() for log in Path().glob("log.*"))
    assert "Sanitizer" not in logs, logs
    return done


def eventually(box, condition, *options):
    """The first report that meets the condition. All have the exit status of their verdict."""
    reports = []

    def look():
        done = status(box, "--json", *options, wait=2 + len(reports))
        reports.append(json.loads(done.stdout or "null"))
        if reports[-1]:
            assert done.returncode == {"healthy": 0, "degraded": 3, "unusable": 4}[reports[-1]["verdict"]]
        return reports[-1] and condition(reports[-1])

    try:
        until(look)
    except AssertionError as error:
        raise AssertionError(json.dumps(reports[-1:])) from error
    return reports[-1]


def codes(report):
    return sorted((finding["code"], finding["box"]) for finding in report["findings"])


def finds(box, *expected, options=()):
    return eventually(box, lambda report: codes(report) == sorted(expected), *options)


def lanes(report):
    return {
        (process["box"], process["id"], lane["number"]): lane
        for process in report["processes"]
        for lane in process["lanes"]
    }


def settled(box, lane_count):
    return eventually(box, lambda report: not report["findings"] and len(lanes(report)) == lane_count)
