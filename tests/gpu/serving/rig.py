"""Starts a case's program on box 0 of boxes of its own."""

import subprocess
import sys
from pathlib import Path

import harness


def on_first_box(cabling, options):
    """A case with a cabling of its own uses MPS. The others have a ring of four, whose ranks take turns on
    the GPU. That is slow, but with MPS one rank's CUDA error or death is one on all, whatever arx does."""
    if not cabling:
        return [harness.RIG / "boxes", "ring", 4, "ip", "netns", "exec", "box0"]
    ranks = [harness.RIG / "ranks", "--mps", "--build", options.build, "--timeout", 2 * options.limit]
    only_first = '((RANK)) && exit; unset RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT; exec "$@"'
    return [*ranks, *cabling, "bash", "-c", only_first, "-"]


def run(module, label, cabling, cache, options):
    """Returns whether the case passed. Servers that start side by side cannot share a `cache`."""
    command = [*on_first_box(cabling, options), sys.executable, "-m", module, label, options.framework]
    command += [options.build, options.work, cache, options.limit, *options.arguments.split()]
    return subprocess.run([str(word) for word in command], cwd=Path(__file__).parents[1]).returncode == 0


def add_options(parser):
    def absolute(path):
        return Path(path).resolve()

    parser.add_argument("--framework", choices=["vllm", "sglang"], default="vllm")
    parser.add_argument("--build", type=absolute, default="build")
    parser.add_argument("--work", type=absolute, metavar="DIR", help="keep the models, caches and logs here")
    parser.add_argument("--limit", type=int, default=600, metavar="S", help="seconds a case may take")
    parser.add_argument("--arguments", "--vllm", default="", help="more arguments for the server")


def can_run(parser, options):
    if reason := harness.reason_to_skip(options.framework):
        print(f"SKIP: {reason}")
    elif not (options.build / "wire").is_dir():
        parser.error(f"{options.build} holds no build of arx with its tests; name one with --build")
    return not reason
