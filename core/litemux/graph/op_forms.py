"""How many operands each op takes, and of which types and ranks, where LiteRT would not check."""

from collections.abc import Iterator

from litemux.graph.ir import ELEMENTWISE_OPS, Op, Tensor

COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
STABLEHLO_BINARY = " ".join(
    f"STABLEHLO_{op}" for op in ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT"]
)
# Inputs, then outputs. A letter gives the type: T is one type throughout, A is any, and others are in
# `_TYPES`. Digits are the allowed ranks. "!" forbids an empty tensor, "?" marks an optional one, and "*"
# any number of them.
_FORMS = {
    "A > A": "CAST QUANTIZE DEQUANTIZE COMPLEX_ABS REAL IMAG READ_VARIABLE ZEROS_LIKE WHERE SKIP_GRAM "
    "BITCAST BUCKETIZE HASHTABLE_SIZE RANDOM_UNIFORM RANDOM_STANDARD_NORMAL LOCAL_RESPONSE_NORMALIZATION",
    "A > L": "SHAPE RANK",
    "A123456! > A": "SOFTMAX LOG_SOFTMAX",
    "T1234 > T": "L2_NORMALIZATION",
    "T T > A": "MUL BITWISE_XOR RIGHT_SHIFT",
    "T T > T": f"MATRIX_SET_DIAG {STABLEHLO_BINARY}",
    "A A >": "ASSIGN_VARIABLE",
    "T T > B": COMPARISONS,
    "B T T > T": "SELECT SELECT_V2",
    "T T* > T": "ADD_N CONCATENATION PACK",
    "A4 A4 A > A": "CONV_2D DEPTHWISE_CONV_2D",
    "I1 A4 A4 A? > A": "TRANSPOSE_CONV",
    "A A2 A? > A A?": "FULLY_CONNECTED",
    "A A > A": "BATCH_MATMUL EMBEDDING_LOOKUP REVERSE_SEQUENCE SEGMENT_SUM MULTINOMIAL",
    "T4 > T": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D SPACE_TO_DEPTH DEPTH_TO_SPACE",
    "T4! I1! > T": "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "T I > T": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "T I! > T": "CUMSUM",
    "T! I! > T": "REVERSE_V2",
    "F > F": "FAKE_QUANT",
    "A L! > L": "ARG_MAX ARG_MIN",
    "T A? > T": "RESHAPE",
    "T > T": "SQUEEZE DENSIFY MATRIX_DIAG",
    "T L! > T": "EXPAND_DIMS",
    "T L1 > T": "TRANSPOSE TILE BROADCAST_TO",
    "T N > T": "GATHER GATHER_ND STABLEHLO_GATHER",
    "T N2 T!? > T": "PAD PADV2 MIRROR_PAD",
    "T L1 L1 > T": "SLICE",
    "T L1 L1 L1 > T": "STRIDED_SLICE",
    "T34 I1 I2 > T": "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND",
    "T > T T*": "UNPACK",
    "I! T > T T*": "SPLIT",
    "T L1 I! > T T*": "SPLIT_V",
    "L1 T! > T": "FILL",
    "L I! T! T! > T": "ONE_HOT",
    "A I1 > A": "RFFT2D",
    "L1 L1 > L": "BROADCAST_ARGS",
    "T N T > T": "STABLEHLO_SCATTER",
    "T T! > T": "STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW",
    "T T! L1 L1 L1 > T": "REDUCE_WINDOW",
    "T I1 T! > T": "DILATE",
    "T T L1 > T": "DYNAMIC_UPDATE_SLICE",
    "L T L1 > T": "SCATTER_ND",
    "L L1 T T! > T": "SPARSE_TO_DENSE",
    "T I I! > T": "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN",
    "A A A > A": "RANGE HASHTABLE_FIND",
    "A A A >": "HASHTABLE_IMPORT",
    "A A A > A A": "HASHTABLE_LOOKUP",
    "A A > A A": "TOPK_V2",
    "A > A A": "UNIQUE STABLEHLO_RNG_BIT_GENERATOR",
    "> A": "HASHTABLE VAR_HANDLE",
    "F2 A! A? > A": "LSH_PROJECTION",
    "A A A A A > A": "EMBEDDING_LOOKUP_SPARSE",
    "A A A A A > A A": "NON_MAX_SUPPRESSION_V4",
    "A A A A A A > A A A": "NON_MAX_SUPPRESSION_V5",
    "A2 A2 A2 A1 A2 > A": "RNN",
    "A3 A2 A2 A1 A2 > A": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "A2 A2 A2 A1? A2 > A": "SVDF",
    "A5 A5 A? > A": "CONV_3D",
    "I1 A5 A5 A? > A": "CONV_3D_TRANSPOSE",
}
_FORM_OF = {op: "T " * count + "> T" for op, count in ELEMENTWISE_OPS.items()}
_FORM_OF |= {op: form for form, ops in _FORMS.items() for op in ops.split()}
_TYPES = {
    "B": ("bool",),
    "F": ("float32",),
    "I": ("int32",),
    "L": ("int32", "int64"),
    "N": ("int8", "int16", "int32", "int64"),
}


def form(op: Op) -> Iterator[str]:
    if op.type not in _FORM_OF:
        return
    shared = set()
    takes, makes = _FORM_OF[op.type].split(">")
    for side, tensors, letters in (("input", op.inputs, takes), ("output", list(op.outputs), makes)):
        slots = letters.split()
        if letters.rstrip().endswith("*"):
            slots[-1:] = [slots[-1][:-1]] * (len(tensors) - len(slots) + 1)
        if len(tensors) > len(slots):
            yield f"has {len(tensors)} {side}s, but takes at most {len(slots)}"
        for position, slot in enumerate(slots):
            tensor = tensors[position] if position < len(tensors) else None
            if tensor is None:
                if "?" not in slot or (op.type == "RESHAPE" and position < len(tensors)):
                    yield f"lacks {side} {position}"
            elif not _fits(tensor, slot):
                yield f"cannot have {tensor.dtype}{list(tensor.shape)} as {side} {position}"
            elif slot[0] == "T":
                shared.add(str(tensor.dtype))
    if len(shared) > 1:
        yield f"mixes the types {' and '.join(sorted(shared))}"


def _fits(tensor: Tensor, slot: str) -> bool:
    ranks = slot[1:].rstrip("!?")
    right_shape = (not ranks or len(tensor.shape) in map(int, ranks)) and (tensor.size or "!" not in slot)
    return bool(right_shape or tensor.dynamic) and (
        slot[0] not in _TYPES or tensor.dtype.name in _TYPES[slot[0]]
    )
