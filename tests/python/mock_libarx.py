"""The tests' side of tests/fakes/libarx.cc, in the build tree that BUILD_DIR names."""

import ctypes
import os
from pathlib import Path

BUILD = Path(os.environ.get("BUILD_DIR", "build")).resolve()
PATH = BUILD / "tests" / "fakes" / "arx" / "libarx.so.0"
SHORT_HOLD, LONG_HOLD = 5, 120  # its limits on a failed call

os.environ["MOCK_ARX"] = "describes"


class Controls(ctypes.Structure):
    """mock::Kernels of tests/fakes/world.h."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("creation", "state", "blocks", "is_timed", "created")),
        ("hold_limits", ctypes.c_uint64 * 4),
        ("last_call", ctypes.c_char * 512),
    )

    @classmethod
    def load(cls):
        controls = ctypes.CDLL(str(PATH)).mock_arx_controls
        controls.restype = ctypes.POINTER(cls)
        return controls().contents

    def take(self):
        """The last call since the last take: its name and arguments."""
        words, self.last_call = self.last_call.decode().split(), b""
        return [int(word) if word.isdecimal() else word for word in words]
