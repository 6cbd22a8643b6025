"""Nodes for 8-bit arithmetic that leaves its bytes packed in words, which halves its instructions."""

import numpy as np

from litemux.plugin import Array
from litemux_gpu_cl.compiler.c_types import STORED_TYPES
from litemux_gpu_cl.compiler.emitter import Cursor
from litemux_gpu_cl.compiler.index import ZERO, Coordinates
from litemux_gpu_cl.compiler.nodes import INT32, Constant, DType, Map, Node
from litemux_gpu_cl.compiler.tensors import CALL_WEIGHT


def saturate(node: Node, dtype: DType) -> Node:
    """Clamp integers to a type of one byte, which a store can do as it packs them."""
    limits = np.iinfo(dtype)

    def compute(cursor: Cursor, at: Coordinates) -> str:
        wide = cursor.read(node, at)
        value = cursor.let(dtype, f"clamp({wide}, {limits.min}, {limits.max})")
        cursor.block.unsaturated[value, dtype] = wide
        return value

    return Map(node.shape, dtype, [node], compute=compute, weight=1 + CALL_WEIGHT, is_elementwise=True)


def weigh_bytes(node: Node, weights: Array, width: int) -> Node:
    """Sum bytes of (pixels, taps, channels) times shorts of (taps, channels), a pair of taps at a time."""
    pixels, taps, channels = node.shape
    pairs = _pairs(taps, width)
    shorts = [np.stack([weights[first], weights[second] * (first != second)], 1) for first, second in pairs]
    packed = Constant(np.array(shorts, np.int16).view(np.int32)[..., 0])

    def compute(cursor: Cursor, at: Coordinates) -> str:
        total, sides = "0", ("lo", "hi")
        for number, pair in enumerate(pairs):
            values = [cursor.read(node, (at[0], ZERO + tap, at[1])) for tap in pair]
            words, lane = cursor.block.byte_words(values)
            zipped = cursor.let(INT32, f"zip_{sides[lane // 2]}({', '.join(words)})")
            factors = cursor.read(packed, (ZERO + number, at[1]))
            dot = f"dot_{sides[lane % 2]}_{STORED_TYPES[node.dtype]}"
            total = cursor.let(INT32, f"{dot}({total}, {zipped}, {factors})")
        return total

    return Map(
        (pixels, channels),
        INT32,
        [node, packed],
        compute=compute,
        taps=taps,
        weight=2 * taps,
        tap_operations=2,
    )


def _pairs(taps: int, width: int) -> list[tuple[int, int]]:
    """Each tap with the one below, so that windows side by side share pairs; an odd last row among itself."""
    even = taps - taps % (2 * width)
    stacked = [(tap, tap + width) for tap in range(even) if tap // width % 2 == 0]
    return stacked + [(tap, min(tap + 1, taps - 1)) for tap in range(even, taps, 2)]
