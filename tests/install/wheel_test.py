"""Builds a wheel, links a C program with it as docs/c-api.md says, and installs it with the mod."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pip
import pytest

HERE = Path(__file__).resolve().parent

pytest.importorskip("scikit_build_core", reason="building a wheel offline needs scikit-build-core")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=1200).stdout.strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It has the kernels if nvcc is on PATH."""
    folder = tmp_path_factory.mktemp("wheel")
    quickly = ["cmake.build-type=None", "cmake.define.CMAKE_CUDA_ARCHITECTURES=121-virtual"]
    options = ["--no-index", "--no-build-isolation", *(f"--config-settings={setting}" for setting in quickly)]
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", folder, *options, HERE.parents[1])
    (built,) = folder.iterdir()
    return built


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_a_c_program_links_with_the_wheel_and_shares_its_kernels(wheel, tmp_path):
    run(sys.executable, "-m", "pip", "install", "--no-index", "--target", tmp_path, wheel)
    ask = "import arx; print(arx.__version__, arx._files.kernels())"
    version, kernels = run("env", f"PYTHONPATH={tmp_path}", sys.executable, "-c", ask).split()
    lib, program = Path(kernels).parent, tmp_path / "consumer"
    run(
        "cc",
        HERE / "consumer/main.c",
        "-o",
        program,
        f"-I{lib}/../include",
        f"-L{lib}",
        f"-Wl,-rpath,{lib}",
        "-larx",
    )
    assert run(program) == version
    assert f"=> {kernels} " in run("ldd", program), "the file that Python and the interposer open"
    assert r"\-\-sweep" in (tmp_path / "share/man/man1/arx.1").read_text(), "in the environment's own share/"
    assert (tmp_path / "share/bash-completion/completions/arx").is_file()


# Stands for vLLM and SGLang. The doctor meets the other box in the environment that ranks would get.
SERVER = """import json, os, pathlib, subprocess, sys
pathlib.Path("listening").touch()
doctor = ["arx", "doctor", "--json", "--no-measure", "--boxes", "2", "--wait", "200"]
report = json.loads(subprocess.run(doctor, stdout=subprocess.PIPE).stdout) if "--nnodes" in sys.argv else None
pathlib.Path("seen").write_text(json.dumps([sys.argv[1:], dict(os.environ), report]))"""


def make_container(folder, wheel):
    """A venv with pip and the servers, and the mod's folder."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    (packages / "sglang").mkdir()
    (packages / "sglang/__init__.py").touch()
    (packages / "sglang/launch_server.py").write_text(SERVER)
    (folder / "venv/bin/vllm").write_text(f"#!{folder}/venv/bin/python3\n{SERVER}")
    (folder / "venv/bin/vllm").chmod(0o755)
    shutil.copytree(HERE.parents[1] / "mods/arx", folder / "mod", ignore=shutil.ignore_patterns("*.whl"))
    if wheel:
        shutil.copy(wheel, folder / "mod")


def in_container(folder, line):
    variables = {"PATH": f"{folder}/venv/bin:/usr/bin:/bin"}
    return subprocess.run(["bash", "-c", line], cwd=folder, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def containers(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    for box in "box0", "box1":
        make_container(folder / box, wheel)
        applied = in_container(folder / box, "cd mod && ./run.sh")
        assert applied.returncode == 0, applied.stderr
    return folder


@pytest.mark.parametrize(
    ("launcher", "server"),
    [
        ("eugr", "vllm serve m"),
        ("sparkrun", "vllm serve m"),
        ("sparkrun", "python3 -m sglang.launch_server m"),
    ],
)
def test_the_mod_puts_the_server_under_arx(containers, launcher, server):
    build = Path(os.environ.get("BUILD_DIR", HERE.parents[1] / "build")).resolve()
    (containers / "box0/listening").unlink(missing_ok=True)
    line = [
        "env",
        f"BUILD_DIR={build}",
        HERE.parent / "rig/boxes",
        "chain",
        "2",
        HERE / "mod-launch",
        launcher,
        server,
    ]
    status = subprocess.run(line, cwd=containers, timeout=600).returncode
    if status == 77:
        pytest.skip("network namespaces cannot be made")
    assert status == 0
    for box in 0, 1:
        words, variables, report = json.loads((containers / f"box{box}/seen").read_text())
        assert words.count("--nnodes") == 1 and words[words.index("--node-rank") + 1] == str(box)
        assert variables["LD_PRELOAD"].startswith(f"{containers}/box{box}/venv/")
        assert report["transports"]["current"]["as_is"]["transport"] == "arx-rdma"
        assert report["shape"] == "pair"


def test_the_mod_leaves_other_programs_and_the_users_arx_run_alone(containers):
    for line in "vllm bench serve", "arx run --plugins-only -- vllm serve m":
        assert in_container(containers / "box0", line).returncode == 0
        assert "LD_PRELOAD" not in json.loads((containers / "box0/seen").read_text())[1]


def test_the_mod_knows_other_spellings_and_a_plugin_set_by_hand(containers):
    for line in "python3 -umsglang.launch_server m", "NCCL_NET=arx NCCL_NET_PLUGIN=arx vllm serve m":
        assert in_container(containers / "box0", line).returncode == 0
        assert "libarx-nccl" in json.loads((containers / "box0/seen").read_text())[1]["LD_PRELOAD"]


def test_the_mod_refuses_where_it_would_do_nothing(wheel, tmp_path):
    make_container(tmp_path, None)
    ray = "cp /bin/cat raylet; coproc ./raylet; echo >&${COPROC[1]}; read -r <&${COPROC[0]}"
    for before, reason in [
        (":", "has 0 wheels of arx"),
        (f"cp {wheel} mod; {ray}", "Ray is already running"),
        ("rm -r venv/lib/*/site-packages/sglang", "neither vLLM nor SGLang"),
    ]:
        refused = in_container(tmp_path, f"{before}; mod/run.sh; exit")
        assert refused.returncode == 1 and reason in refused.stderr, refused.stderr
