"""XNNPACK, with LiteRT's built-in kernels for the ops that it leaves."""

from litemux.plugin import Backend, CompileError, Context, Graph, Op, hookimpl
from litemux.plugin.litert import KERNEL_CUSTOM_OPS, CpuBackend, LiteRTRunner, ThreadOptions

# By type: the positions of the data and of the weights.
_PRODUCTS = dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"), (0, 1))
_PRODUCTS["TRANSPOSE_CONV"] = 2, 1
_MOST_MAGNIFICATION = 255.9


class XnnpackOptions(ThreadOptions):
    pass


class Xnnpack(CpuBackend):
    name = "xnnpack"
    Options = XnnpackOptions
    fallback_rank = 1
    # It also knows MediaPipe's pooling and unpooling, but stores their indices in a way of its own.
    custom_ops = KERNEL_CUSTOM_OPS | {"Convolution2DTransposeBias"}

    def claim(self, graph: Graph, options: XnnpackOptions) -> dict[Op, str]:
        """XNNPACK takes these ops and then fails to create them, after which it frees memory twice."""
        return {
            op: "its scales are too far apart for XNNPACK"
            for op in graph.ops
            if _magnifies(op) or any(_magnifies(inner) for body in op.callees for inner in body.all_ops())
        }

    def compile(self, graph: Graph, options: XnnpackOptions, context: Context) -> LiteRTRunner:
        if graph.stateful and _resizes_a_variable(graph):
            raise CompileError(
                "XNNPACK would overrun a variable that changes its size: use the backend 'cpu'"
            )
        return LiteRTRunner(graph.to_tflite(), num_threads=options.num_threads or 1)


def _magnifies(op: Op) -> bool:
    if op.type not in _PRODUCTS:
        return False
    data, weights, output = (
        t.quantization for t in (*(op.operands[at] for at in _PRODUCTS[op.type]), op.outputs[0])
    )
    if not (data and weights and output) or op.outputs[0].dtype.itemsize != 1:
        return False
    return float(data.scale.max()) * float(weights.scale.max()) > _MOST_MAGNIFICATION * float(
        output.scale.min()
    )


def _resizes_a_variable(graph: Graph) -> bool:
    ops = list(graph.all_ops())
    names = {op.outputs[0]: tuple(op.options.values()) for op in ops if op.type == "VAR_HANDLE"}
    assigned = (op.operands for op in ops if op.type == "ASSIGN_VARIABLE")
    sizes = {(names[handle], value.nbytes) for handle, value in assigned if handle in names}
    return len(sizes) > len({name for name, _ in sizes})


@hookimpl
def litemux_backends() -> list[Backend]:
    return [Xnnpack()]
