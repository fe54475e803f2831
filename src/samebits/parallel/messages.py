"""Messages between ranks hold only data, since torch.distributed cannot tell who is at the other end."""

import io
import pickle
from typing import Any

from samebits.errors import SamebitsError

_DATA = {
    "builtins": ("range", "slice"),
    "ml_dtypes": ("bfloat16",),
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.numeric": ("_frombuffer",),
    "samebits.parallel.rank": ("Room",),
    "samebits.parallel.share": ("Share",),
    "samebits.tensors": ("Groups",),
}
_DATA_MODULES = ("samebits.backends.interface", "samebits.backends.layout", "samebits.errors", "samebits.program.ops")


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _DATA.get(module, ()):
            return super().find_class(module, name)
        if module in _DATA_MODULES and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise SamebitsError(f"a rank sent {module}.{name}, which is not data: is every rank the same samebits?")


def encode(message: Any) -> bytearray:
    return bytearray(pickle.dumps(message))


def decode(data: bytes | bytearray) -> Any:
    return _DataOnly(io.BytesIO(data)).load()
