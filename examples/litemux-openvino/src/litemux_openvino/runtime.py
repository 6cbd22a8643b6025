"""Everything that touches OpenVINO."""

import importlib
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from litemux.plugin import Array, CompileError, Device, DeviceError, Graph, Unavailable

_CONVERTER = "openvino.tools.ovc"


@cache
def _openvino() -> Any:
    """Import OpenVINO without its optional model converter, which sends telemetry as it is imported."""
    if hidden := _CONVERTER not in sys.modules:
        sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise Unavailable(f"OpenVINO cannot be imported: {error}", fix="pip install openvino") from error
    finally:
        if hidden:
            del sys.modules[_CONVERTER]


@cache
def _core() -> Any:
    return _openvino().Core()


def find_device(name: str) -> Device:
    try:
        full_name = _core().get_property(name, "FULL_DEVICE_NAME").strip()
    except RuntimeError as error:
        fix = f"set `device` to one of: {', '.join(_core().available_devices)}"
        raise Unavailable(f"OpenVINO has no device {name!r}", fix) from error
    return Device(full_name, {"CPU": "cpu", "GPU": "gpu"}.get(name[:3], "accelerator"))


def _read(graph: Graph) -> Any:
    with tempfile.TemporaryDirectory() as folder:  # OpenVINO reads this format only from a file.
        path = Path(folder, "model.tflite")
        path.write_bytes(graph.with_distinct_names().to_tflite())  # It tells tensors apart by name.
        return _core().read_model(path)


class OpenVinoRunner:
    def __init__(self, graph: Graph, device: str, num_threads: int | None) -> None:
        # Left alone, OpenVINO computes in bf16 or f16 wherever the hardware can.
        config = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
        if num_threads and device == "CPU":
            config["INFERENCE_NUM_THREADS"] = str(num_threads)
        try:
            self._request = _core().compile_model(_read(graph), device, config).create_infer_request()
        except RuntimeError as error:
            raise CompileError(f"OpenVINO cannot compile the model: {error}") from error

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            return list(self._request.infer(list(inputs)).to_tuple())
        except RuntimeError as error:
            raise DeviceError(f"OpenVINO failed: {error}") from error

    def close(self) -> None:
        self._request = None
