"""`arx status`, beside a job on emulated boxes."""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from on_boxes import ARX, LIMIT_S, RIG, environment, on, until
from watched import ODD_NAME, ODD_NAME_SHOWN, Job, codes, eventually, finds, lanes, settled, status

SOON = ("--stuck", "0.1")


def ranks(report):
    (communicator,) = report["communicators"]
    return communicator["ranks"]


def problem(report, code):
    return next(finding["problem"] for finding in report["findings"] if finding["code"] == code)


def watch(box, *options):
    command = on(box, ARX, "status", "--watch", "--interval", 0.1, "--wait", LIMIT_S, *options)
    return subprocess.Popen(command, env=environment(box), stdout=subprocess.PIPE, text=True)


# ---- A healthy job ----


@pytest.mark.boxes("ring 4")
def test_it_shows_processes_lanes_and_calls_by_path():
    job = Job(4)
    before = settled(1, 16)
    assert (before["format_version"], before["verdict"]) == (1, "healthy")
    assert [(each["box"], each["pid"], each["state"], each["link"]) for each in before["processes"]] == [
        (f"box{box}", rank.pid, "running", "rdma") for box, rank in enumerate(job.ranks)
    ]
    (communicator,) = before["communicators"]
    assert (communicator["one_shot_bytes"], communicator["chunk_bytes"]) == (16 << 10, 32 << 10)
    # The larger calls take several rounds, and count once.
    for call in ("sum", 2048, 6), ("sum", 1 << 17, 5), ("scatter", 1 << 15, 4), ("gather", 1 << 17, 3):
        job.do(*call)
    job.do("reduce", 8, 2)
    job.do("broadcast", 1 << 17, 7)
    job.do("all-to-all", 64, 8)
    job.do("nccl")
    after = json.loads(status(3, "--json").stdout)
    calls = {"one_shot": 6, "two_shot": 5, "reduce_scatter": 4, "all_gather": 3, "reduce": 2, "nccl": 1}
    assert [(rank["state"], rank["calls"]) for rank in ranks(after)] == [
        ("ready", calls | {"moe_finalize": 0, "broadcast": 7, "all_to_all": 8})
    ] * 4
    for way in "sent_bytes", "received_bytes":
        grown = sum(lane[way] - lanes(before)[key][way] for key, lane in lanes(after).items())
        assert grown > 5 * 6 * (4 << 17), grown  # what the two-shot sums alone must move
    process, rank = after["processes"][0], ranks(after)[0]
    for part, members in (  # those of format version 1, which every later arx must have
        (after, "format_version arx_version verdict findings processes communicators"),
        (process, "id box pid program state link counters ports lanes lost_lanes communicators_left_out"),
        (process["counters"], "pinned_bytes flows relayed_bytes copied_bytes lanes_lost reroutes"),
        (process["ports"][0], "device interface up"),
        (process["lanes"][0], "number kind device peer peer_box peer_device port_gbps faults"),
        (process["lanes"][0], "sent_bytes received_bytes sent_gbps received_gbps"),
        (communicator, "id one_shot_bytes chunk_bytes slot_bytes coded_shard_bytes ranks"),
        (rank, "rank box process state calls waiting failure coded_bytes decoded_bytes"),
    ):
        assert set(members.split()) <= part.keys()
    table = status(0).stdout
    assert "2 box2 6 5 4 3 0 2 7 8 1 ready" in " ".join(table.split()) and table.endswith(
        "Verdict: healthy\n"
    ), table
    job.do("create")
    assert len(json.loads(status(0, "--json").stdout)["communicators"]) == 2
    job.do("destroy")
    assert [each["id"] for each in json.loads(status(0, "--json").stdout)["communicators"]] == [
        communicator["id"]
    ]


@pytest.mark.boxes("chain 3")
def test_a_box_with_no_process_watches_a_busy_job_and_never_joins():
    job = Job(2)
    before = settled(0, 4)
    job.begin([0, 1], "sum", 1 << 14, 1 << 30)
    watcher = watch(2, "--json")
    rated = (json.loads(line) for line in watcher.stdout)
    next(report for report in rated if any(lane["sent_gbps"] for lane in lanes(report).values()))
    after = json.loads(status(0, "--json").stdout)
    assert [process["box"] for process in after["processes"]] == ["box0", "box1"]
    assert lanes(after).keys() == lanes(before).keys()
    for then, now in zip(before["processes"], after["processes"], strict=True):
        for counter in "lanes_lost", "reroutes", "pinned_bytes":
            assert then["counters"][counter] == now["counters"][counter]
    assert ranks(after)[0]["calls"]["two_shot"] + ranks(after)[0]["calls"]["one_shot"] > 0


