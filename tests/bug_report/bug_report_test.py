"""`arx report` on emulated boxes: the real launcher, doctor and benchmark, over the benchmark's mocks."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from on_boxes import ARX, LIMIT_S, environment, on, until

TIME_LIMIT_S = 3600  # only a moved clock reaches it, or any step's part of it
STATUS = {"healthy": 0, "degraded": 3, "unusable": 4}
OWN_CODES = {"wrong-values", "step-failed", "not-started", "unchecked", "no-stock-nccl"}
ALL_DONE = ["done"] * 4

# The mocks compute on the CPU, so this gives them fewer and smaller calls.
SMALL_BENCH = """for word; do
  shift
  [ "$last" != --sizes ] || word=4K
  set -- "$@" "$word"
  last=$word
done
exec "${0%/*}/bench_on_mocks" "$@" --iters 2 --repeats 1 --check 1"""
HUNG_BENCH = 'touch "$TMPDIR/left-behind" "hanging.$NCCL_HOSTID"; exec sleep 1000'


def by_step(exactness, speed):
    """A benchmark that first runs one of these lines."""
    return f'case "$*" in *--check*) {exactness} ;; *) {speed} ;; esac\n{SMALL_BENCH}'


def install(bench=SMALL_BENCH, name="arx"):
    """Makes an installation whose benchmark is this script, and returns its `arx`."""
    program = Path(os.environ["BENCH"])
    libraries = Path(os.environ["MOCK_NCCL"]).parent.relative_to(program.parent.parent)
    folder = Path.cwd() / name / program.parent.name
    (name / libraries).mkdir(parents=True)
    real, mocks = (tree.parent.parent / libraries for tree in (ARX, program))
    for file in {file.name: file for file in (*real.glob("*.so"), *mocks.iterdir())}.values():
        (name / libraries / file.name).symlink_to(file)
    folder.mkdir()
    if bench:
        shutil.copy(program, folder)
        (folder / "arx-bench").write_text(f"#!/bin/sh\n{bench}\n")
        (folder / "arx-bench").chmod(0o755)
    return shutil.copy(ARX, folder)


class Report:
    def __init__(self, arx, box, *options, file=None, **variables):
        self.box, self.file = box, Path(file or f"box{box}.json")
        Path("tmp").mkdir(exist_ok=True)
        words = ["--boxes", os.environ["BOXES"], "--time-limit", TIME_LIMIT_S, "--min-gbps", 1e-6, *options]
        settings = environment(box, TMPDIR=f"{Path.cwd()}/tmp", NCCL_CONF_FILE="/dev/null", WIRE_GBPS="1")
        settings["LD_LIBRARY_PATH"] += f":{os.environ['MOCKS']}/cuda"
        settings |= {"ARX_NCCL_LIBRARY": os.environ["MOCK_NCCL"], "MOCK_NCCL_VERSION": "23007", **variables}
        with open(f"log.{box}.out", "w") as out, open(f"log.{box}.err", "w") as err:
            self.process = subprocess.Popen(
                on(box, arx, "report", *words, *([] if file else ["--out", self.file])),
                env=settings,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def ends(self, states, **findings):
        """Checks the steps' states, and the severities of the findings that are not the doctor's. Those
        of the doctor depend on the machine's load, so the verdict is checked against the worst finding."""
        self.status = self.process.wait(LIMIT_S)
        self.text = Path(f"log.{self.box}.out").read_text()
        self.json = json.loads(self.file.read_text())
        self.steps = self.json["steps"]
        assert [step["state"] for step in self.steps.values()] == states
        found = {(one["code"], one["severity"]) for one in self.json["findings"] if one["code"] in OWN_CODES}
        assert found == {(code.replace("_", "-"), severity) for code, severity in findings.items()}
        worst = max((STATUS.get(one["severity"], 0) for one in self.json["findings"]), default=0)
        assert self.status == worst == STATUS[self.json["verdict"]]
        assert f"wrote {self.file}" in Path(f"log.{self.box}.err").read_text()
        return self

    def says(self, *phrases):
        for phrase in (*phrases, f"Verdict: {self.json['verdict']}"):
            assert phrase in " ".join(self.text.split())

    def rows(self, step):
        return self.steps[step]["boxes"][0]["result"]["rows"]


