"""Ops that fold an axis, and those built on that."""

import math

import numpy as np

from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import FLOAT32, INT32, INT64, Node
from litemux_gpu_cl.compiler.tensors import apply, positions, reduce, reshape, view
from litemux_gpu_cl.ops import quantization as q

SCAN_RADIX = 8
_FOLDS = {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}


@lowers(*_FOLDS, types=q.ANY)
def extremum(o: Operation) -> Node:
    return reduce(o.input(0), _axes(o), _FOLDS[o.op.type])


@lowers("REDUCE_PROD", types="float32, int32, int64")
def product(o: Operation) -> Node:
    _require_wide(o)
    return reduce(o.input(0), _axes(o), "product")


@lowers("SUM", "MEAN", types=q.NUMBERS)
def total(o: Operation) -> Node:
    data, axes = o.tensor(0), _axes(o)
    count = math.prod(data.shape[axis] for axis in axes) if o.op.type == "MEAN" else 1
    if q.is_quantized(data):
        q.require_bytes(data, o.output)
        sums = reduce(q.centred(o.input(0), q.zero_of(data)), axes, "sum")
        multiplier, exponent = q.fixed_point(q.scale_of(data) / q.scale_of(o.output))
        shift = min(count.bit_length() - 1, 32, 31 + int(exponent))
        return q.finish(q.multiply_fixed(sums, (multiplier << shift) // count, exponent - shift), o.output)
    _require_wide(o)
    if count == 1:
        return reduce(o.input(0), axes, "sum")
    wide = o.input(0) if data.dtype == FLOAT32 else apply("{0}", o.input(0), dtype=INT64)
    return apply("{0} / {1}", reduce(wide, axes, "sum"), np.array(count, wide.dtype), dtype=data.dtype)


@lowers("ARG_MAX", "ARG_MIN", types="float32, int32, int8, uint8, bool")
def arg_extremum(o: Operation) -> Node:
    node = o.input(0)
    if node.dtype.itemsize > 4:
        raise Refusal(f"{node.dtype} is not supported here")
    if o.op.type == "ARG_MIN":
        node = apply(
            "-{0}" if node.dtype.kind == "f" else "~{0}",
            node,
            dtype=FLOAT32 if node.dtype.kind == "f" else INT32,
        )
    return apply("{0}", position_of_maximum(node, _axes(o)[0]), dtype=o.output.dtype)


def position_of_maximum(node: Node, axis: int) -> Node:
    """Each value carries its inverted position in its low half, so that the first of equals wins."""
    position = reshape(positions(node.shape[axis]), (-1, *[1] * (len(node.shape) - 1 - axis)))
    rank = "float_rank({0})" if node.dtype.kind == "f" else "{0}"
    keys = apply(f"upsample({rank}, (uint)~{{1}})", node, position, dtype=INT64)
    return apply("~(int){0}", reduce(keys, [axis], "max"), dtype=INT32)


@lowers("SOFTMAX", "LOG_SOFTMAX", types=q.FLOAT_OR_QUANTIZED)
def softmax(o: Operation) -> Node:
    logits = q.real_input(o, 0)
    shifted = apply(
        "({0} - {1}) * {2}", logits, reduce(logits, [-1], "max"), float(o.options.get("beta", 1.0))
    )
    powers = apply("exp({0})", shifted)
    sums = reduce(powers, [-1], "sum")
    if o.op.type == "SOFTMAX":
        return q.quantize(apply("{0} / {1}", powers, sums), o.output)
    return q.quantize(apply("{0} - {1}", shifted, apply("log({0})", sums)), o.output)


@lowers("L2_NORMALIZATION", types=q.FLOAT_OR_QUANTIZED)
def l2_normalization(o: Operation) -> Node:
    values = q.real_input(o, 0)
    norms = apply("fmax(sqrt({0}), 1e-6f)", reduce(apply("{0} * {0}", values), [-1], "sum"))
    return q.quantize(apply("{0} / {1}", values, norms), o.output, q.fused_activation(o))


@lowers("LOCAL_RESPONSE_NORMALIZATION", types=q.FLOAT)
def local_response_normalization(o: Operation) -> Node:
    """The window is that of LiteRT's optimised kernel. Its reference kernel leaves out the last tap."""
    q.require_float(o.tensor(0))
    values = reshape(o.input(0), (-1, o.output.shape[-1]))
    if (radius := min(o.options["radius"], values.shape[1])) < 0:
        raise Refusal("its radius is negative")
    nearby = view(values, (*values.shape, 2 * radius + 1), lambda row, c, tap: (row, c + tap - radius), 0)
    sums = reshape(reduce(apply("{0} * {0}", nearby), [2], "sum"), values.shape)
    settings = (float(o.options[name]) for name in ("bias", "alpha", "beta"))
    return apply("{0} * pow({2} + {3} * {1}, -{4})", values, sums, *settings)


@lowers("CUMSUM", types="float32, int32, int64")
def cumulative_sum(o: Operation) -> Node:
    """Each round adds up values that lie a power of the radix apart."""
    _require_wide(o)
    shape, [axis] = o.output.shape, _axes(o)
    node = reshape(o.input(0), (math.prod(shape[:axis]), shape[axis], -1))
    outer, length, inner = node.shape
    sign = 1 if o.options["reverse"] else -1
    if o.options["exclusive"]:
        node = view(node, node.shape, lambda a, i, b: (a, i + sign, b), 0)
    distance = 1
    while distance < length:
        taps = min(SCAN_RADIX, -(-length // distance))
        earlier = view(
            node, (outer, length, taps, inner), lambda a, i, t, b, d=sign * distance: (a, i + t * d, b), 0
        )
        node = reshape(reduce(earlier, [2], "sum"), node.shape)
        distance *= SCAN_RADIX
    return node


def _axes(o: Operation) -> list[int]:
    rank = len(o.tensor(0).shape)
    return sorted({range(rank)[axis] for axis in o.integers(1, "axes")}) if rank else []


def _require_wide(o: Operation) -> None:
    if o.output.dtype not in (FLOAT32, INT32, INT64):
        raise Refusal(f"{o.output.dtype} is not supported here")
