"""Where the libraries and programs are, in a wheel and in a CMake build tree."""

from pathlib import Path

from . import _native
from ._errors import Error, Status


def library_dir() -> Path:
    """The folder with arx's libraries. With it on LD_LIBRARY_PATH, NCCL finds the plugins."""
    return Path(_native.fabric_path()).resolve().parent


def kernels() -> Path:
    path = library_dir() / "libarx.so.0"
    if not path.exists():
        raise Error(
            f"this arx was built without CUDA, so it has the NCCL plugins but no collectives ({path} is "
            "missing). Put nvcc on PATH and install it again, with pip's --no-cache-dir --force-reinstall",
            Status.USAGE,
        )
    return path


def program() -> Path:
    package = Path(_native.__file__).resolve().parent
    prefix = package if (package / "bin").is_dir() else package.parents[1]  # a wheel, else a build tree
    return prefix / "bin" / "arx"
