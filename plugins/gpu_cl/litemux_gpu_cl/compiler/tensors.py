"""Numpy-like functions on nodes: the vocabulary in which ops are lowered."""

import math
from collections.abc import Callable, Sequence
from functools import reduce as fold

import numpy as np

from litemux.plugin import Array, Shape
from litemux_gpu_cl.compiler.emitter import Cursor
from litemux_gpu_cl.compiler.index import ZERO, Coordinates, Index, flatten, outside_checks, unflatten
from litemux_gpu_cl.compiler.nodes import INT32, Constant, DType, Map, Matmul, Node, Reduce, View

Operand = Node | Array | np.float32 | float

UNROLLED_TAPS = 49
# One work-group is slow on a long reduction, so one with few results is done in two steps.
LONG_REDUCTION, FEW_RESULTS, PART_LENGTH = 2048, 4096, 256
CALL_WEIGHT = 4
# Every element of a concatenation looks at all its parts.
MOST_PARTS = 32


def as_node(operand: Operand) -> Node:
    if isinstance(operand, Node):
        return operand
    data = np.asarray(operand)
    if data.dtype.kind == "f":
        return Constant(data.astype(np.float32, copy=False))
    return Constant(data.astype(np.int32) if isinstance(operand, int) else data)


def view(node: Node, shape: Shape, locate: Callable[..., Sequence[Index]], fill: float | None = None) -> Node:
    """Pick elements with a function from the new coordinates, as arguments, to the old."""
    return View(shape, node.dtype, [node], locate=lambda _, at: tuple(locate(*at)), fill=fill)


def copy(node: Node) -> Node:
    """The same elements in a node of their own, which no anchor takes into its epilogue."""
    return view(node, node.shape, lambda *at: at)