def everywhere(arx, **variables):
    return [Report(arx, box, **variables) for box in range(int(os.environ["BOXES"]))]


def processes(box):
    return subprocess.check_output(["ip", "netns", "pids", f"box{box}"], text=True).split()


def find(box, word):
    """Waits for the box's processes that have `word` among their first three, and returns their ids."""

    def has_word(pid):
        with suppress(OSError):
            return word in Path("/proc", pid, "cmdline").read_text().split("\0")[:3]

    found = []
    until(lambda: found.extend(filter(has_word, processes(box))) or found)
    return found


def move_clock(pid, seconds):
    Path(f"clock.{pid}").write_bytes(bytes(seconds))


def run_out_of_time(command, seconds):
    """Moves the clock of a command on box 0 that has started its fabric's thread, and so set its deadline."""
    with suppress(OSError):
        for pid in find(0, command):
            if len(os.listdir(f"/proc/{pid}/task")) > 1:
                move_clock(pid, seconds)
                return True
    return False


def hung_pair():
    reports = everywhere(install(HUNG_BENCH), LD_PRELOAD=os.environ["CLOCK"])
    until(lambda: len(list(Path().glob("hanging.*"))) == 2)
    return reports


@pytest.mark.boxes("chain 2")
def test_a_pair_gets_every_step_and_one_file_that_covers_both_boxes():
    arx = install()
    Path("arx-report.json").write_text("mine")
    stale = {"RANK": "0", "WORLD_SIZE": "8", "MASTER_ADDR": "localhost"}
    head, other = Report(arx, 0, file="arx-report-2.json", **stale), Report(arx, 1, "--json", **stale)
    head.ends(ALL_DONE).says("box1 NVIDIA GB10 13.2 2.30.7", "Cabling: pair", "cannot show a sum's order")
    assert json.loads(other.ends(ALL_DONE).text) == other.json
    assert (head.steps, head.json["findings"]) == (other.steps, other.json["findings"])
    assert head.json["format_version"] == 1
    assert [box["result"]["box"] for box in head.steps["doctor"]["boxes"]] == ["box0", "box1"]
    checked = {(row["backend"], row["op"], row["launch"], row["wrong"]) for row in head.rows("exactness")}
    assert checked == {
        (backend, op, launch, 0)
        for backend in ("arx", "interposer")
        for op in ("all-reduce", "reduce-scatter", "all-gather")
        for launch in ("eager", "graph")
    }
    us = {row["backend"]: row["median_us"] for row in head.rows("speed")}
    head.says(f"4 KiB {us['arx']:.1f}", f"{us['plugin']:.1f} {us['nccl']:.1f} {us['arx'] / us['nccl']:.2f}")
    assert Path("arx-report.json").read_text() == "mine"
    assert not list(Path("tmp").iterdir())


@pytest.mark.boxes("ring 4")
def test_a_ring_goes_on_without_nccls_own_transport():
    for report in everywhere(install()):
        report.ends(ALL_DONE, no_stock_nccl="note").says("some boxes share no cable")
        assert {row["backend"] for row in report.rows("speed")} == {"plugin", "arx"}


@pytest.mark.boxes("ring 3")
def test_on_a_triangle_one_boxs_wrong_sums_fail_all_and_nccls_own_failure_is_a_note():
    # With --no-wire the benchmark tries NCCL alone, whichever lanes are up by then.
    arx = install(by_step("export MOCK_FAULT=reversed-sum", 'export MOCK_FAULT=crash; set -- "$@" --no-wire'))
    for report in everywhere(arx):
        report.ends(["done", "done", "failed", "done"], wrong_values="unusable", no_stock_nccl="note")
        wrong = sum(row["wrong"] for row in report.rows("exactness"))
        report.says(f"exactness failed: the back end arx gave {wrong} wrong values", "nccl failed: rank 1")