@pytest.mark.boxes("ring 3")
def test_it_shows_what_coding_saves():
    job = Job(3, ARX_CODING="always")
    job.do("gather", 1 << 20)  # zeros, of which a tile takes 712 bytes
    after = json.loads(status(0, "--json").stdout)
    assert [(rank["coded_bytes"], rank["decoded_bytes"]) for rank in ranks(after)] == [
        (712 << 11, 2 << 20)
    ] * 3
    assert "Compression shrank 6.0 MiB to 0.695 of that size." in status(0).stdout
    assert f'rank="2",box="box2"}} {712 << 11}\n' in status(0, "--prometheus").stdout


@pytest.mark.boxes("switch 2")
def test_a_job_on_tcp_with_odd_names_stays_text():
    Job(2, names=[ODD_NAME, "plain"], NCCL_IB_DISABLE="1", NCCL_SOCKET_IFNAME="lan0")
    report = settled(1, 2)
    assert [(each["box"], each["link"]) for each in report["processes"]] == [
        (ODD_NAME_SHOWN, "tcp"),
        ("plain", "tcp"),
    ]
    verdicts = (line for line in watch(1).stdout if line.startswith("Verdict"))
    assert [next(verdicts), next(verdicts)] == ["Verdict: healthy\n"] * 2
    table = status(1).stdout
    assert ODD_NAME_SHOWN in table and table.replace("\n", "").isprintable(), table
    escaped = ODD_NAME_SHOWN.replace("\\", "\\\\").replace('"', '\\"')
    assert f'arx_flows{{box="{escaped}",' in status(1, "--prometheus").stdout


@pytest.mark.boxes("chain 2")
def test_it_finds_a_job_that_is_named_in_nccls_file():
    Job(2, ARX_JOB="named", ARX_PORT="31000")
    Path("nccl.conf").write_text("ARX_JOB=named\nARX_PORT=31000\n")
    assert "status_rank" in status(0, NCCL_CONF_FILE="nccl.conf").stdout


@pytest.mark.boxes("chain 2")
def test_a_job_that_waits_for_a_box_is_no_other_job():
    subprocess.Popen(on(0, ARX, "run", "--boxes", 2, "--", "true"), env=environment(0, ARX_JOB="named"))
    for box in 0, 1:
        until(lambda box=box: "on box0 still waits" in status(box, wait=1.2, ARX_JOB="named").stderr)
    until(lambda: "box0 runs a job with another ARX_JOB" in status(1, wait=1.2).stderr)


@pytest.mark.boxes("chain 2")
def test_a_job_that_is_still_loading_is_shown():
    program = ["sh", "-c", 'touch "started.$NCCL_HOSTID"; sleep 1000', "--api-key=hunter2"]
    command = [ARX, "run", "--plugins-only", "--boxes", 2, "--", *program]
    launchers = [subprocess.Popen(on(box, *command), env=environment(box)) for box in (0, 1)]
    until(lambda: len(list(Path().glob("started.*"))) == 2)
    until(lambda: "no rank has connected yet" in status(0, wait=0.2).stderr)
    said = status(0, wait=0.2).stderr
    assert f"Process {launchers[0].pid} on this box" in said and "hunter2" not in said


@pytest.mark.boxes("chain 2")
def test_a_program_that_sets_its_title_is_named_without_its_arguments():
    job = Job(2)
    job.do("title")
    assert [each["program"] for each in settled(0, 4)["processes"]] == ["VLLM::Worker"] * 2


@pytest.mark.parametrize(
    "command", [("status", "--watch"), ("doctor", "--wait", 1000)], ids=["status", "doctor"]
)
@pytest.mark.boxes("switch 1")
def test_it_ends_on_a_signal_as_a_containers_first_process(command):
    for number in signal.SIGINT, signal.SIGTERM:
        contained = on(0, "unshare", "--pid", "--fork", "env", "--default-signal", ARX, *command)
        parent = subprocess.Popen(contained, env=environment(0), stdout=subprocess.DEVNULL)
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
        until(lambda children=children: children.read_text())
        first = int(children.read_text())

        def has_ended(parent=parent, first=first, number=number):
            with suppress(ProcessLookupError):
                os.kill(first, number)  # until it has a handler, the kernel drops them
            return parent.poll() is not None

        until(has_ended)
        assert parent.returncode == 128 + number


# ---- Faults ----


