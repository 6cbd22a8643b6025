"""What the accelerator has, takes and gets right. It tells none of these but by compiling a model."""

import ctypes
import re
import sys
from collections.abc import Sequence
from functools import cache

import numpy as np

from litemux.plugin import Array, CompileError, Device, Graph, Op, Tensor, Unavailable
from litemux.plugin.litert import LiteRTRunner
from litemux.plugin.worker import Worker, printed
from litemux_gpu_litert.accelerator import NAME, GpuModel, Layout, describe

_BOUND = 5e-4  # on the relative distance from the CPU's result
_VULKAN_FIX = "on Linux, install the Vulkan loader and the GPU's Vulkan driver"


@cache
def find_gpu(timeout: float) -> Device:
    if sys.platform == "linux":
        try:
            ctypes.CDLL("libvulkan.so.1")  # spares a machine without one a second's trial
        except OSError as error:
            raise Unavailable("no Vulkan loader was found", _VULKAN_FIX) from error
    x, y = (Tensor(name, (1, 4), np.dtype(np.float32)) for name in "xy")
    graph = Graph([x], [y], [Op("ABS", [x], [y])])
    with Worker(Trials, name=NAME, timeout=timeout) as trials:
        device: Device = trials.call("device", *describe(graph), timeout=timeout)
    return device


class Trials:
    """Lives in a worker."""

    def device(self, model: bytes, results: Sequence[Layout]) -> Device:
        if refusal := self.refusal(model, results, None):
            raise Unavailable(refusal, _VULKAN_FIX)
        adapter = re.search(r"Selected adapter: (.*?), arch=.*adapterType=(.*)", printed())
        if adapter is None:  # Only the WebGPU accelerator names its device.
            return Device("GPU", "gpu")
        return Device(adapter[1], "cpu" if adapter[2].startswith("CPU") else "gpu")

    def refusal(self, model: bytes, results: Sequence[Layout], inputs: Sequence[Layout] | None) -> str | None:
        """Say why `model` does not compile or, given `inputs`, why its results will not do."""
        try:
            gpu = GpuModel(model, results, "fp32")
        except CompileError as error:
            return str(error)
        if inputs is None:
            return None
        cpu, rng = LiteRTRunner(model, kernels="builtin"), np.random.default_rng(0)
        for low in (-2, 0.1):  # Roots and logarithms give numbers only on the second.
            feed = [np.asarray(_noise(rng, low, *layout)) for layout in inputs]
            if not all(map(_agree, gpu.run(feed), cpu.run(feed))):
                return f"{NAME} gives another result than the CPU"
        return None


def _noise(rng: np.random.Generator, low: float, shape: tuple[int, ...], dtype: str) -> Array:
    values = rng.uniform(low, 2, shape)
    return values > 1 if dtype == "bool" else values.astype(dtype)


def _agree(found: Array, expected: Array) -> bool:
    finite = np.isfinite(expected)
    found, expected = found[finite].astype(np.float64), expected[finite].astype(np.float64)
    return bool(np.linalg.norm(found - expected) <= _BOUND * np.linalg.norm(expected))
