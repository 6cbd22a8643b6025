"""XNNPACK, with LiteRT's built-in kernels for the ops that it leaves."""

from litemux.plugin import Backend, CompileError, Context, Graph, hookimpl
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
        if graph.stateful and _resizes_a_variable(graph):
            raise CompileError(
                "XNNPACK would overrun a variable that changes its size: use the backend 'cpu'"
            )
        return LiteRTRunner(graph.to_tflite(), num_threads=options.num_threads or 1)


def _resizes_a_variable(graph: Graph) -> bool:
    ops = list(graph.all_ops())
    names = {op.outputs[0]: tuple(op.options.values()) for op in ops if op.type == "VAR_HANDLE"}
    assigned = (op.operands for op in ops if op.type == "ASSIGN_VARIABLE")
    sizes = {(names[handle], value.nbytes) for handle, value in assigned if handle in names}
    return len(sizes) > len({name for name, _ in sizes})


@hookimpl
def litemux_backends() -> list[Backend]:
    return [Xnnpack()]
