"""What convolutions and dense layers share: their arithmetic in float, integer and hybrid form."""

from typing import Literal

import numpy as np

from litemux.plugin import Array, Tensor
from litemux_gpu_cl.compiler.lowering import Operation, Refusal
from litemux_gpu_cl.compiler.nodes import FLOAT32, INT32, Constant, Node
from litemux_gpu_cl.compiler.packed_bytes import weigh_bytes
from litemux_gpu_cl.compiler.tensors import UNROLLED_TAPS, apply, concatenate, matmul, reduce, reshape, take
from litemux_gpu_cl.ops import quantization as q


class Product:
    """An op that multiplies `data` by `weights`, adds a bias and activates.

    With float data and quantized weights the reference rounds the data to 8 bits on the fly, in `rows`
    parts with a range each. Doing the same is what keeps the answers alike.
    """

    def __init__(
        self,
        o: Operation,
        positions: tuple[int, int, int] = (0, 1, 2),
        rows: int = 0,
        symmetric: bool = False,
    ) -> None:
        self.o = o
        data, weights, bias = positions
        self.data_tensor, self.weights_tensor = o.tensor(data), o.tensor(weights)
        self.data, self.weights = o.input(data), o.input(weights)
        self.bias = reshape(o.input(bias), (-1,)) if o.has(bias) and o.tensor(bias).size else None
        self.is_integer = self.data_tensor.dtype != FLOAT32
        self.data_zero = self.weights_zero = 0
        if _ignores_zero_point(o, self.weights_tensor, self.is_integer):
            raise Refusal("its int8 weights have a zero point, which TFLite does not allow")
        if self.is_integer:
            q.require_bytes(self.data_tensor, self.weights_tensor, o.output)
            if self.bias and self.bias.dtype != INT32:
                raise Refusal(f"a bias of {self.bias.dtype} is not supported")
            self.data_zero, self.weights_zero = q.zero_of(self.data_tensor), q.zero_of(self.weights_tensor)
        elif self.weights_tensor.dtype != FLOAT32:
            q.require_bytes(self.weights_tensor)
            self.weights = q.dequantize(self.weights, self.weights_tensor)
            if rows:
                self.data = _round_to_bytes(self.data, rows, symmetric)

    def multiply(self, left: Node, right: Node) -> Node:
        """The sums of (groups, rows, depth) by (groups, columns, depth), zero points taken out."""
        if not self.is_integer:
            return matmul(left, right)
        if not isinstance(right, Constant):
            return matmul(q.centred(left, self.data_zero), q.centred(right, self.weights_zero))
        sums = matmul(left, right, self.weights_zero)
        excess = -self.data_zero * (right.data.astype(np.int32) - self.weights_zero).sum(-1, dtype=np.int32)
        if isinstance(self.bias, Constant) and self.bias.size == excess.size:
            excess, self.bias = excess + self.bias.data.reshape(excess.shape), None
        return apply("{0} + {1}", sums, excess[:, None, :])

    def multiply_channels(self, taps: Node, weights: Node, width: int) -> Node:
        """Each channel's sums of (pixels, taps, channels) by (taps, channels), `width` taps to a row."""
        if self.is_integer:
            weights = q.centred(weights, self.weights_zero)
            if isinstance(weights, Constant) and isinstance(self.bias, Constant):
                self.bias = Constant(self.bias.data - self.data_zero * weights.data.sum(0, dtype=np.int32))
                if len(weights.data) <= UNROLLED_TAPS:
                    return weigh_bytes(taps, weights.data, width)
            else:
                taps = q.centred(taps, self.data_zero)
        return reduce(apply("{0} * {1}", taps, weights, dtype=weights.dtype), [1], "sum")

    def finish(self, sums: Node, rounding: Literal["twice", "as_double"] = "twice") -> Node:
        """Take sums whose last axis is the output's channels to the output's values."""
        output, activation = self.o.output, q.fused_activation(self.o)
        if self.bias:
            sums = apply("{0} + {1}", sums, self.bias)
        if not self.is_integer:
            return q.activate(sums, output, activation)
        ratio = q.scale_of(self.data_tensor) * _channel_scales(self.weights_tensor) / q.scale_of(output)
        if rounding == "twice":
            return q.finish(q.rescale(sums, ratio, q.is_rectified(output, activation)), output, activation)
        fraction, exponent = np.frexp(ratio)
        if (exponent > 29).any():
            raise Refusal("its scales are too far apart")
        mantissa = ((fraction * 2**53).astype(np.uint64) << np.uint64(11)).view(np.int64)
        steps = apply("scale_as_double({0}, {1}, {2})", sums, mantissa, (-exponent).astype(np.int32))
        return q.finish(steps, output, activation)


def _ignores_zero_point(o: Operation, weights: Tensor, is_integer: bool) -> bool:
    """Whether the reference would, as it takes the weights for symmetric."""
    steps = weights.quantization
    if weights.dtype != np.int8 or steps is None or steps.block_size or not steps.zero_point.any():
        return False
    return not (is_integer and steps.scale.size == 1 and o.op.type in ("FULLY_CONNECTED", "BATCH_MATMUL"))


def _channel_scales(weights: Tensor) -> Array:
    if weights.quantization is None or weights.quantization.block_size:
        raise Refusal("block-wise weights need float inputs")
    return weights.quantization.scale.astype(np.float64).ravel()


def _round_to_bytes(data: Node, rows: int, symmetric: bool) -> Node:
    flat = reshape(data, (rows, 1, -1))
    if symmetric:
        scale = apply("{0} > 0.0f ? divide({0}, 127.0f) : 1.0f", reduce(apply("fabs({0})", flat), [2], "max"))
        steps = apply("clamp(round({0} * divide(1.0f, {1})), -127.0f, 127.0f)", flat, scale)
    else:
        ends = apply("fmax({0}, 0.0f)", reduce(concatenate([apply("-{0}", flat), flat], 1), [2], "max"))
        below, above = take(ends, 1, 0, 1), take(ends, 1, 1, 2)
        scale = apply("{0} + {1} > 0.0f ? divide({0} + {1}, 255.0f) : 1.0f", below, above)
        zero = apply("round(divide({0}, {1}) - 128.0f)", below, scale)
        snippet = "clamp(round({2} + rounded_product({0}, divide(1.0f, {1}))), -128.0f, 127.0f) - {2}"
        steps = apply(snippet, flat, scale, zero)
    return reshape(apply("{0} * {1}", steps, scale), data.shape)