@pytest.mark.boxes("chain 2")
def test_a_pair_on_which_nccls_own_transport_fails_is_not_healthy():
    for report in everywhere(install(), MOCK_FAULT="crash"):
        report.ends(["done", "done", "done", "unfinished"], unchecked="degraded").says("nccl failed: rank 1")


@pytest.mark.boxes("chain 2")
def test_without_nccl_on_one_box_only_arxs_kernels_are_checked():
    arx = install()
    for report in Report(arx, 0), Report(arx, 1, ARX_NCCL_LIBRARY="/absent"):
        report.ends(["done", "done", "unfinished", "unfinished"], unchecked="degraded")
        report.says("box1: NCCL was not found", "interposer failed: rank 1: cannot load NCCL")
        assert {row["backend"] for row in report.rows("exactness")} == {"arx"}


@pytest.mark.boxes("chain 2")
@pytest.mark.parametrize("lack", ["arx was built without CUDA on box1", "no GPU answers on box1"])
def test_what_one_box_cannot_run_is_skipped_on_all(lack):
    second = install(None if "CUDA" in lack else SMALL_BENCH, "second")
    for report in Report(install(), 0), Report(second, 1, MOCK_DRIVER_FAULT="absent"):
        report.ends(["done", "done", "skipped", "skipped"], unchecked="degraded")
        report.says(f"exactness skipped: {lack}", "box1: no GPU answers")


@pytest.mark.boxes("chain 2")
def test_the_file_has_no_secret_and_no_other_environment():
    chatter = 'echo "arx bench: NCCL said: bad $NCCL_OTEL_HEADERS" >&2; echo "a library: $HF_TOKEN" >&2; env'
    arx = install(by_step("", f"{chatter}; exit 1"))
    Path("nccl.conf").write_text(f"NCCL_IB_PKEY=hush-{'long' * 30}\n")
    variables = {
        "HF_TOKEN": "hush1",
        "ARX_JOB": "hush2",
        "NCCL_SOCKET_MAGIC": "7654321",
        "ARX_API_KEY": "hush3",
        "CUDA_VISIBLE_DEVICES": "hush4",
        "NCCL_CONF_FILE": "nccl.conf",
        "NCCL_IB_TC": "106",
    }
    for report in [Report(arx, box, NCCL_OTEL_HEADERS=f"bearer-hush{box}", **variables) for box in (0, 1)]:
        report.ends(["done", "done", "done", "failed"], step_failed="unusable")
        report.says("NCCL said: bad (not shown)", "NCCL_SOCKET_MAGIC=(not shown) has no effect")
        for text in report.file.read_text(), report.text:
            assert not [
                word
                for word in ("hush", "=7654321", "LD_PRE", "LD_LIB", "WIRE_", "HF_", '"CUDA_')
                if word in text
            ]
        settings = report.steps["doctor"]["boxes"][1]["result"]["settings"]
        assert (settings["NCCL_IB_TC"]["value"], settings["NCCL_SOCKET_MAGIC"]["value"]) == (
            "106",
            "(not shown)",
        )


