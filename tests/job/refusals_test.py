"""Mistakes for which `arx run --boxes` starts nothing."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from launchers import Launcher, doctor, everywhere, install, succeed, values
from on_boxes import ARX, BUILD, LIMIT_S, environment, on, until


@pytest.mark.boxes("chain 2")
def test_two_jobs_on_a_box_are_refused():
    for launcher in Launcher(0, "report"), Launcher(0, "report"):
        launcher.refuses("two jobs are starting at once on box0", "ARX_JOB")


@pytest.mark.boxes("chain 2")
def test_two_commands_do_not_make_one_job():
    for launcher in Launcher(0, "report", "a"), Launcher(1, "report", "b"):
        launcher.refuses("box0 and box1 have different commands", "ARX_JOB")


def as_release(program, version, other):
    """The program with another version, but for its symbols', so that it still loads this build's library."""
    return re.sub(rb"(?<!PRIVATE_)" + re.escape(version) + b"\0", other + b"\0", program.read_bytes())


@pytest.mark.boxes("chain 2")
def test_another_release_is_refused():
    version = subprocess.check_output([ARX, "--version"]).split()[1]
    other = version[:-1] + b"x"
    install("arx", as_release(ARX, version, other))
    Path("lib").symlink_to(BUILD / "lib")
    names = f"box0 runs arx {version.decode()}", f"box1 runs arx {other.decode()}"
    for launcher in Launcher(0, "report"), Launcher(1, "report", arx=Path("bin/arx").resolve()):
        launcher.refuses(*names)
    subprocess.Popen(on(1, "bin/arx", "doctor", "--wait", LIMIT_S), env=environment(1))
    until(lambda: " and ".join(names) in doctor(0, "--boxes", 2, "--wait", 1))


@pytest.mark.boxes("chain 2")
def test_the_benchmark_refuses_another_release_too():
    version = subprocess.check_output([ARX, "--version"], text=True).split()[1]
    other = version[:-1] + "x"
    bench = Path(os.environ["MOCKS"], "peers/bin/bench_on_mocks")
    install("bench", as_release(bench, version.encode(), other.encode()))
    ranks = [
        subprocess.Popen(
            on(box, program, "--master", "10.200.0.1"),
            env=environment(box, RANK=str(box), WORLD_SIZE="2"),
            stderr=subprocess.PIPE,
            text=True,
        )
        for box, program in enumerate([bench, "bin/bench"])
    ]
    for rank in ranks:
        assert f"box0 runs arx {version} and box1 runs arx {other}" in rank.communicate(timeout=LIMIT_S)[1]
        assert rank.returncode == 1


@pytest.mark.boxes("chain 2")
def test_another_wire_version_is_refused():
    # Answers each hello with a copy from another node. A hello begins: magic, version, job, node.
    neighbour = """import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.bind(("", 27913))
while True:
    hello, sender = s.recvfrom(4096)
    s.sendto(hello[:4] + (999).to_bytes(4, "little") + hello[8:16] + b"stranger" + hello[24:], sender)"""
    subprocess.Popen(on(1, sys.executable, "-c", neighbour))
    Launcher(0, "report").refuses("wire version 999", "install the same arx on every box")


def expect_refusal(phrase, first, second):
    for launcher in Launcher(0, "report", **first), Launcher(1, "report", **second):
        launcher.refuses(phrase)


@pytest.mark.boxes("chain 2")
def test_ranks_must_differ():
    expect_refusal("box0 and box1 are both given rank 1", {"RANK": "1"}, {"RANK": "1"})


@pytest.mark.boxes("chain 2")
def test_the_head_must_exist():
    expect_refusal(
        '--head is "ash"; give a name that just one box has: box0, box1', {"options": ["--head=ash"]}, {}
    )


@pytest.mark.boxes("chain 2")
def test_there_is_one_head():
    expect_refusal(
        "rank 0 makes box0 the head, but MASTER_ADDR", {"RANK": "0"}, {"MASTER_ADDR": "10.200.0.2"}
    )


@pytest.mark.boxes("chain 2")
def test_localhost_is_no_heads_address():
    expect_refusal("at the box itself on both box0 and box1", *[{"MASTER_ADDR": "127.0.0.1"}] * 2)


@pytest.mark.boxes("chain 2")
def test_the_head_is_not_headless():
    for launcher in everywhere("vllm", "serve", "m", "--headless"):
        launcher.refuses("no box can be the head", "leave that out on the head")


@pytest.mark.boxes("chain 2")
def test_there_is_one_port():
    job = succeed([Launcher(0, "report"), Launcher(1, "report", MASTER_PORT="1234")])
    assert values(job, "MASTER_PORT") == ["1234"] * 2
    for file in Path().glob("env.*"):
        file.unlink()
    expect_refusal("is 1 on box0 but 2 on box1", {"MASTER_PORT": "1"}, {"MASTER_PORT": "2"})


@pytest.mark.boxes("chain 2")
def test_boxes_must_have_the_same_tuner():
    expect_refusal("box0 and box1 differ in --tuner", {"options": ["--tuner=off"]}, {})


@pytest.mark.boxes("chain 2")
def test_all_boxes_have_the_interposer_or_none():
    os.environ.pop("SANITIZE", None)  # no command starts, so none is preloaded
    expect_refusal("box0 and box1 differ in --plugins-only", {"options": ["--plugins-only"]}, {})


@pytest.mark.boxes("chain 1")
def test_bad_options_end_at_once():
    Launcher(0, "report").ends(2, '--boxes is "1"; give a whole number from 2 to 16')
    Launcher(0, "report", boxes=2, RANK="2").ends(2, "give 0 to 1")
    Launcher(0, "torchrun", "--master-port=x", "t.py", boxes=2).ends(2, "give 1 to 65535")
    Launcher(0, "torchrun", "--nnodes=1", "t.py", boxes=2).ends(2, "the command's --nnodes differs")
    Launcher(0, "torchrun", "--rdzv_backend", "c10d", "t.py", boxes=2).ends(2, "no --rdzv-endpoint")
    for line in "vllm serve m --distributed-executor-backend ray", "sglang serve --use-ray":
        Launcher(0, *line.split(), boxes=2).ends(2, "a server of its own. Leave that flag out", "ray start")
    alone = subprocess.run(
        [ARX, "run", "--head", "a", "true"], stderr=subprocess.PIPE, text=True, check=False
    )
    assert (alone.returncode, alone.stderr) == (2, "arx: --head needs --boxes\n")
