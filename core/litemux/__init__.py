"""Run a .tflite model on the fastest hardware that gives the right answer."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from litemux.errors import (
    ClosedError,
    CompileError,
    ConfigError,
    DeviceError,
    InputError,
    LitemuxError,
    ModelError,
    Unavailable,
)
from litemux.startup import importing

if TYPE_CHECKING:
    from litemux.custom_ops import CustomOp
    from litemux.inventory import backends
    from litemux.loading import load
    from litemux.model import Model
    from litemux.report import Report
    from litemux.specs import Outputs, TensorSpec

__all__ = [
    "ClosedError",
    "CompileError",
    "ConfigError",
    "CustomOp",
    "DeviceError",
    "InputError",
    "LitemuxError",
    "Model",
    "ModelError",
    "Outputs",
    "Report",
    "TensorSpec",
    "Unavailable",
    "backends",
    "load",
]

# Imported on first use, so that worker processes and `litemux --help` start quickly.
_HOMES = {
    "CustomOp": "custom_ops",
    "Model": "model",
    "Outputs": "specs",
    "Report": "report",
    "TensorSpec": "specs",
    "backends": "inventory",
    "load": "loading",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with importing():
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
