"""What `pycoral.utils.edgetpu` offers, under the same names."""

import ctypes
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from litemux.plugin import InputError
from litemux_edgetpu.options import SYSTEM_LIBRARY


def list_edge_tpus() -> list[dict[str, str]]:
    """Return each device's `type` ("pci" or "usb") and `path`, in the order that device indices use."""
    from litemux_edgetpu.library import list_tpus

    return [tpu._asdict() for tpu in list_tpus(SYSTEM_LIBRARY)]


def get_runtime_version() -> str:
    """Return libedgetpu's version text."""
    from litemux_edgetpu.library import version

    return version(SYSTEM_LIBRARY)


def load_edgetpu_delegate(options: Mapping[str, Any] | None = None) -> Any:
    """Return a delegate for `make_interpreter` or for `litemux.interpreter.Interpreter`."""
    from litemux.interpreter import load_delegate

    return load_delegate(SYSTEM_LIBRARY, dict(options or {}))


def make_interpreter(model_path_or_content: Any, device: str | None = None, delegate: Any = None) -> Any:
    """Return an interpreter on an Edge TPU. A `delegate` takes the place of `device`."""
    from litemux.interpreter import Interpreter

    delegates = [delegate or load_edgetpu_delegate({"device": device or ""})]
    if isinstance(model_path_or_content, str | os.PathLike):
        return Interpreter(model_path=os.fspath(model_path_or_content), experimental_delegates=delegates)
    return Interpreter(model_content=model_path_or_content, experimental_delegates=delegates)


def run_inference(interpreter: Any, input_data: Any) -> None:
    """Invoke on raw memory: bytes, an array, or a `ctypes.c_void_p` and a size. Excess bytes are ignored."""
    detail = interpreter.get_input_details()[0]
    shape, dtype = detail["shape"].tolist(), np.dtype(detail["dtype"])
    if isinstance(input_data, tuple) and isinstance(input_data[0], ctypes.c_void_p):
        input_data = ctypes.string_at(*input_data)
    elif isinstance(input_data, np.ndarray) and input_data.dtype not in (dtype, np.uint8):
        raise InputError(f"the input is {input_data.dtype}, but the model takes {dtype}")
    raw = memoryview(input_data).tobytes()
    if len(raw) < (size := math.prod(shape) * dtype.itemsize):
        raise InputError(f"the input has {len(raw)} bytes, but the model takes {size} ({dtype} {shape})")
    interpreter.set_tensor(detail["index"], np.frombuffer(raw[:size], dtype).reshape(shape))
    interpreter.invoke()
