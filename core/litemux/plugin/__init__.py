"""All that a plugin imports."""

import pluggy

from litemux.errors import CompileError, ConfigError, DeviceError, InputError, LitemuxError, Unavailable
from litemux.graph.ir import Array, Graph, Op, Quantization, Shape, Tensor
from litemux.plugin.backend import API_VERSION, Backend, Cache, Context, Device, Options
from litemux.plugin.runner import Batching, DeviceTensors, Profiling, Runner, Timing

hookimpl = pluggy.HookimplMarker("litemux")

__all__ = [
    "API_VERSION",
    "Array",
    "Backend",
    "Batching",
    "Cache",
    "CompileError",
    "ConfigError",
    "Context",
    "Device",
    "DeviceError",
    "DeviceTensors",
    "Graph",
    "InputError",
    "LitemuxError",
    "Op",
    "Options",
    "Profiling",
    "Quantization",
    "Runner",
    "Shape",
    "Tensor",
    "Timing",
    "Unavailable",
    "hookimpl",
]
