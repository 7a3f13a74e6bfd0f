"""How the boxes of `arx run --boxes` find each other."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from launchers import Launcher, cable, doctor, processes, succeed, values
from on_boxes import ARX, LIMIT_S, environment, on, until


@pytest.mark.boxes("ring 3")
def test_a_missing_box_is_an_error():
    Launcher(0, "report", options=["--wait", 1]).refuses("after 1 s (--wait), 1 of 3 boxes are here: box0")


@pytest.mark.boxes("ring 3")
def test_boxes_come_and_go_beside_a_doctor():
    job = [Launcher(box, "report") for box in (0, 1)]
    until(lambda: all("waiting: 2 of 3 boxes are here: box0, box1" in launcher.log for launcher in job))
    boxes = json.loads(doctor(2, "--boxes", 3, "--wait", LIMIT_S))["boxes"]
    assert [box["runs"] for box in boxes] == [
        "relay",
        "relay",
        "doctor",
    ]
    job[1].process.terminate()
    job[1].ends(-signal.SIGTERM)
    assert not processes(1)
    until(lambda: "box0; box1 came, and no longer answers" in job[0].log)
    assert values(succeed([job[0], Launcher(1, "report"), Launcher(2, "report")]), "RANK") == ["0", "1", "2"]


TWO_PAIRS = "\n".join(f"lane {a},enp1s0f1np1,10.1.0.1/24 {a + 1},enp1s0f0np0,10.1.0.2/24" for a in (0, 2))


@pytest.mark.boxes(TWO_PAIRS)
def test_two_pairs_on_one_lan_wait_for_their_own_partners():
    for box in 0, 2:
        cable(box, 1, "down")
    Launcher(0, "report", boxes=2, options=["--wait", 1]).refuses("no RoCE port has", "NCCL_IB_DISABLE=1")
    first = [Launcher(box, "report", boxes=2) for box in (0, 2)]
    until(lambda: all("waiting" in launcher.log or launcher.process.poll() is not None for launcher in first))
    assert not list(Path().glob("env.*"))
    for box in 0, 2:
        cable(box, 1, "up")
    job = succeed(first + [Launcher(box, "report", boxes=2) for box in (1, 3)])
    assert values(job, "MASTER_ADDR") == ["10.200.0.1", "10.200.0.3"] * 2


@pytest.mark.boxes(TWO_PAIRS)
def test_processes_on_tcp_do_not_join_two_pairs():
    for box in 0, 2:
        with open(f"log.relay{box}", "w") as log:
            variables = environment(box, NCCL_IB_DISABLE="1", ARX_LOG="info")
            subprocess.Popen(on(box, ARX, "relay"), env=variables, stderr=log)
    until(lambda: re.search("lane up.*box2", Path("log.relay0").read_text()))
    first = [Launcher(box, "report", boxes=2) for box in (0, 2)]
    until(lambda: all("waiting" in launcher.log or launcher.process.poll() is not None for launcher in first))
    assert not list(Path().glob("env.*"))
    assert not any("no longer answers" in launcher.log for launcher in first)
    job = succeed(first + [Launcher(box, "report", boxes=2) for box in (1, 3)])
    assert values(job, "MASTER_ADDR") == ["10.200.0.1", "10.200.0.3"] * 2


@pytest.mark.boxes("ring 4")
def test_a_ring_starts_whichever_boxes_come_first():
    for box in range(4):
        cable(box, 1, "down")
    job = {box: Launcher(box, "report") for box in (0, 2)}
    until(lambda: all("waiting" in launcher.log for launcher in job.values()))
    assert all("waiting: no RoCE port" in launcher.log for launcher in job.values())
    for box in range(4):
        cable(box, 1, "up")
    until(lambda: all("1 of 4 boxes are here" in launcher.log for launcher in job.values()))
    job |= {box: Launcher(box, "report") for box in (1, 3)}
    assert values(succeed([job[box] for box in range(4)]), "RANK") == ["0", "1", "2", "3"]


@pytest.mark.boxes("chain 2")
def test_two_jobs_with_names_run_side_by_side():
    both_run = "report; until [ -e env.a0 ] && [ -e env.b0 ]; do sleep 0.05; done"
    jobs = [
        [Launcher(box, "sh", "-c", both_run, ARX_JOB=name, NCCL_HOSTID=f"{name}{box}") for box in (0, 1)]
        for name in "ab"
    ]
    ports = sorted(values(succeed(job), "MASTER_PORT") for job in jobs)
    assert ports == [["29500"] * 2, ["29520"] * 2]
    assert values(jobs[0], "ARX_JOB") == ["a"] * 2


@pytest.mark.boxes("chain 2")
def test_a_box_has_its_launchers_name_whatever_else_runs_there():
    subprocess.Popen(on(1, ARX, "relay"), env=environment(1, NCCL_HOSTID="aaa"))
    first = Launcher(0, "report", options=["--head", "box1"])
    until(lambda: "waiting" in first.log)
    assert values(succeed([first, Launcher(1, "report")]), "RANK") == ["1", "0"]


@pytest.mark.boxes("chain 3")
def test_one_relay_serves_the_launchers_and_then_their_job():
    for port in 0, 1:
        cable(1, port, "down")
    with open("log.relay", "w") as log:
        relay = subprocess.Popen(on(1, ARX, "relay"), env=environment(1), stderr=log)
    until(lambda: "waiting: no RoCE port has a carrier" in Path("log.relay").read_text())
    for port in 0, 1:
        cable(1, port, "up")
    bench = [
        f"{os.environ['MOCKS']}/peers/bin/bench_on_mocks",
        "--backends",
        "arx",
        "--sizes",
        "1K",
        "--out",
        "o",
    ]
    succeed([Launcher(box, *bench, boxes=2, options=["--plugins-only"]) for box in (0, 2)])
    wire = json.loads(Path("o/manifest.json").read_text())["worlds"][0]["wire"]
    assert wire["hops"] == [[0, 2], [2, 0]] and wire["measured_gbps"] > 0
    relay.terminate()
    assert relay.wait(LIMIT_S) == 0
    assert re.search(r"after [1-9]\d* bytes relayed", Path("log.relay").read_text())
