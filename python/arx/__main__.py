"""The `arx` command of a wheel: replaces this process with the compiled `arx` inside the package."""

import os
import signal
import sys
from typing import NoReturn

from ._files import program


def main() -> NoReturn:
    # Python ignores these two signals, and the command that `arx run` starts would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    path = program()
    try:
        os.execv(path, [str(path), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"arx: cannot start {path}: {error.strerror}; reinstall arx-nccl")


if __name__ == "__main__":
    main()
