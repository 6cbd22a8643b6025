"""The `gpu_litert` backend: LiteRT's own GPU accelerator, on Vulkan, Metal or Direct3D."""

import os
from collections.abc import Mapping
from pathlib import Path

from litemux.plugin import Backend, Context, Device, Graph, Op, Runner, hookimpl
from litemux_gpu_litert.options import GpuLiteRTOptions

_DRIVER_FILES = (
    ("/etc/vulkan/icd.d", "*"),
    ("/usr/share/vulkan/icd.d", "*"),
    ("/dev", "nvidia[0-9]*"),
    ("/dev/dri", "render*"),
)


class GpuLiteRTBackend(Backend):
    name = "gpu_litert"
    Options = GpuLiteRTOptions
    static_shapes = True
    auto = True

    def probe(self, options: GpuLiteRTOptions) -> list[Device]:
        from litemux_gpu_litert.trials import find_gpu

        return [find_gpu(options.timeout)]

    def claim(self, graph: Graph, options: GpuLiteRTOptions) -> Mapping[Op, str]:
        from litemux_gpu_litert.claims import refusals

        return refusals(graph, options)

    def compile(self, graph: Graph, options: GpuLiteRTOptions, context: Context) -> Runner:
        from litemux_gpu_litert.runner import GpuRunner

        return GpuRunner(graph, options)

    def fingerprint(self) -> str:
        files = [sorted(map(str, Path(folder).glob(pattern))) for folder, pattern in _DRIVER_FILES]
        return repr((files, sorted(item for item in os.environ.items() if item[0].startswith("VK_"))))

    def keeps_arithmetic(self, options: GpuLiteRTOptions) -> bool:
        return options.precision == "fp32" and not options.quantized_as_float


@hookimpl
def litemux_backends() -> list[Backend]:
    return [GpuLiteRTBackend()]
