"""All that a plugin imports."""

import pluggy
from pydantic import Field

from litemux.cache import code_version
from litemux.errors import (
    CompileError,
    ConfigError,
    DeviceError,
    InputError,
    LitemuxError,
    ModelError,
    Unavailable,
)
from litemux.graph.ir import ACTIVATION_RANGES, Array, Graph, Op, Quantization, Shape, Tensor
from litemux.plugin.backend import API_VERSION, Backend, Cache, Context, Device
from litemux.plugin.options import ConfigPath, Options, PartitionOptions, config_relative
from litemux.plugin.runner import (
    Batching,
    DeviceTensors,
    Profiling,
    Resettable,
    Runner,
    Signatures,
    Staging,
    Timing,
)

hookimpl = pluggy.HookimplMarker("litemux")

__all__ = [
    "ACTIVATION_RANGES",
    "API_VERSION",
    "Array",
    "Backend",
    "Batching",
    "Cache",
    "CompileError",
    "ConfigError",
    "ConfigPath",
    "Context",
    "Device",
    "DeviceError",
    "DeviceTensors",
    "Field",
    "Graph",
    "InputError",
    "LitemuxError",
    "ModelError",
    "Op",
    "Options",
    "PartitionOptions",
    "Profiling",
    "Quantization",
    "Resettable",
    "Runner",
    "Shape",
    "Signatures",
    "Staging",
    "Tensor",
    "Timing",
    "Unavailable",
    "code_version",
    "config_relative",
    "hookimpl",
]