@pytest.mark.boxes("chain 2")
def test_neither_a_hung_benchmark_nor_one_that_succeeds_without_results_counts():
    reports = everywhere(install(by_step(HUNG_BENCH, "exit 0")), LD_PRELOAD=os.environ["CLOCK"])
    for box in 0, 1:
        until(Path(f"hanging.box{box}").exists)
        for member in find(box, "--member"):
            move_clock(member, TIME_LIMIT_S * 50 // 180)
    for report in reports:
        report.ends(["done", "done", "unfinished", "failed"], unchecked="degraded", step_failed="unusable")
        report.says("exactness unfinished: on box0, time ran out", "speed failed: box0 left no results")
    assert not list(Path("tmp").iterdir())


@pytest.mark.boxes("chain 2")
def test_the_time_limit_holds_when_the_launcher_is_frozen():
    head, other = hung_pair()
    for pid in find(0, "run"):
        os.kill(int(pid), signal.SIGSTOP)
    move_clock(head.process.pid, TIME_LIMIT_S - 15)
    head.ends(["done", "done", "unfinished", "skipped"], unchecked="degraded").says("time ran out")
    other.process.terminate()
    other.ends(["done", "done", "unfinished", "skipped"], unchecked="degraded")


@pytest.mark.boxes("chain 2")
def test_ctrl_c_on_one_box_ends_all_with_what_they_have():
    reports = hung_pair()
    reports[1].process.send_signal(signal.SIGINT)
    for report, cause in zip(reports, ("on box1", "signal 2"), strict=True):
        report.ends(["done", "done", "unfinished", "skipped"], unchecked="degraded").says("Cabling: pair")
        assert cause in report.steps["exactness"]["why"]
    until(lambda: not processes(0) and not processes(1))


@pytest.mark.boxes("ring 3")
def test_a_box_that_never_comes_leaves_each_doctors_view():
    report = Report(install(), 0, LD_PRELOAD=os.environ["CLOCK"])
    for command, wait_s in ("run", 45), ("doctor", 10):
        until(partial(run_out_of_time, command, TIME_LIMIT_S * wait_s // 180))
    report.ends(["failed", "unfinished", "skipped", "skipped"], not_started="unusable")
    report.says("1 of 3 boxes are here: box0", "only 1 of 3 boxes can be reached")


@pytest.mark.boxes("chain 2")
def test_a_bad_setting_is_reported_even_with_a_closed_log_or_a_full_disk():
    arx = install()
    report = Report(arx, 0, ARX_PORT="0")
    report.ends(["failed", "unfinished", "skipped", "skipped"], not_started="unusable")
    report.says('ARX_PORT is "0"', "[cannot-start]")
    unheard = on(0, "sh", "-c", '"$0" report --boxes 2 --time-limit 3600 2>&-', arx)
    subprocess.run(unheard, env=environment(0, ARX_PORT="0"), stdout=subprocess.DEVNULL, check=False)
    assert json.loads(Path("arx-report.json").read_text())["verdict"] == "unusable"
    Path("full").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", "full"], check=True)
    Path("full/filler").write_text("x")
    assert Report(arx, 0, "--out", "full/r.json", file="full/r.json", ARX_PORT="0").process.wait(LIMIT_S) == 1
    assert "cannot write full/r.json (No space left" in Path("log.0.err").read_text()
    assert "Verdict: unusable" in Path("log.0.out").read_text()
    assert os.listdir("full") == ["filler"]


@pytest.mark.boxes("chain 2")
def test_a_mistake_is_refused_before_anything_starts():
    Path("mine").write_text("mine")
    Path("link").symlink_to("nowhere")
    before = sorted(os.listdir())
    for options, scratch, status, message in (
        ("", ".", 2, "say how many boxes"),
        ("--boxes 2 --out mine", ".", 2, "cannot create mine (File exists)"),
        ("--boxes 2 --out link", ".", 2, "cannot create link (File exists)"),
        ("--boxes 2 --out absent/r.json", ".", 2, "cannot create absent/r.json (No such file"),
        ("--boxes 2", "absent", 1, "set TMPDIR"),
    ):
        command = on(0, ARX, "report", *options.split())
        done = subprocess.run(command, env=environment(0, TMPDIR=scratch), capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (status, "")
        assert message in done.stderr
    assert sorted(os.listdir()) == before
    assert Path("mine").read_text() == "mine"