@pytest.mark.boxes("ring 4")
def test_a_skipped_collective_names_the_rank():
    job = Job(4)
    job.do("sum", 2048, 7)
    for count, number in (2048, 8), (1 << 16, 9):  # in one shot, and in two
        job.begin([0, 1, 3], "sum", count)
        report = eventually(
            0,
            lambda report: (
                report["findings"]
                and [(rank["waiting"] or {}).get("for") for rank in ranks(report)] == [[2], [2], None, [2]]
            ),
            *SOON,
        )
        assert codes(report) == [("stuck", "box2")] and report["findings"][0]["rank"] == 2
        for phrase in (
            f"Ranks 0, 1, 3 wait for rank 2 (box2) in call {number} ",
            f"an all-reduce (fp32 sum) of {4 * count} bytes",
            f"only {number - 1} calls: it has skipped a collective",
        ):
            assert phrase in problem(report, "stuck"), report
        patient = status(0, "--stuck", 1000)
        assert patient.returncode == 0 and f"waits for 2 in call {number}" in patient.stdout
        job.begin([2], "sum", count)
        job.finish()
    finds(0, options=SOON)
    job.begin([0, 1, 3], "sum", 8)
    job.begin([2], "gather", 8)
    report = eventually(1, lambda report: all(rank["state"] == "failed" for rank in ranks(report)))
    assert report["verdict"] == "unusable" and "an all-gather" in problem(report, "failed")


@pytest.mark.boxes("ring 4")
def test_a_pulled_cable_is_named_until_it_is_back():
    job = Job(4)
    settled(0, 16)
    subprocess.run([RIG / "cable", "1", "1", "down"], check=True)
    report = eventually(3, lambda report: len(lanes(report)) == 12 and len(report["findings"]) == 2)
    assert codes(report) == [("cable-out", "box1"), ("cable-out", "box2")] and report["verdict"] == "degraded"
    assert "from box1 to box2 is out" in problem(report, "cable-out")
    assert "enp1s0f1np1" in problem(report, "cable-out")
    assert status(3).stdout.count("cable out") == 4
    job.do("sum", 8)
    subprocess.run([RIG / "cable", "1", "1", "up"], check=True)
    faulted = {(box, lane["peer_box"]) for (box, *_), lane in lanes(settled(3, 16)).items() if lane["faults"]}
    assert faulted == {("box1", "box2"), ("box2", "box1")}


@pytest.mark.boxes("ring 3")
def test_a_full_log_holds_up_no_failover_and_loses_no_warning():
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    job = Job(3, log=writer)
    settled(0, 12)
    subprocess.run([RIG / "cable", "0", "1", "down"], check=True)
    eventually(2, lambda report: len(lanes(report)) == 8)
    job.do("sum", 8)
    with open(reader) as log:
        assert any("warning: lost the lane" in line for line in log)


@pytest.mark.boxes("chain 2")
def test_a_job_on_the_lan_is_degraded_and_says_how_slow_it_is():
    job = Job(2, ARX_LANE_TIMEOUT_MS="2000")
    settled(0, 4)
    subprocess.run([RIG / "cable", "0", "1", "down"], check=True)
    report = finds(1, ("cable-out", "box0"), ("cable-out", "box1"), ("on-lan", "box0"))
    assert "at most 10 Gb/s, where a cable carried 200 Gb/s" in problem(report, "on-lan")
    assert {(lane["kind"], lane["device"], lane["port_gbps"]) for lane in lanes(report).values()} == {
        ("lan", "lan0", 10)
    }
    job.do("sum", 1 << 17)
    subprocess.run([RIG / "cable", "0", "1", "up"], check=True)
    settled(1, 4)


@pytest.mark.boxes("ring 3")
def test_boxes_with_one_name_are_told_apart():
    Job(3, names=["spark"] * 3)
    report = settled(0, 12)
    names = [rank["box"] for rank in ranks(report)]
    assert len(set(names)) == 3 and all(name.startswith("spark#") for name in names)
    assert {lane["peer_box"] for lane in lanes(report).values()} == set(names)
    subprocess.run([RIG / "cable", "0", "1", "down"], check=True)
    report = finds(2, ("cable-out", names[0]), ("cable-out", names[1]))
    assert any(f"from {names[0]} to {names[1]} is out" in each["problem"] for each in report["findings"])


@pytest.mark.boxes("switch 2")
def test_the_far_end_of_a_switch_has_lost_its_lanes():
    Job(2, ARX_LANE_TIMEOUT_MS="2000")
    settled(0, 4)
    subprocess.run([RIG / "cable", "1", "enp1s0f0np0", "down"], check=True)
    finds(0, ("cable-out", "box1"), ("lane-lost", "box0"))


