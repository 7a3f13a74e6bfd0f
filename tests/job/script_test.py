"""Frameworks that a shell, a script or another program starts under `arx run --boxes`."""

import sys
from pathlib import Path

import pytest
from launchers import REPORT, Launcher, everywhere, flags, install, start_and_stop, succeed
from on_boxes import LIMIT_S

# A program like those that pip installs. It leaves its arguments and its Python's prefix in a file.
IN_PYTHON = """import os, sys, time
box = os.environ["NCCL_HOSTID"]
with open(f"words.{box}", "w") as words:
    print(sys.prefix, *sys.argv[1:], sep="\\0", end="\\0", file=words)
open(f"staying.{box}", "w").close()
time.sleep(1000)"""


def make_venv():
    """A venv with the command `vllm` and the module sglang.launch_server. Returns its folder."""
    venv = Path("venv").resolve()
    for folder in venv / "bin", Path("sglang"):
        folder.mkdir(parents=True)
    python = Path(sys.executable).resolve()
    (venv / "pyvenv.cfg").write_text(f"home = {python.parent}\ninclude-system-site-packages = false\n")
    (venv / "bin/python").symlink_to(python)
    (venv / "bin/vllm").write_text(f"#!{venv}/bin/python\n{IN_PYTHON}")
    (venv / "bin/vllm").chmod(0o755)
    Path("sglang/launch_server.py").write_text(IN_PYTHON)
    return venv


def words_after(*command):
    return [" ".join(launcher.words) for launcher in start_and_stop(everywhere(*command, STAY="1"))]


@pytest.mark.boxes("chain 2")
def test_a_wrapped_server_is_one_job():
    expected = [f"serve a b {flags(0)}", f"serve a b {flags(1)} --headless"]
    assert words_after("bash", "-c", "export A=1; exec vllm serve 'a b'") == expected
    assert words_after("timeout", "1h", "vllm", "serve", "a b") == expected


@pytest.mark.boxes("chain 2")
def test_a_script_may_change_path_or_use_none():
    venv = make_venv()
    expected = [f"{venv} serve m {flags(0)}", f"{venv} serve m {flags(1)} --headless"]
    assert words_after("sh", "-c", f"PATH={venv}/bin; unset RANK; vllm serve m; exit") == expected
    assert words_after("sh", "-c", "venv/bin/python -X utf8 venv/bin/vllm serve m") == expected
    assert words_after("sh", "-c", f"PATH={venv}/bin; python -um sglang.launch_server") == [
        f"{venv} --nnodes 2 --node-rank {rank} --dist-init-addr 10.200.0.1:29500" for rank in (0, 1)
    ]


@pytest.mark.boxes("chain 2")
def test_a_scripts_own_flags_are_kept():
    own = "--nnodes 2 --node-rank $((1 - RANK)) --master-addr 10.200.0.2 --master-port 29500"
    assert words_after("sh", "-c", f"vllm serve m {own}") == [
        f"serve m {flags(1, '10.200.0.2')} --headless",
        f"serve m {flags(0, '10.200.0.2')}",
    ]
    script = (
        "for line in 'vllm serve --help' 'vllm serve m --nnodes 1' 'torchrun --standalone t.py'; do $line\n"
    )
    script += 'test "$(xargs -0 <words.$NCCL_HOSTID)" = "${line#* }" || exit; done'
    for launcher in everywhere("sh", "-c", script):
        assert launcher.ends(0).log.count("--nnodes is not 2, so it gets no flags") == 1


@pytest.mark.boxes("chain 2")
def test_what_a_framework_starts_is_left_alone():
    install("torchrun", b'#!/bin/sh\necho "$@" >"launched.$NCCL_HOSTID"; vllm serve rollouts')
    job = succeed(everywhere("sh", "-c", "torchrun t.py"))
    assert Path("launched.box1").read_text() == f"{flags(1)} t.py\n"
    assert job[1].words == ["serve", "rollouts"]


@pytest.mark.boxes("chain 2")
def test_a_wrapped_server_ends_as_a_server():
    install("vllm", b'#!/bin/sh\n[ "$RANK" = 0 ] || { touch up; exec sleep 1000; }')
    for launcher in everywhere("sh", "-c", "vllm serve m; exit"):
        launcher.ends(1, "the job has failed, because the server on box0 (the head) ended by itself")
    # Ray's workers are stopped without blame, once the head has run its program on them.
    Path("up").unlink(missing_ok=True)
    install("ray", Path("bin/vllm").read_bytes())
    script = "ray start; until [ -e up ]; do sleep 0.05; done"
    succeed(everywhere("sh", "-c", script, options=["--grace", 0]))


def expect_refusal(job, *phrases):
    """Whichever box refuses first, every box ends with its reason."""
    for launcher in job:
        assert launcher.process.wait(LIMIT_S) in (1, 2)
        assert all(phrase in launcher.log.splitlines()[-1] for phrase in phrases), launcher.log


@pytest.mark.boxes("chain 2")
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("vllm serve m --distributed-executor-backend ray", "each box would start a server of its own"),
        ("vllm serve m -dpa 10.200.0.2", "its own address for the head"),
        ("vllm serve m --node-rank $((1 - RANK))", "its own rank"),
        ("vllm serve m --headless", "its own --headless"),
        ("VLLM_HOST_IP=$MASTER_ADDR vllm serve m", "VLLM_HOST_IP is not an address of this box"),
    ],
    ids=["ray", "address", "rank", "headless", "variable"],
)
def test_a_start_that_cannot_be_one_job_is_refused(line, reason):
    expect_refusal(everywhere("sh", "-c", f"{line}; exec sleep 1000", STAY="1"), reason)


@pytest.mark.boxes("chain 2")
def test_a_server_on_ray_may_run_on_the_head_alone():
    on_ray = ["vllm", "serve", "m", "--distributed-executor-backend=ray"]
    install("ray", REPORT.encode())
    named = {"ARX_JOB": "one", "STAY": "1"}
    job = start_and_stop([Launcher(0, *on_ray, **named), Launcher(1, "ray", "start", **named)])
    assert job[0].words == on_ray[1:]
    expect_refusal(everywhere(*on_ray, **named), "on box1, with", "a server of its own")
    assert not Path("staying.box1").exists()


@pytest.mark.boxes("chain 2")
def test_a_server_that_escapes_the_hook_is_refused():
    make_venv()
    install("docker", Path("/bin/sh").read_bytes())
    Path("thread.py").write_text(
        "import os, threading\nthreading.Thread(target=os.system, args=['venv/bin/vllm serve m']).start()"
    )
    for script in (
        "LD_PRELOAD= venv/bin/vllm serve m",
        "LD_PRELOAD= venv/bin/python thread.py",
        "docker -c 'sleep 1000; :' image vllm serve m",
    ):
        expect_refusal(everywhere("sh", "-c", script), "each box would run it alone", "$LD_PRELOAD:FILE")
