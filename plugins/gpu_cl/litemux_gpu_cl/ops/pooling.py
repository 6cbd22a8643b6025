"""Pools, and MediaPipe's pair that remembers where each maximum was."""

import numpy as np

from litemux_gpu_cl.compiler.lowering import Operation, lowers
from litemux_gpu_cl.compiler.nodes import FLOAT32, Node
from litemux_gpu_cl.compiler.tensors import apply, extreme, positions, reduce, reshape, view
from litemux_gpu_cl.ops import quantization as q
from litemux_gpu_cl.ops.reduction import position_of_maximum
from litemux_gpu_cl.ops.window import Sweep, sweeps, windows


@lowers("MAX_POOL_2D", types="float32, int8, uint8, int16")
def max_pool(o: Operation) -> Node:
    return q.activate(reduce(_taps(o), [1], "max"), o.output, q.fused_activation(o))


@lowers("AVERAGE_POOL_2D", types="float32, int8, uint8, int16")
def average_pool(o: Operation) -> Node:
    image, (down, across) = o.input(0), _sweeps(o)
    batch, height, width, channels = image.shape
    is_whole = (down.taps, across.taps, down.outputs, across.outputs) == (height, width, 1, 1)
    taps = reshape(
        image if is_whole else windows(image, down, across, 0), (-1, down.taps * across.taps, channels)
    )
    is_float = image.dtype == FLOAT32
    sums = reduce(taps if is_float else q.centred(taps, 0), [1], "sum")
    counts = np.outer(down.taps_inside(height), across.taps_inside(width))[..., None].astype(sums.dtype)
    snippet = "{0} / {1}" if is_float else "divide_rounding({0}, {1})"
    means = apply(snippet, reshape(sums, (batch, down.outputs, across.outputs, channels)), counts)
    return q.activate(means, o.output, q.fused_activation(o))


@lowers("MaxPoolingWithArgmax2D", types=q.FLOAT)
def max_pool_with_argmax(o: Operation) -> list[Node]:
    q.require_float(o.tensor(0))
    return [max_pool(o), apply("{0} + 0.1f", position_of_maximum(_taps(o), 1), dtype=FLOAT32)]  # type: ignore[list-item]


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
            hit = f"{row} < {window[0]} && {column} < {window[1]} && (int){{1}} == {row} * {window[1]} + {column}"
            result = apply(hit + " ? {0} : {4}", covering(values), covering(indices), rows, columns, result)
    assert isinstance(result, Node)
    return result


def _sweeps(o: Operation) -> tuple[Sweep, Sweep]:
    return sweeps(o, (o.options["filter_height"], o.options["filter_width"]))


def _taps(o: Operation) -> Node:
    """Each output's window as (pixels, taps, channels), padded with a value that never wins."""
    image, (down, across) = o.input(0), _sweeps(o)
    taps = windows(image, down, across, extreme(image.dtype, highest=False))
    return reshape(taps, (-1, down.taps * across.taps, image.shape[3]))
