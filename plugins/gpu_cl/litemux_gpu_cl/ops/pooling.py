"""Pools, and MediaPipe's pair that remembers where each maximum was."""

import numpy as np

from litemux_gpu_cl.compiler.lowering import Operation, lowers
from litemux_gpu_cl.compiler.nodes import FLOAT32, Node
from litemux_gpu_cl.compiler.tensors import apply, extreme, positions, reduce, reshape, view
from litemux_gpu_cl.ops import quantization as q
from litemux_gpu_cl.ops.reduction import position_of_maximum
from litemux_gpu_cl.ops.window import Sweep, sweeps, windows

# A larger window is folded along its rows first, and then down.
LARGEST_SQUARE = 25


@lowers("MAX_POOL_2D", types="float32, int8, uint8, int16")
def max_pool(o: Operation) -> Node:
    return q.activate(_pool(o, o.input(0), "max", _lowest(o)), o.output, q.fused_activation(o))


@lowers("AVERAGE_POOL_2D", types="float32, int8, uint8, int16")
def average_pool(o: Operation) -> Node:
    return q.activate(_average(o, o.input(0)), o.output, q.fused_activation(o))


@lowers("L2_POOL_2D", types=q.FLOAT)
def l2_pool(o: Operation) -> Node:
    q.require_float(o.tensor(0))
    squares = _average(o, apply("{0} * {0}", o.input(0)))
    return q.activate(apply("sqrt({0})", squares), o.output, q.fused_activation(o))


@lowers("MaxPoolingWithArgmax2D", types=q.FLOAT)
def max_pool_with_argmax(o: Operation) -> list[Node]:
    q.require_float(o.tensor(0))
    down, across = _sweeps(o)
    taps = reshape(
        windows(o.input(0), (down, across), _lowest(o)), (-1, down.taps * across.taps, o.output.shape[3])
    )
    values = q.activate(reduce(taps, [1], "max"), o.output, q.fused_activation(o))
    return [values, apply("{0} + 0.1f", position_of_maximum(taps, 1), dtype=FLOAT32)]


@lowers("MaxUnpooling2D", types=q.FLOAT)
def max_unpool(o: Operation) -> Node:
    """Gather instead of scatter: of the windows that cover an output, the last one that points at it wins."""
    q.require_float(o.tensor(0))
    values, indices = o.input(0), o.input(1)
    _, height, width, _ = values.shape
    window = o.options["filter_height"], o.options["filter_width"]
    rise, run = o.options["stride_h"], o.options["stride_w"]
    top, left = max((height - 1) * (rise - window[0]), 0) // 2, max((width - 1) * (run - window[1]), 0) // 2
    shape = o.output.shape
    rows = apply(f"({{0}} + {top}) % {rise}", reshape(positions(shape[1]), (-1, 1, 1)))
    columns = apply(f"({{0}} + {left}) % {run}", reshape(positions(shape[2]), (-1, 1)))
    result: Node | float = 0.0
    for up in reversed(range(-(-window[0] // rise))):
        for back in reversed(range(-(-window[1] // run))):

            def covering(node: Node, up: int = up, back: int = back) -> Node:
                return view(
                    node,
                    shape,
                    lambda n, y, x, c: (n, (y + top) // rise - up, (x + left) // run - back, c),
                    -1,
                )

            row, column = f"({{2}} + {up * rise})", f"({{3}} + {back * run})"
            covers = f"{row} < {window[0]} && {column} < {window[1]}"
            hit = f"{covers} && (int){{1}} == {row} * {window[1]} + {column}"
            result = apply(hit + " ? {0} : {4}", covering(values), covering(indices), rows, columns, result)
    assert isinstance(result, Node)
    return result


def _sweeps(o: Operation) -> list[Sweep]:
    return sweeps(o, (o.options["filter_height"], o.options["filter_width"]))


def _lowest(o: Operation) -> float:
    return extreme(o.output.dtype, highest=False)


def _average(o: Operation, image: Node) -> Node:
    down, across = _sweeps(o)
    is_float = image.dtype == FLOAT32
    sums = _pool(o, image if is_float else q.centred(image, 0), "sum", 0)
    counts = np.outer(down.taps_inside(image.shape[1]), across.taps_inside(image.shape[2]))
    snippet = "{0} / {1}" if is_float else "divide_rounding({0}, {1})"
    return apply(snippet, sums, counts[..., None].astype(sums.dtype))


def _pool(o: Operation, image: Node, how: str, fill: float) -> Node:
    def fold(node: Node, down: Sweep, across: Sweep) -> Node:
        folded = reduce(windows(node, (down, across), fill), [3, 4], how)
        return reshape(folded, (node.shape[0], down.outputs, across.outputs, -1))

    down, across = _sweeps(o)
    if (down.taps, across.taps, down.outputs, across.outputs) == (*image.shape[1:3], 1, 1):
        return reduce(image, [1, 2], how)
    if down.taps * across.taps <= LARGEST_SQUARE:
        return fold(image, down, across)
    return fold(fold(image, Sweep(image.shape[1], 1), across), down, Sweep(across.outputs, 1))
