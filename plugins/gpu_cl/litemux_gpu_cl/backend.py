"""The `gpu_cl` backend. Everything heavy is imported when it is first needed."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from litemux.plugin import Backend, Context, Device, Graph, Op, Runner, Unavailable, code_version
from litemux_gpu_cl.options import OpenCLOptions

_REQUIRED = ("pyopencl", "jinja2")
_DRIVER_FILES = (
    ("/etc/OpenCL/vendors", "*.icd"),
    ("/dev", "nvidia[0-9]*"),
    ("/dev/dri", "render*"),
    ("/dev", "mali*"),
)
_DRIVER_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")


class OpenCLBackend(Backend):
    name = "gpu_cl"
    Options = OpenCLOptions
    static_shapes = True
    auto = True
    survives_fork = False
    custom_ops = frozenset(
        {"Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Resampler"}
        | {"TransformTensorBilinear", "TransformLandmarks", "Landmarks2TransformMatrix"}
    )

    def probe(self, options: OpenCLOptions) -> Sequence[Device]:
        if missing := [name for name in _REQUIRED if not find_spec(name)]:
            raise Unavailable(
                f"{missing[0]} is not installed", fix="install litemux's gpu extra, litemux[gpu]"
            )
        from litemux_gpu_cl.runtime.devices import describe, usable_devices

        return [describe(device) for device in usable_devices(options)]

    def claim(self, graph: Graph, options: OpenCLOptions) -> Mapping[Op, str]:
        from litemux_gpu_cl.compiler.lowering import refusals

        return refusals(graph)

    def compile(self, graph: Graph, options: OpenCLOptions, context: Context) -> Runner:
        from litemux_gpu_cl.runtime.runner import OpenCLRunner

        return OpenCLRunner(graph, options, context)

    def fingerprint(self) -> str:
        files = [sorted(map(str, Path(folder).glob(pattern))) for folder, pattern in _DRIVER_FILES]
        variables = [os.environ.get(name) for name in _DRIVER_VARIABLES]
        return repr(
            (code_version(__package__), [bool(find_spec(name)) for name in _REQUIRED], files, variables)
        )

    def keeps_arithmetic(self, options: OpenCLOptions) -> bool:
        return options.arithmetic == "fp32"

    def trial_options(self, options: OpenCLOptions) -> OpenCLOptions:
        return options.model_copy(update={"usage": "fast_single_answer"})
