"""Rules that move transposes downstream, until they meet their inverse.

Converters from channels-first frameworks wrap each convolution in a pair of them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litemux.graph.ir import ELEMENTWISE_OPS, Op, Tensor, constant, reshape
from litemux.graph.rewrites.engine import Upstream, keeps_encoding, merged_sources

Order = list[int]  # axis i of a transpose's output is axis order[i] of its input

_REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"}
# Inputs, by position, that have one entry for each axis, and those that name axes.
_PER_AXIS = {
    "PAD": [1],
    "PADV2": [1],
    "MIRROR_PAD": [1],
    "TILE": [1],
    "SLICE": [1, 2],
    "STRIDED_SLICE": [1, 2, 3],
}
_NAMES_AXES = {"SPLIT": [0], "SPLIT_V": [2]} | {name: [1] for name in (*_REDUCTIONS, "CUMSUM")}


def _order(op: Op | None) -> Order | None:
    if op and (order := op.value(1)) is not None and keeps_encoding(op):
        return [axis % order.size for axis in order.tolist()]
    return None


def transpose(source: Tensor, order: Sequence[int], result: Tensor, sources: tuple[int, ...]) -> Op:
    return Op("TRANSPOSE", [source, constant("order", np.array(order, np.int32))], [result], sources=sources)


def _inverse(order: Sequence[int]) -> Order:
    return sorted(range(len(order)), key=order.__getitem__)


def merge_transposes(op: Op, upstream: Upstream) -> list[Op] | None:
    first = upstream.producer(op.inputs[0], "TRANSPOSE") if op.type == "TRANSPOSE" else None
    if first and (inner := _order(first)) and (outer := _order(op)):
        order = [inner[axis] for axis in outer]
        return [transpose(first.operands[0], order, op.outputs[0], merged_sources(first, op))]
    return None


def sink_transpose(op: Op, upstream: Upstream) -> list[Op] | None:
    """op(transpose(x)) becomes transpose(op(x))."""
    if op.type in ELEMENTWISE_OPS or op.type == "CONCATENATION":
        positions = list(range(len(op.inputs)))
    elif op.type in _PER_AXIS or op.type in _NAMES_AXES:
        positions = [int(op.type == "SPLIT")]
    else:
        return None
    if any(t.quantization and t.quantization.scale.size > 1 for t in (*op.operands, *op.outputs)):
        return None
    feeders = [found for i in positions if (found := upstream.producer(op.inputs[i], "TRANSPOSE"))]
    leader = max(feeders, key=lambda feeder: feeder.outputs[0].size, default=None)
    if not (order := _order(leader)) or not (moved := _with_axes_moved(op, order)):
        return None
    before: list[Op] = []
    for position in positions:
        moved.inputs[position] = _untransposed(op.operands[position], order, upstream, before)
        if moved.inputs[position] is None:
            return None
    if op.type in _REDUCTIONS and not op.options["keep_dims"]:
        axes = moved.value(1)
        kept = [axis for axis in order if axes is not None and axis not in axes]
        order = [sorted(kept).index(axis) for axis in kept]
    if any(len(tensor.shape) != len(order) for tensor in op.outputs):
        return None
    moved.outputs = [
        replace(t, shape=tuple(t.shape[i] for i in _inverse(order)), index=-1) for t in op.outputs
    ]
    if not order:  # all axes were reduced
        return [replace(moved, outputs=op.outputs)]
    sources = merged_sources(*feeders)[:1]
    after = [transpose(new, order, old, sources) for new, old in zip(moved.outputs, op.outputs, strict=True)]
    return [*before, moved, *after]


def sink_past_merge(op: Op, upstream: Upstream) -> list[Op] | None:
    """Likewise for a reshape that joins the two last axes, if they were neighbours before the transpose."""
    feeder = upstream.producer(op.inputs[0], "TRANSPOSE") if op.type == "RESHAPE" else None
    if not feeder or not (order := _order(feeder)) or order[-2:] != [order[-1] - 1, order[-1]]:
        return None
    result, (*kept, rows, columns) = op.outputs[0], op.operands[0].shape
    if result.shape != (*kept, rows * columns) or not keeps_encoding(op):
        return None
    order = [axis - (axis > order[-1]) for axis in order[:-1]]
    merged = replace(result, shape=tuple(result.shape[i] for i in _inverse(order)), index=-1)
    return [reshape(feeder.operands[0], merged, op.sources), transpose(merged, order, result, feeder.sources)]


def _untransposed(tensor: Tensor, order: Order, upstream: Upstream, before: list[Op]) -> Tensor | None:
    """The tensor as it would be before the transpose, if that comes at no cost."""
    feeder = upstream.producer(tensor, "TRANSPOSE")
    if feeder and _order(feeder) == order:
        return feeder.operands[0]
    if not tensor.shape:
        return tensor
    if len(tensor.shape) > len(order):
        return None
    shape, inverse = (1,) * (len(order) - len(tensor.shape)) + tensor.shape, _inverse(order)
    moved = replace(tensor, shape=tuple(shape[axis] for axis in inverse), index=-1, sparse=None)
    if tensor.data is not None:
        return replace(moved, data=np.ascontiguousarray(tensor.data.reshape(shape).transpose(inverse)))
    long_axes = [axis for axis in inverse if shape[axis] > 1]
    if long_axes != sorted(long_axes):
        return None
    before.append(reshape(tensor, moved))  # no element moves, as with a gate for each channel
    return moved


def _with_axes_moved(op: Op, order: Order) -> Op | None:
    """A copy of `op` whose parameters speak of the axes before the transpose."""
    moved = replace(op, inputs=list(op.inputs), options=dict(op.options))
    if op.type in _REDUCTIONS and op.outputs[0].quantization:
        return None  # LiteRT's rounding depends on which axes are reduced
    if op.type == "CONCATENATION":
        moved.options["axis"] = order[op.options["axis"]]
    if op.type == "STRIDED_SLICE":
        if any(op.options[f"{mask}_mask"] for mask in ("ellipsis", "new_axis", "shrink_axis")):
            return None
        for mask in ("begin_mask", "end_mask"):
            moved.options[mask] = sum((op.options[mask] >> i & 1) << axis for i, axis in enumerate(order))
    for position in _PER_AXIS.get(op.type, ()):
        if (entries := op.value(position)) is None or len(entries) != len(order):
            return None
        moved.inputs[position] = constant(op.operands[position].name, entries[_inverse(order)])
    for position in _NAMES_AXES.get(op.type, ()):
        if (axes := op.value(position)) is None:
            return None
        moved.inputs[position] = constant(
            op.operands[position].name, np.asarray(np.take(order, axes), axes.dtype)
        )
    return moved
