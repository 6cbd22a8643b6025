"""Rules that fold a neighbour into a convolution."""

from dataclasses import replace

import numpy as np

from litemux.graph.ir import ACTIVATION_RANGES, Op, constant
from litemux.graph.rewrites.engine import ACTIVATION, Upstream, keeps_encoding, merged_sources

# The axis of the weights that runs over output channels.
_CHANNEL_AXIS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}


def fold_padding(op: Op, upstream: Upstream) -> list[Op] | None:
    """PAD, then a VALID convolution, where SAME would add the same zeros."""
    if op.type not in ("CONV_2D", "DEPTHWISE_CONV_2D") or op.options["padding"] != "VALID":
        return None
    pad = upstream.producer(op.inputs[0], "PAD")
    if not pad or len(pad.inputs) != 2 or not keeps_encoding(pad):
        return None
    source, amounts = pad.operands[0], pad.value(1)
    if amounts is None or amounts[[0, 3]].any():
        return None
    for axis, letter in ((1, "h"), (2, "w")):
        size, stride, steps = source.shape[axis], op.options[f"stride_{letter}"], op.outputs[0].shape[axis]
        window = (op.operands[1].shape[axis] - 1) * op.options[f"dilation_{letter}_factor"] + 1
        before = max(0, (steps - 1) * stride + window - size) // 2
        if steps != -(-size // stride) or before != amounts[axis, 0]:
            return None
    options = op.options | {"padding": "SAME"}
    return [replace(op, inputs=[source, *op.inputs[1:]], options=options, sources=merged_sources(pad, op))]


def fold_scale_or_shift(op: Op, upstream: Upstream) -> list[Op] | None:
    """A float convolution, then arithmetic with one constant for each channel."""
    if op.type not in ("ADD", "SUB", "MUL", "DIV") or op.options[ACTIVATION] not in ACTIVATION_RANGES:
        return None
    side = int(op.type in ("ADD", "MUL") and op.value(0) is not None)
    conv, operand = upstream.private_producer(op.inputs[side], *_CHANNEL_AXIS), op.value(1 - side)
    if (
        not conv
        or operand is None
        or not _is_bare_float(conv)
        or conv.outputs[0].shape != op.outputs[0].shape
    ):
        return None
    weights, channels = conv.operands[1], conv.outputs[0].shape[-1]
    if operand.size != 1 and (operand.size, operand.shape[-1]) != (channels, channels):
        return None
    if weights.data is None or weights.sparse or any(t.data is None for t in conv.operands[2:]):
        return None
    bias = conv.value(2)
    apply = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide}[op.type]
    with np.errstate(all="ignore"):
        bias = apply(np.zeros(channels, np.float32) if bias is None else bias.ravel(), operand.ravel())
        data = weights.data
        if op.type in ("MUL", "DIV"):
            along = [-1 if axis == _CHANNEL_AXIS[conv.type] else 1 for axis in range(data.ndim)]
            data = apply(data, operand.reshape(along))
            weights = constant(weights.name, data)
    if not (np.isfinite(bias).all() and np.isfinite(data).all()):
        return None
    conv = replace(conv, inputs=[conv.inputs[0], weights, constant("bias", bias)])
    return [_absorb(conv, op, op.options[ACTIVATION])]


def fold_activation(op: Op, upstream: Upstream) -> list[Op] | None:
    if op.type not in ACTIVATION_RANGES:
        return None
    producer = upstream.private_producer(op.inputs[0], *_CHANNEL_AXIS, "ADD", "SUB", "MUL")
    return [_absorb(producer, op, op.type)] if producer and _is_bare_float(producer) else None


def _is_bare_float(op: Op) -> bool:
    return op.options[ACTIVATION] == "NONE" and all(
        t.dtype == np.float32 for t in (*op.operands, *op.outputs)
    )


def _absorb(producer: Op, op: Op, activation: str) -> Op:
    options = producer.options | {ACTIVATION: activation}
    return replace(producer, outputs=op.outputs, options=options, sources=merged_sources(producer, op))
