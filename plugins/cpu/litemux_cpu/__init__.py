"""LiteRT's built-in kernels, and its reference kernels on request."""

from types import MappingProxyType
from typing import Literal

from litemux.plugin import Backend, Context, Field, Graph, hookimpl
from litemux.plugin.litert import KERNEL_CUSTOM_OPS, CpuBackend, LiteRTRunner, ThreadOptions


class CpuOptions(ThreadOptions):
    kernels: Literal["builtin", "reference"] = Field(
        default="builtin", description="The optimised kernels, or the slow ones that define the right answer."
    )


class Cpu(CpuBackend):
    name = "cpu"
    Options = CpuOptions
    fallback_rank = 2
    stands_in_for = MappingProxyType(
        {"BUILTIN_REF": {"kernels": "reference"}, "BUILTIN_WITHOUT_DEFAULT_DELEGATES": {}}
    )
    custom_ops = KERNEL_CUSTOM_OPS

    def pool(self, options: ThreadOptions, flops: int) -> tuple[ThreadOptions, list[ThreadOptions]]:
        """These kernels round differently on one thread, and an answer must not depend on other callers."""
        alone, crowd = super().pool(options, flops)
        return alone, [alone] * max(2, len(crowd) // (alone.num_threads or 1))

    def compile(self, graph: Graph, options: CpuOptions, context: Context) -> LiteRTRunner:
        return LiteRTRunner(graph.to_tflite(), kernels=options.kernels, num_threads=options.num_threads or 1)


@hookimpl
def litemux_backends() -> list[Backend]:
    return [Cpu()]
