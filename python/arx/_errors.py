"""The package's exception."""

import enum


class Status(enum.IntEnum):
    """The results of the C API, with the numbers of <arx/status.h>."""

    OK = 0
    ARGUMENT = 2  # a bad argument; nothing was started
    USAGE = 3  # a bad setting, or calls that do not match between ranks
    SYSTEM = 4  # a fault on this box
    REMOTE = 5  # a peer failed, left or cannot be reached
    TIMEOUT = 6  # a peer is alive but did not take part in time
    CUDA = 7
    ABORTED = 8


class Error(RuntimeError):
    """A call failed. The message names the cause, and `status` says of which kind it is."""

    def __init__(self, message: str, status: int = Status.ARGUMENT) -> None:
        super().__init__(message)
        self.status = Status(status)
