"""Which ops OpenVINO gets: those that pass the conformance suite. litemux runs the rest on the CPU."""

from litemux.plugin import Op

_OPS = """
    ABS ADD ADD_N AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CEIL CONCATENATION CONV_2D
    COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DIV ELU EXP EXPAND_DIMS FLOOR FLOOR_DIV FLOOR_MOD
    FULLY_CONNECTED GATHER GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN
    MINIMUM MIRROR_PAD MUL NEG PACK PAD POW PRELU REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ROUND RSQRT SIGN SIN SLICE SOFTMAX SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TILE
    TRANSPOSE UNPACK
"""
_CHECKED = frozenset(_OPS.split())
_MISREAD_OPTIONS = {"RESIZE_NEAREST_NEIGHBOR": "half_pixel_centers", "STRIDED_SLICE": "offset"}


def refusal(op: Op) -> str | None:
    if op.type not in _CHECKED:
        return "not among the ops that OpenVINO is known to get right"
    for tensor in (*op.operands, *op.outputs):
        is_index = tensor.data is not None and not tensor.quantization
        if tensor.dtype != "float32" and not is_index:
            return f"OpenVINO does not compute {tensor.dtype} as the model does"
    if (option := _MISREAD_OPTIONS.get(op.type)) and op.options[option]:
        return f"OpenVINO misreads the option {option}"
    if op.type == "TRANSPOSE" and ((order := op.operands[1].data) is None or (order < 0).any()):
        return "OpenVINO takes only constant, non-negative axes"
    return None
