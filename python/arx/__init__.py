"""Bit-exact collectives for DGX Sparks, on PyTorch tensors.

`Communicator` is the interface for new code. `ArxCommunicator`, `ArxBig` and the functions around them
replace experimental/arx/arx.py in the vLLM of kindlingai/glm-5.3-flash-gx10.
Importing this package needs no GPU and no PyTorch.
"""

from . import _native
from ._communicator import Communicator, Info
from ._errors import Error, Status
from ._files import library_dir
from ._ports import fabric, roce_v2_gid
from ._upstream import ArxBig, ArxCommunicator, set_prefetch

__version__: str = _native.VERSION
__all__ = [
    "ArxBig",
    "ArxCommunicator",
    "Communicator",
    "Error",
    "Info",
    "Status",
    "fabric",
    "library_dir",
    "roce_v2_gid",
    "set_prefetch",
]
