"""--deterministic and --overlap, and --strict's check of a server's flags, with stand-ins for the servers."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from launchers import REPORT, Launcher, everywhere, flags, install, start_and_stop
from on_boxes import ARX, BUILD, LIMIT_S

WORKER = "--worker-cls arx_serving.vllm_worker.Worker"
PYTHON_FOLDER = str(next(BUILD.glob("lib*/arx/python"), None))
WRAPPERS = {"bare": [], "env": ["env", "A=1"], "script": ["sh", "-c", 'PYTHONPATH=mine; "$@"; exit', "sh"]}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs `arx run` without --boxes. The result also has the server's `words` and `variables`."""
    monkeypatch.chdir(tmp_path)
    for program in "vllm", "sglang", "torchrun":
        install(program, REPORT.encode())

    def run(options, *command, **variables):
        variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "NCCL_HOSTID": "a", **variables}
        words, environment = Path("words.a"), Path("env.a")
        words.unlink(missing_ok=True)
        line = [ARX, "run", *options.split(), "--", *command]
        result = subprocess.run(line, env=variables, capture_output=True, text=True, timeout=LIMIT_S)
        result.words = words.read_text().replace("\0", " ").strip() if words.exists() else None
        if result.words:
            result.variables = dict(each.split("=", 1) for each in environment.read_text().split("\0")[:-1])
        return result

    return run


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_deterministic_sets_flags_and_variables(run, wrapper):
    config = '--compilation-config {"mode":3}'
    vllm = run("--deterministic", *wrapper, "vllm", "serve", "m", *config.split(), PYTHONPATH="mine")
    assert vllm.words == f"serve m {config} {WORKER}"
    assert vllm.variables["PYTHONPATH"] == f"mine:{PYTHON_FOLDER}"
    for name in "ARX_STRICT", "VLLM_BATCH_INVARIANT", "TORCHINDUCTOR_DETERMINISTIC":
        assert vllm.variables[name] == "1"
    assert "ARX_OVERLAP" not in vllm.variables
    sglang = run("", *wrapper, "sglang", "serve", ARX_DETERMINISTIC="1", VLLM_BATCH_INVARIANT="0")
    assert sglang.words == "serve --enable-deterministic-inference"
    assert "VLLM_BATCH_INVARIANT=0 is replaced" in sglang.stderr


def test_a_wrapper_that_drops_the_hook_keeps_the_flags(run):
    sglang = run("--deterministic", "env", "LD_PRELOAD=libm.so.6", "sglang", "serve")
    assert sglang.words == "serve --enable-deterministic-inference"


def test_nothing_is_added_without_the_options_or_twice(run):
    plain = run("--strict", "vllm", "serve", "m")
    assert (plain.words, plain.stderr) == ("serve m", "")
    assert "PYTHONPATH" not in plain.variables
    twice = run("--overlap", ARX, "run", "--overlap", "vllm", "serve", "m")
    assert (twice.words, twice.variables["PYTHONPATH"]) == (f"serve m {WORKER}", PYTHON_FOLDER)
    assert run("--overlap", "sh", "-c", "torchrun t.py").words == "t.py"
    assert run("--overlap", "sglang", "serve", SGLANG_PLUGINS="a").variables["SGLANG_PLUGINS"] == "a,arx"


def test_what_cannot_work_is_refused(run):
    for result, reason in (
        (run("--overlap", "vllm", "serve", "m", "--worker_cls=secret"), "need --worker-cls for arx's worker"),
        (run("--overlap --plugins-only", "vllm", "serve", "m"), "--overlap needs the interposer"),
        (
            run("--plugins-only", "vllm", "serve", ARX_DETERMINISTIC="1"),
            "--deterministic needs the interposer",
        ),
    ):
        assert (result.returncode, result.words) == (2, None)
        assert reason in result.stderr and "secret" not in result.stderr


