"""Rules for the places where a network joins a coarse level to a fine one."""

from dataclasses import replace

import numpy as np

from litemux.graph.ir import Op, Tensor, constant, reshape
from litemux.graph.rewrites.engine import ACTIVATION, Upstream, merged_sources

_RESIZES = ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
_LEAST_GROWTH, _FEWEST_CHANNELS = 4, 16  # below which the extra sum costs more than is saved


def mix_before_upsampling(op: Op, upstream: Upstream) -> list[Op] | None:
    """pointwise(concat(resize(a), b)) becomes resize(pointwise(a)) + pointwise(b)."""
    join = upstream.producer(op.inputs[0], "CONCATENATION") if _is_float_pointwise(op) else None
    if not join or len(join.operands) != 2 or join.options["axis"] % 4 != 3:
        return None
    feeders = [upstream.producer(part, *_RESIZES) for part in join.operands]
    side = int(not _enlarges(feeders[0]))
    weights, resize = op.value(1), feeders[side]
    if weights is None or resize is None or not _enlarges(resize) or join.options[ACTIVATION] != "NONE":
        return None
    result, coarse, sources = op.outputs[0], resize.operands[0], merged_sources(resize, join, op)
    shares = np.split(weights, [join.operands[0].shape[3]], axis=3)
    no_bias = constant("bias", np.zeros(result.shape[3], np.float32))

    def pointwise(source: Tensor, share: int, *bias: Tensor) -> Op:
        mixed = replace(result, shape=(*source.shape[:3], result.shape[3]), index=-1)
        inputs = [source, constant(op.operands[1].name, np.ascontiguousarray(shares[share])), *bias]
        return Op(op.type, [*inputs], [mixed], op.options | {ACTIVATION: "NONE"}, sources=sources)

    small, fine = (
        pointwise(coarse, side, no_bias),
        pointwise(join.operands[1 - side], 1 - side, *op.operands[2:]),
    )
    enlarged = replace(result, index=-1)
    return [
        small,
        replace(resize, inputs=[small.outputs[0], *resize.inputs[1:]], outputs=[enlarged], sources=sources),
        fine,
        Op(
            "ADD",
            [fine.outputs[0], enlarged],
            [result],
            {ACTIVATION: op.options[ACTIVATION]},
            sources=sources,
        ),
    ]


def double_by_joining(op: Op, upstream: Upstream) -> list[Op] | None:
    """XNNPACK lacks nearest-neighbour resizing, so each would cut its graph in two."""
    if op.type != "RESIZE_NEAREST_NEIGHBOR" or op.options["align_corners"]:
        return None
    source, result = op.operands[0], op.outputs[0]
    batch, height, width, channels = source.shape
    if result.shape != (batch, 2 * height, 2 * width, channels) or result.dtype != np.float32:
        return None
    shapes = (width, 2 * channels), (1, 2 * width * channels), (2, 2 * width * channels)
    wide, line, lines = (replace(result, shape=(batch, height, *shape), index=-1) for shape in shapes)

    def twice(tensor: Tensor, axis: int, doubled: Tensor) -> Op:
        options = {"axis": axis, ACTIVATION: "NONE"}
        return Op("CONCATENATION", [tensor, tensor], [doubled], options, sources=op.sources)

    return [
        twice(source, 3, wide),
        reshape(wide, line, op.sources),
        twice(line, 2, lines),
        reshape(lines, result, op.sources),
    ]


def _is_float_pointwise(op: Op) -> bool:
    return (
        op.type == "CONV_2D"
        and all(tensor.dtype == np.float32 and not tensor.sparse for tensor in (*op.operands, *op.outputs))
        and op.operands[1].shape[1:] == (1, 1, op.operands[0].shape[3])
        and op.options["stride_h"] == op.options["stride_w"] == 1
    )


def _enlarges(resize: Op | None) -> bool:
    return (
        resize is not None
        and resize.outputs[0].size >= _LEAST_GROWTH * resize.operands[0].size
        and resize.outputs[0].shape[3] >= _FEWEST_CHANNELS
    )
