"""Rules for the places where a network joins a coarse level to a fine one."""

from dataclasses import replace

import numpy as np

from litemux.graph.ir import Op, Tensor, constant, reshape
from litemux.graph.rewrites.engine import ACTIVATION, Upstream, merged_sources
from litemux.graph.rewrites.transposes import transpose

MEDIAPIPE_TRANSPOSED = "Convolution2DTransposeBias"
_RESIZES = ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
_LEAST_GROWTH, _FEWEST_CHANNELS = 4, 16  # below which the extra sum costs more than is saved
_CHANNELS_OF_A_TILE = 16  # XNNPACK takes as long for fewer
_POINTWISE = {
    "padding": "VALID",
    "stride_h": 1,
    "stride_w": 1,
    "dilation_h_factor": 1,
    "dilation_w_factor": 1,
}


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


def mix_then_interleave(op: Op, upstream: Upstream) -> list[Op] | None:
    """A transposed convolution whose windows do not overlap is a pointwise one with more channels."""
    if op.type not in ("TRANSPOSE_CONV", MEDIAPIPE_TRANSPOSED):
        return None
    source, weights, *bias = (
        op.operands if op.is_custom else [op.operands[2], op.operands[1], *op.operands[3:]]
    )
    result = op.outputs[0]
    if any(t.dtype != np.float32 for t in (source, result, weights, *bias)) or len(source.shape) != 4:
        return None
    if weights.data is None or weights.sparse or any(t.data is None for t in bias):
        return None
    (batch, height, width, depth), channels = source.shape, result.shape[3]
    down, across = op.options["stride_h"], op.options["stride_w"]
    fits = (channels, down, across, depth), (batch, height * down, width * across, channels)
    if (weights.shape, result.shape) != fits or channels >= _CHANNELS_OF_A_TILE:
        return None
    kernels = constant(weights.name, np.moveaxis(weights.data, 0, 2).reshape(-1, 1, 1, depth).copy())
    offsets = np.tile(np.ravel(bias[0].data if bias else np.zeros(channels, np.float32)), down * across)  # type: ignore[arg-type]
    lines, run = batch * height, across * channels
    shapes = (batch, height, width, down * run), (lines, width, down, run), (lines, down, width, run)
    mixed, cut, moved = (replace(result, shape=shape, index=-1) for shape in shapes)
    options = _POINTWISE | {ACTIVATION: op.options.get(ACTIVATION, "NONE")}
    return [
        Op("CONV_2D", [source, kernels, constant("bias", offsets)], [mixed], options, sources=op.sources),
        reshape(mixed, cut, op.sources),
        transpose(cut, [0, 2, 1, 3], moved, op.sources),
        reshape(moved, result, op.sources),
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