def reshape(node: Node, shape: Shape) -> Node:
    if -1 in shape:
        shape = tuple(node.size // -math.prod(shape) if size == -1 else size for size in shape)
    if math.prod(shape) != node.size:
        raise ValueError(f"cannot reshape {node.shape} to {shape}")
    if isinstance(node, View) and node.keeps_order:
        node = node.inputs[0]
    if shape == node.shape:
        return node
    if isinstance(node, Constant):
        return Constant(node.data.reshape(shape))

    def locate(_: Cursor, at: Coordinates) -> Coordinates:
        return unflatten(flatten(at, shape), node.shape)

    return View(shape, node.dtype, [node], locate=locate, keeps_order=True)


def transpose(node: Node, axes: Sequence[int]) -> Node:
    shape = tuple(node.shape[axis] for axis in axes)
    if isinstance(node, Constant):
        return Constant(node.data.transpose(axes))
    moved = [axis for axis in axes if node.shape[axis] > 1]
    if moved == sorted(moved):
        return reshape(node, shape)
    inverse = np.argsort(axes).tolist()

    def locate(_: Cursor, at: Coordinates) -> Coordinates:
        return tuple(at[position] for position in inverse)

    return View(shape, node.dtype, [node], locate=locate, scatters=moved[-1] != max(moved))


def pad(node: Node, widths: Sequence[Sequence[int]], fill: float = 0) -> Node:
    shape = tuple(size + sum(width) for size, width in zip(node.shape, widths, strict=True))
    if shape == node.shape:
        return node
    if isinstance(node, Constant):
        return Constant(np.pad(node.data, np.array(widths), constant_values=fill))
    return view(node, shape, lambda *at: [i - w[0] for i, w in zip(at, widths, strict=True)], fill)


def pad_axis(node: Node, axis: int, multiple: int, fill: float = 0) -> Node:
    """Lengthen one axis to a multiple."""
    widths = [(0, 0)] * len(node.shape)
    widths[axis] = (0, -node.shape[axis] % multiple)
    return pad(node, widths, fill)


def strided(node: Node, ranges: Sequence[range]) -> Node:
    if all(chosen == range(size) for chosen, size in zip(ranges, node.shape, strict=True)):
        return node
    shape = tuple(map(len, ranges))
    return view(node, shape, lambda *at: [i * r.step + r.start for i, r in zip(at, ranges, strict=True)])


def take(node: Node, axis: int, start: int, stop: int) -> Node:
    ranges = [range(size) for size in node.shape]
    ranges[axis] = range(start, stop)
    return strided(node, ranges)


def broadcast(node: Node, shape: Shape) -> Node:
    if node.size == math.prod(shape):
        return reshape(node, shape)
    return view(node, shape, lambda *at: _broadcast(at, node.shape))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    while len(parts) > MOST_PARTS:
        parts = [concatenate(parts[at : at + MOST_PARTS], axis) for at in range(0, len(parts), MOST_PARTS)]
    first = parts[0]
    axis %= len(first.shape)
    starts = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()

    def compute(cursor: Cursor, at: Coordinates) -> str:
        value = ""
        for part, start in zip(parts, starts, strict=False):
            inner = (*at[:axis], at[axis] - start, *at[axis + 1 :])
            checks = outside_checks(inner[axis : axis + 1], part.shape[axis : axis + 1])
            piece = cursor.read(part, inner)
            value = cursor.select(checks, first.dtype, piece, value) if value else piece
        return value

    shape = (*first.shape[:axis], starts[-1], *first.shape[axis + 1 :])
    return Map(shape, first.dtype, parts, compute=compute, weight=len(parts)) if parts[1:] else first


def positions(length: int) -> Node:
    """The numbers 0 to `length - 1`."""
    return Map((length,), INT32, compute=lambda cursor, at: cursor.value(at[0]))


def apply(snippet: str, *operands: Operand, dtype: DType | None = None) -> Node:
    """Evaluate a C expression of {0}, {1}... on broadcast operands. The type is the first's by default."""
    nodes = [as_node(operand) for operand in operands]
    result = dtype or nodes[0].dtype

    def compute(cursor: Cursor, at: Coordinates) -> str:
        values = [cursor.read(node, _broadcast(at, node.shape)) for node in nodes]
        return cursor.let(result, snippet.format(*values))

    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    weight = 1 + CALL_WEIGHT * snippet.count("(")
    return Map(shape, result, nodes, compute=compute, weight=weight, is_elementwise=True)


def reduce(node: Node, axes: Sequence[int], how: str) -> Node:
    """Fold `axes` by "sum", "product", "max" or "min". They stay, with a size of 1."""
    rank = len(node.shape)
    axes = sorted({axis % rank for axis in axes if node.shape[axis] > 1})
    if not axes:
        return node
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(node.shape))
    outer = [axis for axis in range(axes[-1]) if axis not in axes]
    node = transpose(node, [*outer, *axes, *range(axes[-1] + 1, rank)])
    inner = math.prod(shape[axes[-1] :])
    return reshape(_reduce_middle(reshape(node, (math.prod(shape) // inner, -1, inner)), how), shape)


def matmul(left: Node, right: Node, right_zero: int = 0) -> Node:
    """Multiply (groups, rows, depth) by (groups, columns, depth). Integers are summed in 32 bits."""
    if left.shape[::2] != right.shape[::2]:
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    dtype = left.dtype if left.dtype.kind == "f" else INT32
    return Matmul((*left.shape[:2], right.shape[1]), dtype, [left, right], right_zero=right_zero)


def extreme(dtype: DType, highest: bool) -> float:
    if dtype.kind == "f":
        return math.inf if highest else -math.inf
    if dtype.kind == "b":
        return int(highest)
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def _broadcast(at: Coordinates, shape: Shape) -> Coordinates:
    trailing = at[len(at) - len(shape) :]
    return tuple(index if size > 1 else ZERO for index, size in zip(trailing, shape, strict=True))


def _reduce_middle(node: Node, how: str) -> Node:
    outer, length, inner = node.shape
    prefix = "f" if node.dtype.kind == "f" else ""
    combine, identity = {
        "sum": ("{0} + {1}", 0),
        "product": ("{0} * {1}", 1),
        "max": (prefix + "max({0}, {1})", extreme(node.dtype, highest=False)),
        "min": (prefix + "min({0}, {1})", extreme(node.dtype, highest=True)),
    }[how]
    if length <= UNROLLED_TAPS and (length <= 9 or outer > 1):

        def compute(cursor: Cursor, at: Coordinates) -> str:
            values = [cursor.read(node, (at[0], ZERO + tap, at[1])) for tap in range(length)]
            return fold(lambda a, b: cursor.let(node.dtype, combine.format(a, b)), values)

        return Map((outer, inner), node.dtype, [node], compute=compute, taps=length, weight=length)
    if length > LONG_REDUCTION and outer * inner < FEW_RESULTS:
        parts = reshape(pad_axis(node, 1, PART_LENGTH, identity), (-1, PART_LENGTH, inner))
        return _reduce_middle(reshape(_reduce_middle(parts, how), (outer, -1, inner)), how)
    return Reduce((outer, inner), node.dtype, [node], combine=combine, identity=identity)
