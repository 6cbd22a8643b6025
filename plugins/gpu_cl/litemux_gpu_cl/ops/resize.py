"""Resizing, and bilinear sampling at computed positions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from litemux_gpu_cl.compiler.c_types import literal
from litemux_gpu_cl.compiler.emitter import Cursor
from litemux_gpu_cl.compiler.index import Coordinates, Index
from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import FLOAT32, INT32, DType, Map, Node, View
from litemux_gpu_cl.compiler.tensors import apply, broadcast
from litemux_gpu_cl.ops import quantization as q

BILINEAR_WEIGHT = 12
# The reference resizes int8 in fixed point with this unit.
ONE = 1 << 10


class Between(NamedTuple):
    """Two neighbours along one axis, and their weights."""

    low: Index
    high: Index
    low_weight: str
    high_weight: str


@lowers("RESIZE_NEAREST_NEIGHBOR", types=q.ANY)
def resize_nearest(o: Operation) -> Node:
    image, shape = o.input(0), o.output.shape
    offset = 0.5 * o.options["half_pixel_centers"]
    rounding = "round" if o.options["align_corners"] else "floor"

    def source(cursor: Cursor, at: Index, axis: int) -> Index:
        length, scale = image.shape[axis], _scale(o, axis)
        factor, rest = divmod(shape[axis], length)
        exact = np.floor((np.arange(shape[axis], dtype=np.float32) + offset) * scale)
        if not rest and rounding == "floor" and (exact == np.arange(shape[axis]) // factor).all():
            return at // factor
        position = f"({cursor.value(at)} + {literal(offset, FLOAT32)}) * {literal(scale, FLOAT32)}"
        return cursor.index(f"{rounding}({position})", 0, length)

    def locate(cursor: Cursor, at: Coordinates) -> Coordinates:
        return at[0], source(cursor, at[1], 1), source(cursor, at[2], 2), at[3]

    return View(shape, image.dtype, [image], locate=locate)


@lowers("RESIZE_BILINEAR", types=q.FLOAT_OR_QUANTIZED)
def resize_bilinear(o: Operation) -> Node:
    image, shape = o.input(0), o.output.shape
    if image.dtype.name not in ("float32", "int8", "uint8"):
        raise Refusal(f"{image.dtype} is not supported here")
    if image.shape == shape or image.shape[1:3] == (1, 1):
        return broadcast(image, shape)
    centred = o.options["half_pixel_centers"]

    def in_float(cursor: Cursor, at: Index, axis: int) -> Between:
        product = (
            f"rounded_product({cursor.value(at)} + {0.5 * centred}f, {literal(_scale(o, axis), FLOAT32)})"
        )
        position = cursor.let(FLOAT32, f"{product} - {0.5 * centred}f")
        low, high = (cursor.index(f"{side}({position})", 0, image.shape[axis]) for side in ("floor", "ceil"))
        weight = cursor.let(FLOAT32, f"{position} - {cursor.value(low)}")
        return Between(low, high, cursor.let(FLOAT32, f"1.0f - {weight}"), weight)

    def in_fixed_point(cursor: Cursor, at: Index, axis: int) -> Between:
        old, new = _spans(o, axis)
        scale = (ONE * old + new // 2) // new
        position = cursor.value(at * scale + centred * (scale // 2 - ONE // 2))
        low, high = (
            cursor.index(f"({position} + {up}) / {ONE}", 0, image.shape[axis]) for up in (0, ONE - 1)
        )
        weight = cursor.let(INT32, f"{position} - {ONE} * {cursor.value(low)}")
        return Between(low, high, cursor.let(INT32, f"{ONE} - {weight}"), weight)

    is_fixed = image.dtype.name == "int8"
    between = in_fixed_point if is_fixed else in_float
    blended = blend(
        image,
        [],
        shape,
        INT32 if is_fixed else FLOAT32,
        lambda cursor, at: (between(cursor, at[1], 1), between(cursor, at[2], 2)),
    )
    if image.dtype == FLOAT32:
        return blended
    return apply(
        f"divide_rounding({{0}}, {ONE * ONE})" if is_fixed else "(int)({0} + 0.5f)",
        blended,
        dtype=image.dtype,
    )


def blend(
    image: Node,
    others: list[Node],
    shape: tuple[int, ...],
    dtype: DType,
    neighbours: Callable[[Cursor, Coordinates], tuple[Between, Between]],
) -> Node:
    """Weigh four pixels of `image`, counting those outside it as 0. `neighbours` may read `others`."""

    def compute(cursor: Cursor, at: Coordinates) -> str:
        down, across = neighbours(cursor, at)
        terms = [
            f"{cursor.read(image, (at[0], y, x, at[3]), 0)} * {cursor.let(dtype, f'{y_weight} * {x_weight}')}"
            for y, y_weight in ((down.low, down.low_weight), (down.high, down.high_weight))
            for x, x_weight in ((across.low, across.low_weight), (across.high, across.high_weight))
        ]
        return cursor.let(dtype, " + ".join(terms))

    return Map(shape, dtype, [image, *others], compute=compute, taps=4, weight=BILINEAR_WEIGHT)


def _spans(o: Operation, axis: int) -> tuple[int, int]:
    old, new = o.tensor(0).shape[axis], o.output.shape[axis]
    return (old - 1, new - 1) if o.options["align_corners"] and new > 1 else (old, new)


def _scale(o: Operation, axis: int) -> float:
    old, new = _spans(o, axis)
    return float(np.float32(old) / np.float32(new))