@pytest.mark.boxes("ring 4")
def test_a_frozen_rank_is_named_from_any_box_and_so_is_a_dead_one():
    job = Job(4, ARX_LANE_TIMEOUT_MS="2000")
    settled(0, 16)
    job.ranks[2].send_signal(signal.SIGSTOP)
    os.waitpid(job.ranks[2].pid, os.WUNTRACED)
    job.begin([0, 1, 3], "sum", 8)
    for box in 0, 2:
        report = finds(box, ("frozen", "box2"), ("stuck", "box2"), options=SOON)
        assert f"Process {job.ranks[2].pid} on box2 (rank 2) is frozen" in problem(report, "frozen")
        assert [rank["state"] for rank in ranks(report)] == ["waiting", "waiting", "frozen", "waiting"]
    job.ranks[2].send_signal(signal.SIGCONT)
    job.begin([2], "sum", 8)
    job.finish()
    finds(0)
    job.ranks[2].kill()
    assert finds(0, ("rank-gone", "box2"))["verdict"] == "unusable"


@pytest.mark.boxes("chain 3")
def test_a_process_behind_a_frozen_one_is_named():
    job = Job(3, ARX_LANE_TIMEOUT_MS="2000")
    settled(0, 8)
    job.ranks[1].send_signal(signal.SIGSTOP)
    finds(0, ("frozen", "box1"), ("behind-frozen", "box2"))
    job.ranks[0].send_signal(signal.SIGSTOP)
    os.waitpid(job.ranks[0].pid, os.WUNTRACED)
    alone = status(0, wait=0.2)
    assert alone.returncode == 1 and f"Process {job.ranks[0].pid} on this box is frozen" in alone.stderr


# ---- Who is answered, and what is believed ----

MAGIC, VERSION, NO_JOB, QUESTION, ANSWER = 0x21787261, 6, 0xCBF29CE484222325, 8, 8
LIVE = 5  # the best arx_liveness


def message(kind, body):
    return struct.pack("<IHH", len(body), kind, 0) + body


def head(version=VERSION, job=NO_JOB, sender=0):
    return struct.pack("<IIQQQ16x", MAGIC, version, job, 0, sender)


def enter_box_0():
    with Path("/run/netns/box0").open() as box:
        assert ctypes.CDLL(None).setns(box.fileno(), 0) == 0


@pytest.mark.boxes("chain 2")
def test_only_a_well_formed_question_of_the_same_job_is_answered():
    job = Job(2)
    node = settled(0, 4)["processes"][0]["id"]
    stranger = status(0, wait=0.5, ARX_JOB="other")
    assert (stranger.returncode, stranger.stdout) == (1, "")
    enter_box_0()

    def answer_to(sent):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"\0arx-{node}")
            client.sendall(sent)
            return client.recv(1 << 16)

    via = int(node, 16)
    good = head(sender=via)
    assert b"status_rank" in answer_to(message(QUESTION, good))
    for body in (
        head(job=1, sender=via),
        head(version=VERSION + 1, sender=via),
        head(),
        good[:-1],
        good + b"x",
    ):
        assert answer_to(message(QUESTION, body)) == b""
    assert answer_to(message(ANSWER, good.ljust(400, b"\0"))) == b""
    job.do("sum", 8)


@pytest.mark.boxes("chain 2")
def test_a_process_is_silent_until_it_is_known_to_be_frozen():
    job = Job(2, ARX_LANE_TIMEOUT_MS="600000", ARX_TIMEOUT_S="3000")
    job.ranks[1].send_signal(signal.SIGSTOP)
    report = finds(0, ("no-answer", "box1"))
    assert (report["processes"][1]["state"], report["processes"][1]["pid"]) == ("silent", job.ranks[1].pid)


@pytest.mark.boxes("chain 2")
def test_a_malformed_answer_is_no_report():
    nobody = status(0, wait=0.1)
    assert nobody.returncode == 1 and "None runs on this box" in nobody.stderr
    assert status(0, "--json", "--prometheus").returncode == 2
    enter_box_0()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0arx-0000000000000001")
    listener.listen()
    reply = []

    def serve():
        while True:
            with listener.accept()[0] as client, suppress(OSError):
                while client.recv(56):
                    client.sendall(reply[-1])

    def answer(liveness=LIVE, rank=0, world=2, ranks=1):
        start = head(sender=1) + b"x" * 128 + bytes(48) + struct.pack("<8H", 1, 0, 0, 0, ranks, 0, 0, 0)
        node = struct.pack("<QQ72sI4x", 1, 1, b"n" * 72, liveness)
        return message(ANSWER, start + node + struct.pack("<QII", 7, rank, world).ljust(1400, b"\0"))

    threading.Thread(target=serve, daemon=True).start()
    reply.append(answer())
    (process,) = json.loads(status(0, "--json").stdout)["processes"]
    assert (process["box"], process["state"]) == ("n" * 71, "running")
    for bad in answer(liveness=LIVE + 1), answer(rank=2), answer(world=17), answer(ranks=2), b"\xff" * 8:
        reply.append(bad)
        done = status(0, wait=0.2)
        assert (done.returncode, done.stdout) == (1, ""), done
