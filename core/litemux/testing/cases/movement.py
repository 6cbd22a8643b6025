"""Ops that move, repeat or pick elements."""

import numpy as np

from litemux.testing.cases.case import ALL, F8, FI, FQ, F, X, row

ANY = X(2, 5, 6, 4)
RANK6 = X(2, 3, 2, 3, 2, 2)
NUMBERS = "float32 int8 uint8 int32 int64"


def _indices(*shape: int, below: int, dtype: str = "int32") -> X:
    return X(*shape, dtype=dtype, low=0, high=below - 1)


def _int64(values: list[int] | list[list[int]]) -> object:
    return np.array(values, np.int64)


ROWS = [
    row("RESHAPE", ALL, ANY, [4, -1, 3]),
    row("RESHAPE", F, ANY, new_shape=(10, 24)),
    row("RESHAPE", F, X(1, 1), []),
    row("SQUEEZE", F8, X(1, 3, 1, 4), squeeze_dims=(-2,)),
    row("SQUEEZE", FI, X(1, 3, 1, 4)),
    row("EXPAND_DIMS", "float32 bool", ANY, -1),
    row("EXPAND_DIMS", F, X(), [0]),
    row("SHAPE", F, ANY),
    row("SHAPE", "int8", RANK6, dtype="int64"),
    row("FILL", "float32 int32 int64 bool", [3, 1, 5], X()),
    row("BROADCAST_TO", "float32 int8 int32 bool", X(3, 1, 5), [2, 3, 4, 5]),
    row("BROADCAST_TO", F, X(2, 1, 1), _int64([2, 1, 2, 2, 3, 2])),
    row("TILE", ALL, X(2, 3, 4), [2, 1, 3]),
    row("TRANSPOSE", ALL, ANY, [0, 3, 1, 2]),
    row("TRANSPOSE", F, X(37, 70), [1, 0]),
    row("TRANSPOSE", F, X(3, 4, 5), [-1, 0, -2]),
    row("TRANSPOSE", F8, RANK6, [5, 0, 3, 1, 4, 2]),
    row("REVERSE_V2", "float32 uint8 int32 bool", ANY, [1]),
    row("REVERSE_V2", F, ANY, [-1, 2]),
    row("PAD", NUMBERS, ANY, [[0, 0], [1, 2], [3, 0], [0, 0]]),
    row("PAD", F8, ANY, [[1, 0], [0, 0], [0, 0], [2, 3]]),
    row("PAD", F, X(2, 2, 3, 2, 3), _int64([[0, 1], [1, 0], [0, 0], [1, 1], [0, 2]])),
    row("PADV2", "float32 int8 int32", X(4, 5), [[1, 2], [2, 0]], X(const=True)),
    row("PADV2", F, X(7), [[2, 3]], X(1)),
    row("MIRROR_PAD", "float32 int8 int32", ANY, [[0, 0], [2, 4], [1, 3], [0, 0]], mode="REFLECT"),
    row("MIRROR_PAD", "float32 uint8", X(3, 4), [[3, 1], [2, 4]], mode="SYMMETRIC"),
    row("SLICE", ALL, ANY, [1, 0, 2, 1], [1, -1, 3, 2]),
    row("SLICE", F, X(2, 3, 4, 3, 5), _int64([0, 1, 1, 0, 2]), _int64([2, 2, -1, 1, 3])),
    row("STRIDED_SLICE", ALL, ANY, [0, 1, 0, 1], [2, 5, 6, 4], [1, 2, 3, 1]),
    row("STRIDED_SLICE", F, ANY, [0, -1, 4, 0], [9, -9, 0, -1], [1, -2, -1, 2]),
    row(
        "STRIDED_SLICE",
        F8,
        ANY,
        [1, 3, 2, 2],
        [0, 1, 4, 0],
        [1, -1, 1, 1],
        begin_mask=0b0110,
        end_mask=0b1011,
    ),
    row("STRIDED_SLICE", FI, ANY, [1, -2, 0], [2, -1, 5], [1, 1, 2], shrink_axis_mask=0b011),
    row("STRIDED_SLICE", F, ANY, [1, 0, 1], [2, 0, 3], [1, 1, 1], ellipsis_mask=0b010),
    row("STRIDED_SLICE", F, X(5, 6), [1, 0, 2], [4, 0, 6], [1, 1, 2], new_axis_mask=0b010),
    row("STRIDED_SLICE", F, X(9, 8), [2, 1], [3, 4], [1, 1], offset=True),
    row("STRIDED_SLICE", "int32", X(4), [2], [3], [1], shrink_axis_mask=1),
    row("CONCATENATION", ALL, ANY, X(2, 5, 6, 3), X(2, 5, 6, 1), axis=-1),
    row("CONCATENATION", F8, X(2, 3, 8), X(2, 1, 8, const=True), axis=1),
    row("CONCATENATION", F, RANK6, RANK6, axis=0),
    row("CONCATENATION", F, *[X(3, 2)] * 12, axis=1),
    row("CONCATENATION", "uint8", X(4, 50), X(4, 70, low=-1, high=7), axis=1, span=(-3, 5.5)),
    row("PACK", "float32 int8 int32", X(3, 5), X(3, 5), X(3, 5), values_count=3, axis=-1),
    row("PACK", "float32 int64", X(), X(), values_count=2),
    row("UNPACK", "float32 int8 int32 bool", X(2, 3, 5), outputs=3, num=3, axis=-2),
    row("UNPACK", F, X(2), outputs=2, num=2),
    row("SPLIT", "float32 int8 uint8 int32", 2, ANY, outputs=3, num_splits=3),
    row("SPLIT", F, -1, ANY, outputs=2, num_splits=2),
    row("SPLIT_V", "float32 int8 int64", ANY, [1, -1, 2], 2, outputs=3, num_splits=3),
    row("SPLIT_V", F, ANY, [3, 1], -1, outputs=2, num_splits=2),
    row("SPACE_TO_DEPTH", NUMBERS, X(2, 4, 6, 3), block_size=2),
    row("DEPTH_TO_SPACE", NUMBERS, X(2, 2, 3, 18), block_size=3),
    row("SPACE_TO_BATCH_ND", FQ, ANY, [2, 3], [[1, 0], [1, 2]]),
    row("SPACE_TO_BATCH_ND", FI, X(1, 7, 3), [4], [[0, 1]]),
    row("BATCH_TO_SPACE_ND", FQ, X(12, 3, 2, 4), [2, 3], [[0, 1], [2, 0]]),
    row("BATCH_TO_SPACE_ND", FI, X(4, 3, 5), [2], [[1, 0]]),
    row("GATHER", ALL, X(9, 5), _indices(2, 3, below=9)),
    row("GATHER", F, ANY, _indices(7, below=6, dtype="int64"), axis=-2),
    row("GATHER", F, ANY, _indices(2, 3, below=6), axis=2, batch_dims=1),
    row("GATHER", F, ANY, _indices(2, 5, 3, below=4), axis=3, batch_dims=-1),
    row("GATHER", F8, X(50, 8, const=True), _indices(1, 6, below=50)),
    row("GATHER", F, ANY, [3, 0, 3], axis=3),
    row("GATHER", F, ANY, _indices(below=5), axis=1),
    row("GATHER_ND", "float32 int8 int32 bool", X(5, 5, 3), _indices(2, 4, 2, below=5)),
    row("GATHER_ND", F, X(4, 4, 4), _indices(6, 3, below=4, dtype="int64")),
    row("ONE_HOT", "float32 int32 bool", X(3, 4, dtype="int32", low=-1, high=6), 5, X(), X(), axis=-1),
    row("ONE_HOT", F, _indices(3, 4, below=6, dtype="int64"), 6, 2.5, -1.0, axis=1),
]
