"""Quantized arithmetic as TFLite's reference kernels do it, and the activation that ends an op."""

import math

import numpy as np

from litemux.plugin import ACTIVATION_RANGES, Array, Tensor
from litemux_gpu_cl.compiler.lowering import Operation, Refusal
from litemux_gpu_cl.compiler.nodes import FLOAT32, INT32, Constant, Node
from litemux_gpu_cl.compiler.packed_bytes import saturate
from litemux_gpu_cl.compiler.tensors import Operand, apply, as_node

FLOAT = "float32"
FLOAT_OR_QUANTIZED = "float32, int8, uint8"
NUMBERS = "float32, int32, int64, int8, uint8"
ANY = "any"


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2


def require_float(tensor: Tensor) -> None:
    if tensor.dtype != FLOAT32:
        raise Refusal(f"{tensor.dtype} is not supported here")


def require_bytes(*tensors: Tensor) -> None:
    for tensor in tensors:
        if not is_quantized(tensor) or tensor.dtype.itemsize != 1:
            raise Refusal(f"integer arithmetic takes quantized 8-bit tensors, not {tensor.dtype}")


def scale_of(tensor: Tensor) -> float:
    if tensor.quantization is None or tensor.quantization.scale.size != 1:
        raise Refusal("it needs one scale for the whole tensor")
    scale = float(tensor.quantization.scale.flat[0])
    if not 0 < scale < math.inf:
        raise Refusal("its scale is not positive")
    return scale


def zero_of(tensor: Tensor) -> int:
    """The stored value that stands for 0."""
    if tensor.quantization is None or not is_quantized(tensor):
        return 0
    if np.ptp(tensor.quantization.zero_point):
        raise Refusal("it needs one zero point for the whole tensor")
    return int(tensor.quantization.zero_point.flat[0])


def parameters(tensor: Tensor) -> tuple[Array, Array]:
    """The scales and zero points, shaped to broadcast against the tensor."""
    q = tensor.quantization
    if q is None:
        raise Refusal(f"its {tensor.dtype} tensor has no scale")
    if q.block_size:
        return np.repeat(q.scale, q.block_size, -1), np.repeat(q.zero_point, q.block_size, -1).astype(
            np.int32
        )
    shape = (-1, *[1] * (len(tensor.shape) - 1 - q.axis)) if q.scale.size > 1 else ()
    return q.scale.reshape(shape), np.broadcast_to(q.zero_point, q.scale.shape).astype(np.int32).reshape(
        shape
    )


def centred(node: Node, zero: int) -> Node:
    if isinstance(node, Constant):
        return Constant(node.data.astype(np.int32) - zero)
    return apply("{0} - {1}", node, zero, dtype=INT32)


def dequantize(node: Node, tensor: Tensor) -> Node:
    if tensor.dtype == FLOAT32:
        return node
    scale, zero = parameters(tensor)
    if isinstance(node, Constant):
        return Constant(np.multiply(node.data - zero, scale, dtype=np.float32))
    return apply("rounded_product({0} - {1}, {2})", node, zero, scale, dtype=FLOAT32)


def quantize(node: Node, tensor: Tensor, activation: str = "NONE") -> Node:
    """Round real values into `tensor`'s type. A float tensor only gets the activation."""
    if tensor.dtype == FLOAT32:
        return activate(node, tensor, activation)
    scale, zero = parameters(tensor)
    steps = apply("(int)clamp(round(divide({0}, {1})), -1e6f, 1e6f) + {2}", node, scale, zero, dtype=INT32)
    return activate(steps, tensor, activation)


def real_input(o: Operation, position: int) -> Node:
    tensor = o.tensor(position)
    if tensor.dtype != FLOAT32:
        require_bytes(tensor)
    return dequantize(o.input(position), tensor)


def fixed_point(ratio: Array | float) -> tuple[Array, Array]:
    """Return M and e with ratio = M * 2^(e - 31), M in 31 bits."""
    fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    multiplier, exponent = multiplier >> carry, exponent + carry
    return np.where(exponent < -31, 0, multiplier), np.where(exponent < -31, -1, exponent)


def rescale(node: Operand, ratio: Array | float, rectified: bool = False) -> Node:
    """`rectified` says that all results below zero will end the same as zero."""
    return multiply_fixed(node, *fixed_point(ratio), rectified)


def multiply_fixed(node: Operand, multiplier: Array, exponent: Array, rectified: bool = False) -> Node:
    function = "scale_any" if (exponent >= 0).any() else "scale_down_rectified" if rectified else "scale_down"
    constants = np.asarray(multiplier, np.int32), np.asarray(-1 - exponent, np.int32)
    return apply(function + "({0}, {1}, {2})", as_node(node), *constants, dtype=INT32)


def finish(steps: Node, output: Tensor, activation: str = "NONE") -> Node:
    """Turn a count of the output's steps into its stored value."""
    return activate(apply("{0} + {1}", steps, zero_of(output)), output, activation)


def is_rectified(output: Tensor, activation: str) -> bool:
    """Whether nothing below zero can be stored."""
    return zero_of(output) == np.iinfo(output.dtype).min or activation in ("RELU", "RELU6")


def fused_activation(o: Operation) -> str:
    return str(o.options.get("fused_activation_function", "NONE"))


def activate(node: Node, output: Tensor, activation: str) -> Node:
    if activation not in ACTIVATION_RANGES:
        raise Refusal(f"the fused activation {activation} is not supported")
    low, high = ACTIVATION_RANGES[activation]
    if output.dtype.kind == "f":
        if activation == "NONE":
            return node
        snippet = "at_least({0}, {1})" if high == math.inf else "at_most(at_least({0}, {1}), {2})"
        return apply(snippet, node, float(low), float(high))
    if is_quantized(output) and activation != "NONE":
        steps = np.array([low, high], np.float32) / np.float32(scale_of(output))
        low, high = np.trunc(steps + np.copysign(0.5, steps)) + zero_of(output)
    elif activation == "NONE" and node.dtype == output.dtype:
        return node
    limits = np.iinfo(output.dtype)
    if node.dtype == INT32 and limits.bits == 8 and low <= limits.min and high >= limits.max:
        return saturate(node, output.dtype)
    bounds = (np.array(int(bound), node.dtype) for bound in (max(low, limits.min), min(high, limits.max)))
    return apply("clamp({0}, {1}, {2})", node, *bounds, dtype=output.dtype)
