"""litemux's own OpenCL compiler and executor."""

from litemux.plugin import Backend, hookimpl
from litemux_gpu_cl.backend import OpenCLBackend
from litemux_gpu_cl.options import OpenCLOptions

__all__ = ["OpenCLBackend", "OpenCLOptions"]


@hookimpl
def litemux_backends() -> list[Backend]:
    return [OpenCLBackend()]