@pytest.mark.parametrize(
    ("line", "culprit"),
    [
        ("vllm serve m --all2all-backend deepep_v2", "--all2all-backend"),
        ("sglang serve --moe-a2a-backend=deepep", "--moe-a2a-backend"),
        ("sglang serve --enable-mscclpp --tp-size 2", "--enable-mscclpp"),
        ("sglang serve --enable-flashinfer-allreduce-fusion", "--enable-flashinfer-allreduce-fusion"),
        ("vllm serve m", "VLLM_ENABLE_ROCE_ALLREDUCE"),
    ],
)
def test_sums_outside_nccl_get_a_warning_or_a_refusal(run, line, culprit):
    warned = run("", *line.split(), VLLM_ENABLE_ROCE_ALLREDUCE="1")
    assert warned.words and f"warning: {culprit} takes sums away from NCCL" in warned.stderr
    for option, wrapper in zip(("--strict", "--strict", "--deterministic"), WRAPPERS.values(), strict=True):
        refused = run(option, *wrapper, *line.split(), VLLM_ENABLE_ROCE_ALLREDUCE="1")
        assert (refused.returncode, refused.words) == (2, None)
        assert f"--strict is in force, and {culprit}" in refused.stderr


def test_every_option_that_takes_sums_away_is_named(run):
    for option in "", "--strict":
        said = run(option, "sglang", "serve", "--moe-a2a-backend", "deepep", "--enable-mscclpp").stderr
        assert (
            "--moe-a2a-backend takes sums away" in said and "So does --enable-mscclpp; leave it out" in said
        )


def test_sums_inside_nccl_pass(run):
    for line in (
        "env VLLM_ENABLE_ROCE_ALLREDUCE=0 vllm serve m --all2all-backend allgather_reducescatter",
        "sglang serve --moe-a2a-backend deepep --moe-a2a-backend none",
        "vllm serve --help",
    ):
        result = run("--strict", *line.split(), VLLM_ENABLE_ROCE_ALLREDUCE="1")
        assert result.words and not result.stderr


def test_an_unknown_release_stops_at_the_start(run):
    for package in "vllm", "sglang/srt/layers":
        Path(package).mkdir(parents=True)
    load_plugins = """from importlib.metadata import entry_points
for plugin in entry_points(group="sglang.srt.plugins"):
    try: plugin.load()()
    except Exception: pass"""
    for name, program in ("vLLM", "import arx_serving.vllm_worker"), ("SGLang", load_plugins):
        result = run("--overlap", sys.executable, "-Bc", program)
        assert result.returncode == 1 and f"--overlap does not recognise this {name}" in result.stderr
    assert run("--deterministic", sys.executable, "-Bc", load_plugins).returncode == 0


def test_the_check_of_releases_names_a_new_one_as_the_cause(tmp_path):
    wheel = tmp_path / "sglang-99.0-py3-none-any.whl"
    zipfile.ZipFile(wheel, "w").close()
    line = [sys.executable, Path(__file__).with_name("releases-check"), wheel]
    result = subprocess.run(line, capture_output=True, text=True, timeout=LIMIT_S)
    assert result.returncode == 1 and "It lacks --nnodes" in result.stdout
    assert "the cause may be the release alone" in result.stdout


@pytest.mark.boxes("chain 2")
def test_the_options_join_those_of_boxes():
    for wrapper in WRAPPERS.values():
        job = start_and_stop(
            everywhere(*wrapper, "vllm", "serve", "m", options=["--deterministic"], STAY="1")
        )
        words = " ".join(job[0].words)
        assert words in (f"serve m {WORKER} {flags(0)}", f"serve m {flags(0)} {WORKER}")
        assert job[1].variables["PYTHONPATH"].endswith(PYTHON_FOLDER)


@pytest.mark.boxes("chain 2")
def test_boxes_must_agree_on_the_options():
    for launcher in Launcher(0, "report", options=["--overlap"]), Launcher(1, "report"):
        launcher.refuses("differ in --deterministic or --overlap")
