"""Builds a wheel with the kernels, and links a C program with it as docs/c-api.md says."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent

pytest.importorskip("scikit_build_core", reason="building a wheel offline needs scikit-build-core")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=1200).stdout.strip()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_a_c_program_links_with_the_wheel_and_shares_its_kernels(tmp_path):
    quickly = ["cmake.build-type=None", "cmake.define.CMAKE_CUDA_ARCHITECTURES=121-virtual"]
    options = ["--no-index", "--no-build-isolation", *(f"--config-settings={setting}" for setting in quickly)]
    run(sys.executable, "-m", "pip", "install", "--target", tmp_path, *options, HERE.parents[1])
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
