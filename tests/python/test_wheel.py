"""Builds a wheel without CUDA, installs it, and uses it away from the checkout."""

import os
import subprocess
import sys

import pytest

import arx
from conftest import HERE

pytest.importorskip("scikit_build_core", reason="building a wheel offline needs scikit-build-core")


def run(*command):
    hidden = ("PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=900, env=environment, cwd="/"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    options = ["--no-index", "--no-build-isolation", "--wheel-dir", folder]
    options += ["--config-settings=cmake.define.ARX_CUDA=OFF", "--config-settings=cmake.build-type=Debug"]
    run(sys.executable, "-m", "pip", "wheel", *options, HERE.parents[1])
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    """The bin folder of an environment that holds the wheel and nothing else."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--no-index", wheel)
    return folder / "bin"


def test_one_wheel_serves_every_python(wheel):
    assert wheel.name.startswith(f"arx_nccl-{arx.__version__}-cp310-abi3-linux_")


def test_it_imports_without_pytorch_and_carries_the_plugins(programs):
    code = """
import arx, ctypes, pathlib, sys
assert "torch" not in sys.modules
package = pathlib.Path(arx.__file__).resolve().parent
assert arx.library_dir() == package / "lib"
assert (package / "py.typed").exists()
assert ctypes.CDLL(f"{package}/lib/arx/libnccl-net.so").ncclNetPlugin_v8
assert ctypes.CDLL(f"{package}/lib/libnccl-net-arx.so").ncclNetPlugin_v8
assert ctypes.CDLL(f"{package}/lib/libnccl-tuner-arx.so").ncclTunerPlugin_v3
print(arx.__version__)
"""
    assert run(programs / "python", "-c", code).strip() == arx.__version__


def test_the_collectives_say_that_cuda_was_missing(programs):
    code = f"""
import sys
sys.path.append("{HERE}")
import arx, fake_torch
sys.modules["torch"] = fake_torch
try:
    arx.Communicator()
except arx.Error as error:
    print(error)
"""
    assert "built without CUDA" in run(programs / "python", "-B", "-c", code)


def test_the_command_finds_the_wheels_libraries(programs):
    assert arx.__version__ in run(programs / "arx", "--version")
    folder = run(programs / "python", "-c", "import arx; print(arx.library_dir())").strip()
    assert folder in run(programs / "arx", "run", "--plugins-only", "--", "env")


def test_only_an_option_shows_sglang_the_plugin(programs):
    code = """from importlib.metadata import entry_points
print(*(each.load().__module__ for each in entry_points(group="sglang.srt.plugins")))"""
    for options, plugins in ([], ""), (["--overlap"], "arx_serving.sglang_plugin"):
        assert (
            run(programs / "arx", "run", *options, "--", programs / "python", "-c", code).strip() == plugins
        )


def test_the_command_passes_on_no_ignored_signal(programs):
    ignored = ["grep", "SigIgn", "/proc/self/status"]
    assert run(programs / "arx", "run", "--plugins-only", "--", *ignored) == run(*ignored)
