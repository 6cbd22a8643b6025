"""The four kinds of tensor that every op is lowered to, besides inputs.

`View` and `Map` say how to get one element from elements of their inputs, so fusing them is inlining.
`Reduce` and `Matmul` need a whole work-group, so a kernel has at most one: its anchor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from litemux.plugin import Array, Shape
from litemux_gpu_cl.compiler.index import Coordinates

if TYPE_CHECKING:
    from litemux_gpu_cl.compiler.emitter import Cursor

DType = np.dtype[Any]
BOOL, INT32, INT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


@dataclass(eq=False, repr=False)
class Node:
    shape: Shape
    dtype: DType
    inputs: Sequence[Node] = ()
    sources: tuple[int, ...] = field(default=(), kw_only=True)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_aligned(self, operand: Node) -> bool:
        """Whether element i of this node needs only element i of `operand`."""
        return False


class Input(Node):
    pass


class Constant(Node):
    def __init__(self, data: Array) -> None:
        super().__init__(data.shape, data.dtype)
        self.data = data
        bits = data.view(f"u{data.itemsize}")  # as 0.0 equals -0.0
        has_literal = data.dtype.kind != "c"
        self.is_uniform = has_literal and bool(bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all())


@dataclass(eq=False, repr=False, kw_only=True)
class View(Node):
    """The element of the first input that `locate` names, or `fill` where that lies outside it."""

    locate: Callable[[Cursor, Coordinates], Coordinates]
    fill: float | None = None
    keeps_order: bool = False
    scatters: bool = False  # neighbours here are far apart in the input

    def is_aligned(self, operand: Node) -> bool:
        return self.keeps_order


@dataclass(eq=False, repr=False, kw_only=True)
class Map(Node):
    """A value computed from `taps` elements of each input, in about `weight` instructions."""

    compute: Callable[[Cursor, Coordinates], str]
    taps: int = 1
    weight: int = 1
    tap_operations: int = 1  # that a profile counts for each tap
    is_elementwise: bool = False

    def is_aligned(self, operand: Node) -> bool:
        return self.is_elementwise and operand.size == self.size


@dataclass(eq=False, repr=False, kw_only=True)
class Reduce(Node):
    """Folds the middle axis of an input of shape (outer, length, inner) with the snippet `combine`."""

    combine: str
    identity: float


@dataclass(eq=False, repr=False, kw_only=True)
class Matmul(Node):
    """Multiplies (groups, rows, depth) by (groups, columns, depth) into (groups, rows, columns).

    With 8-bit inputs it is the sum of `left * (right - right_zero)`, and `right` is constant.
    """

    right_zero: int = 0


def operations(node: Node) -> int:
    """The least arithmetic that a node takes."""
    if isinstance(node, Matmul):
        return 2 * node.size * node.inputs[0].shape[2]
    if isinstance(node, Reduce):
        return node.inputs[0].size
    return node.size * node.taps * node.tap_operations if isinstance(node, Map) else 0


def walk(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """List what `roots` are made from, each node after its inputs, without those in or behind `stop`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            order.append(node)
        elif node not in seen and node not in stop:
            seen.add(node)
            stack += [(node, True), *((operand, False) for operand in reversed(node.inputs))]
    return order
