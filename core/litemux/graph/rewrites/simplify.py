"""Rules that drop ops which change nothing."""

import numpy as np

from litemux.graph.ir import Op, Tensor, reshape
from litemux.graph.rewrites.engine import Upstream, keeps_encoding, merged_sources

_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_IDENTITY_IF_SAME_SHAPE = {
    *_RESHAPES,
    *("SLICE", "PAD", "PADV2", "MIRROR_PAD", "TILE", "BROADCAST_TO", "CAST"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}
_NEUTRAL_OPERAND = {"ADD": 0, "SUB": 0, "MUL": 1, "DIV": 1}


def drop_no_op(op: Op, upstream: Upstream) -> Tensor | None:
    source = op.operands[0]
    if source.shape != op.outputs[0].shape or op.options.get("fused_activation_function", "NONE") != "NONE":
        return None
    return source if _is_identity(op) and keeps_encoding(op) else None


def _is_identity(op: Op) -> bool:
    if op.type == "TRANSPOSE" and (order := op.value(1)) is not None:
        return np.array_equal(order, np.arange(order.size))
    if op.type == "STRIDED_SLICE" and (strides := op.value(3)) is not None:
        return bool((strides > 0).all())
    if op.type in _NEUTRAL_OPERAND and (operand := op.value(1)) is not None:
        return op.outputs[0].quantization is None and bool((operand == _NEUTRAL_OPERAND[op.type]).all())
    return op.type in _IDENTITY_IF_SAME_SHAPE or (op.type == "CONCATENATION" and len(op.inputs) == 1)


def merge_reshapes(op: Op, upstream: Upstream) -> list[Op] | None:
    if (
        op.type in _RESHAPES
        and (first := upstream.producer(op.inputs[0], *_RESHAPES))
        and keeps_encoding(first)
    ):
        return [reshape(first.operands[0], op.outputs[0], merged_sources(first, op))]
    return None
