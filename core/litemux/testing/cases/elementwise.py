"""Ops that work on each element alone."""

from flatbuffers import flexbuffers

from litemux.testing.builder import Builder
from litemux.testing.cases.case import F8, FI, FL, FQ, Case, F, Q, X, fused, row

ANY = X(2, 3, 5, 7)
WIDE = X(3, 67, low=-12, high=12)
POSITIVE = X(3, 37, low=0.1, high=4)
HALVES = X(5, 13, low=-4, high=4, step=0.5)
OTHER = X(2, 3, 5, 7, low=-1.3, high=0.9)
MASK = X(2, 3, 5, 7, dtype="bool")
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
BROADCASTS = [
    ((1, 10, 1), (1, 10, 3)),
    ((1, 10, 3), (1, 10, 1)),
    ((), (2, 5)),
    ((2, 4, 4, 8), (8,)),
    ((2, 1, 3, 1), (1, 4, 1, 5)),
    ((2, 1, 3, 1, 2, 3), (3, 1, 2, 1, 3)),
]


def _composite(builder: Builder) -> None:
    body = Builder()
    x, y = body.input((3, 5)), body.input((3, 5))
    decomposition = body.graph(body.op("MUL", body.op("TANH", x), y))
    inputs = builder.input((3, 5)), builder.input((3, 5))
    builder.op(
        "STABLEHLO_COMPOSITE",
        *inputs,
        name="example.gate",
        composite_attributes=tuple(flexbuffers.Dumps({})),
        decomposition_subgraph_index=decomposition,
    )


ROWS = [
    row("ABS", "float32 int8 int32", ANY),
    row("NEG", FL, ANY),
    row("NEG", F, X()),
    row("SIGN", FI, HALVES),
    *(row(op, F, HALVES) for op in ("CEIL", "FLOOR", "ROUND")),
    *(row(op, F, WIDE) for op in ("COS", "SIN", "SQUARE")),
    *(row(op, F8, ANY) for op in ("EXP", "ELU", "GELU")),
    row("GELU", F8, WIDE, approximate=True),
    *(row(op, F8, POSITIVE) for op in ("LOG", "RSQRT")),
    row("SQRT", F, POSITIVE),
    *(row(op, FQ, WIDE) for op in ("LOGISTIC", "TANH", "HARD_SWISH", "RELU6")),
    *(row(op, F, X(64, low=-200, high=200)) for op in ("LOGISTIC", "TANH")),
    *(row(op, FQ, ANY) for op in ("RELU", "RELU_N1_TO_1")),
    row("RELU_0_TO_1", F8, ANY),
    row("LEAKY_RELU", FQ, ANY, alpha=0.2),
    row("LEAKY_RELU", F, X(2, 1, 3, 2, 2, 3), alpha=1.5),
    row("LOGICAL_NOT", "bool", ANY),
    row("CAST", "float32 uint8 bool int64", X(4, 9, low=0, high=99), dtype="int32"),
    row("CAST", "int32 int64 uint8 int8 bool float16", ANY, dtype="float32"),
    row("CAST", FI, HALVES, dtype="bool"),
    row("CAST", FI, X(4, 9, low=-99, high=99), dtype="int64"),
    row("CAST", FI, X(4, 9, low=0, high=250), dtype="uint8"),
    *(row("QUANTIZE", FQ, X(9, 113), dtype=dtype) for dtype in Q.split()),
    row("QUANTIZE", F, HALVES, dtype="int8", span=(-128, 127)),
    row("DEQUANTIZE", "int8 uint8 int16 float16", ANY),
    *(row(op, "float32 int8 uint8 int32 int64", ANY, OTHER) for op in ("ADD", "SUB", "MUL")),
    *(row(op, F, X(*a), X(*b)) for op in ("SUB", "MUL") for a, b in BROADCASTS),
    *(row("ADD", F8, X(*a), X(*b, low=-1, high=0.7)) for a, b in BROADCASTS),
    row("ADD", F, X(), X()),
    row("SUB", FQ, X(7, const=True, low=-1, high=2), ANY),
    row("MUL", FQ, ANY, X(3, 1, 1, const=True, low=-1, high=2)),
    row("MUL", "int64", X(9, low=-3e9, high=3e9), X(9, low=-1e6, high=1e6)),
    row("ADD", FQ, ANY, OTHER, **fused("RELU")),
    row("SUB", F8, ANY, OTHER, **fused("RELU_N1_TO_1")),
    row(
        "MUL",
        "float32 int8 int32",
        X(5, 9, low=-4, high=4),
        X(5, 9, low=-2, high=3),
        span=(-8, 9),
        **fused("RELU6"),
    ),
    row("DIV", FI, X(3, 37), X(37, low=1, high=7)),
    # The reference kernel's shift overflows, to a wrong result, on a numerator within a step of zero.
    *(row("DIV", "uint8", X(3, 37, low=low, high=low + 2.5), X(37, low=1, high=7)) for low in (-3, 0.5)),
    row("DIV", F, X(const=True), POSITIVE, **fused("RELU_N1_TO_1")),
    *(
        row(op, FI, X(6, 11, low=-40, high=40, step=0.5), X(11, low=low, high=low + 6, step=1))
        for op in ("FLOOR_DIV", "FLOOR_MOD")
        for low in (1, -7)
    ),
    row("FLOOR_MOD", "int64", X(6, 11), X(6, 1, low=2, high=9)),
    row("POW", F, POSITIVE, X(37)),
    *(row("POW", F, ANY, exponent) for exponent in (2.0, 3.0)),
    row("POW", "int32", X(4, 9, low=-6, high=6), X(9, low=0, high=7)),
    *(row(op, "float32 int8 uint8 int32 int64", ANY, X(3, 1, 7)) for op in ("MAXIMUM", "MINIMUM")),
    row("SQUARED_DIFFERENCE", "float32 int8 int32", ANY, X(5, 1, low=-1, high=2)),
    row("PRELU", FQ, ANY, X(1, 1, 7, const=True, low=-0.5, high=1.5)),
    row("PRELU", F, ANY, X(3, 5, 1)),
    row("ADD_N", FI, ANY, ANY, ANY),
    *(row(op, "float32 int32 int8", HALVES, X(13, low=-4, high=4, step=1)) for op in COMPARISONS),
    row("LESS", "uint8 int64", X(5, 1, low=-3, high=5), HALVES),
    row("EQUAL", "bool int64", HALVES, HALVES),
    *(row(op, "bool", ANY, X(3, 1, 7)) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    row("SELECT", "float32 int8 int32 bool", MASK, ANY, ANY),
    row("SELECT", F, X(6, dtype="bool"), X(6, 2, 6), X(6, 2, 6)),
    row("SELECT_V2", "float32 uint8 int64", X(3, 1, 7, dtype="bool"), X(2, 1, 5, 1), X(7)),
    row("SELECT_V2", F, MASK, X(const=True), ANY),
    row("COMPLEX_ABS", "complex64", X(3, 17)),
    [Case("STABLEHLO_COMPOSITE-float32", "STABLEHLO_COMPOSITE", _composite)],
]
