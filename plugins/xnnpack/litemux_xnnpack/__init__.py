"""XNNPACK, with LiteRT's built-in kernels for the ops that it leaves."""

from litemux.plugin import Backend, Context, Graph, hookimpl
from litemux.plugin.litert import KERNEL_CUSTOM_OPS, CpuBackend, LiteRTRunner, ThreadOptions


class XnnpackOptions(ThreadOptions):
    pass


class Xnnpack(CpuBackend):
    name = "xnnpack"
    Options = XnnpackOptions
    fallback_rank = 1
    # It also knows MediaPipe's pooling and unpooling, but stores their indices in a way of its own.
    custom_ops = KERNEL_CUSTOM_OPS | {"Convolution2DTransposeBias"}

    def compile(self, graph: Graph, options: XnnpackOptions, context: Context) -> LiteRTRunner:
        return LiteRTRunner(graph.to_tflite(), num_threads=options.num_threads or 1)


@hookimpl
def litemux_backends() -> list[Backend]:
    return [Xnnpack()]
