"""Ops that read at computed positions. A position is clamped for the read, and reported if it was outside."""

import math
import operator

import numpy as np

from litemux.plugin import Array
from litemux_gpu_cl.compiler.emitter import Cursor
from litemux_gpu_cl.compiler.index import ZERO, Coordinates, outside_checks
from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import BOOL, Constant, Map, Node
from litemux_gpu_cl.compiler.tensors import apply, reshape
from litemux_gpu_cl.ops import quantization as q

GATHER_WEIGHT = 4


@lowers("GATHER", types=q.ANY)
def gather(o: Operation) -> Node:
    data, indices = o.input(0), o.input(1)
    axis = range(len(data.shape))[o.options["axis"]]
    shared = o.options.get("batch_dims", 0)
    batch = math.prod(indices.shape[:shared])
    table = reshape(data, (batch, math.prod(data.shape[:axis]) // batch, data.shape[axis], -1))
    return _pick(o, table, reshape(indices, (batch, -1, 1)))


@lowers("GATHER_ND", types=q.ANY)
def gather_nd(o: Operation) -> Node:
    data, indices = o.input(0), o.input(1)
    axes = indices.shape[-1]
    return _pick(o, reshape(data, (1, 1, *data.shape[:axes], -1)), reshape(indices, (1, -1, axes)))


@lowers("EMBEDDING_LOOKUP", types="any; dynamic-range weights")
def embedding_lookup(o: Operation) -> Node:
    table = q.dequantize(o.input(1), o.tensor(1)) if o.output.dtype != o.tensor(1).dtype else o.input(1)
    return _pick(o, reshape(table, (1, 1, table.shape[0], -1)), reshape(o.input(0), (1, -1, 1)))


@lowers("DYNAMIC_UPDATE_SLICE", types=q.ANY)
def update_slice(o: Operation) -> Node:
    """A start that would put the update outside the data is moved inside, as on the CPU."""
    data, update, starts = o.input(0), o.input(1), reshape(o.input(2), (-1,))

    def compute(cursor: Cursor, at: Coordinates) -> str:
        inner = list(at)
        for axis, (whole, part) in enumerate(zip(data.shape, update.shape, strict=True)):
            start = f"clamp((long){cursor.read(starts, (ZERO + axis,))}, 0L, {whole - part}L)"
            inner[axis] -= cursor.index(start, 0, whole - part + 1)
        inside = outside_checks(inner, update.shape)
        return cursor.select(inside, data.dtype, cursor.read(update, tuple(inner)), cursor.read(data, at))

    if len(update.shape) != len(data.shape) or any(map(operator.gt, update.shape, data.shape)):
        raise Refusal("the update does not fit into the data")
    return Map(data.shape, data.dtype, [data, update, starts], compute=compute, weight=GATHER_WEIGHT)


def look_up(table: Array, keys: Node, first_key: int) -> Node:
    entries = Constant(table)

    def compute(cursor: Cursor, at: Coordinates) -> str:
        return cursor.read(
            entries, (cursor.index(cursor.read(keys, at), first_key, first_key + len(table)) - first_key,)
        )

    return Map(keys.shape, table.dtype, [keys], compute=compute, weight=GATHER_WEIGHT, is_elementwise=True)


def _pick(o: Operation, table: Node, indices: Node) -> Node:
    """Index the middle axes of (batch, outer, ..., inner) by (batch, count, axes)."""
    batch, outer, *sizes, inner = table.shape
    limits = np.array(sizes, np.int32)
    if not isinstance(indices, Constant):
        o.fail_where(apply("{0} < 0 || {0} >= {1}", indices, limits, dtype=BOOL), "an index is out of range")
    elif (indices.data < 0).any() or (indices.data >= limits).any():
        raise Refusal("a constant index is out of range")

    def compute(cursor: Cursor, at: Coordinates) -> str:
        b, o, n, i = at
        picked = [
            cursor.index(cursor.read(indices, (b, n, ZERO + axis)), 0, size)
            for axis, size in enumerate(sizes)
        ]
        return cursor.read(table, (b, o, *picked, i))

    shape = (batch, outer, indices.shape[1], inner)
    return Map(shape, table.dtype, [table, indices], compute=compute, weight=GATHER_WEIGHT * len(sizes))
