"""Ops that combine the elements along an axis."""

from litemux.testing.cases.case import F8, FI, FL, FQ, F, X, row

IMAGE = X(2, 5, 7, 6)
TIES = X(3, 9, 11, low=-3, high=3, step=1)
NEAR_ONE = X(3, 4, 5, low=0.7, high=1.3)

ROWS = [
    row("MEAN", FQ, IMAGE, [1, 2], keep_dims=True),
    row("MEAN", "float32 int8 uint8 int32", IMAGE, [-1]),
    row("MEAN", F8, X(1, 33, 31, 4), [2, 1]),
    row("MEAN", F, X(3, 2051), 1, keep_dims=True),
    row("MEAN", F, X(2, 3, 2, 3, 2, 3), [0, 2, -1, 2]),
    row("SUM", "float32 int8 int32 int64", IMAGE, [0, 2], span=(-15, 25)),
    row("SUM", F, IMAGE, [0, 1, 2, 3]),
    row("SUM", F, X(5, 300), [-1], keep_dims=True),
    *(row(op, "float32 int8 uint8 int32 int64", IMAGE, [1]) for op in ("REDUCE_MAX", "REDUCE_MIN")),
    row("REDUCE_MAX", F, X(4, 700, low=-9, high=-1), [-1], keep_dims=True),
    row("REDUCE_MIN", F, X(2, 3, 2, 3, 4, low=1, high=9), [0, 3]),
    row("REDUCE_PROD", F, NEAR_ONE, [0, 2], keep_dims=True),
    row("REDUCE_PROD", "int32 int64", X(6, 4, low=-9, high=9), [-1]),
    *(row(op, "float32 int8 uint8 int32", TIES, -1) for op in ("ARG_MAX", "ARG_MIN")),
    *(row(op, F, TIES, [1], dtype="int64") for op in ("ARG_MAX", "ARG_MIN")),
    row("ARG_MAX", F, X(1500, low=-9, high=9, step=1), 0),
    row("CUMSUM", FL, IMAGE, 1),
    row("CUMSUM", FI, X(3, 300), -1, exclusive=True),
    row("CUMSUM", F, IMAGE, 0, reverse=True),
    row("CUMSUM", F, IMAGE, -2, exclusive=True, reverse=True),
    row("SOFTMAX", FQ, X(2, 1001, low=-9, high=12), beta=1.0),
    row("SOFTMAX", FQ, IMAGE, beta=0.6),
    row("SOFTMAX", F, X(3, 7, low=200, high=210), beta=1.0),
    row("LOG_SOFTMAX", FQ, X(3, 4, 21)),
    row("LOG_SOFTMAX", F, X(2, 300, low=-100, high=100)),
    row("L2_NORMALIZATION", FQ, IMAGE),
    row("L2_NORMALIZATION", F, X(2, 4, low=-1e-8, high=1e-8)),
    row("RFFT2D", F, X(3, 1, 64), [1, 64]),
    row("RFFT2D", F, X(2, 8, 16), [8, 16]),
    row("RFFT2D", F, X(5, 20), [8, 16]),  # padded on one axis, and cropped on the other
]
