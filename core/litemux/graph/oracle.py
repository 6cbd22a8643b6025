"""What "right" means: the oracle, the distance from it, and the bounds on that distance."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from litemux.custom_ops import CustomOp
from litemux.errors import LitemuxError
from litemux.graph.ir import Array, Graph, Op, Quantization, Tensor, constant
from litemux.graph.reference import run_reference

OP_BOUND = 1e-5
MODEL_BOUND = 5e-4
_LAYERS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
_IDENTICAL_IF_QUANTIZED = _LAYERS | {
    *("ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "CONCATENATION", "QUANTIZE")
}

CustomOps = Mapping[str, CustomOp] | None


@dataclass(frozen=True)
class Gap:
    """How far one output lies from the oracle's, and how far it may."""

    found: float
    bound: float
    unit: str = "relative distance"

    @property
    def ok(self) -> bool:
        return self.found <= self.bound

    def __str__(self) -> str:
        return f"off by {self.found:.3g} ({self.unit}), and the bound is {self.bound:.3g}"


def oracle(graph: Graph, inputs: Sequence[Array], custom_ops: CustomOps = None) -> list[Array]:
    """LiteRT's reference kernels with the numpy custom ops; where they fail, XNNPACK; else an error."""
    try:
        return run_reference(graph, inputs, custom_ops)
    except LitemuxError:
        return run_reference(graph, inputs, custom_ops, "xnnpack")


def distance(found: Array, expected: Array, quantization: Quantization | None = None) -> float:
    """|found - expected| / |expected| in the 2-norm, on real values. A NaN or infinity must be matched."""
    if found.shape != expected.shape:
        return math.inf
    if expected.dtype.kind not in "biufc":
        return 0.0 if found.tolist() == expected.tolist() else math.inf
    if found.dtype != expected.dtype:
        return math.inf
    a, b = (dequantize(array, quantization) for array in (found, expected))
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    error, norm = float(np.linalg.norm(a[finite] - b[finite])), float(np.linalg.norm(b[finite]))
    return error / norm if norm else math.inf if error else 0.0


def dequantize(array: Array, q: Quantization | None) -> Array:
    """The real values, in double precision."""
    wide = array.astype(np.result_type(array.dtype, np.float64))
    if q is None or array.dtype.kind not in "iu":
        return wide
    if q.block_size:
        scale, zero = (np.repeat(values, q.block_size, -1) for values in (q.scale, q.zero_point))
    else:
        along = [-1 if axis == q.axis else 1 for axis in range(array.ndim)]
        scale, zero = q.scale.reshape(along), q.zero_point.reshape(along)
    return np.asarray((wide - zero) * scale)


def model_bounds(
    graph: Graph, inputs: Sequence[Array], expected: Sequence[Array], custom_ops: CustomOps = None
) -> list[float]:
    """For each output, twice the distance of LiteRT's own optimised kernels, and at least `MODEL_BOUND`."""
    bounds = [MODEL_BOUND] * len(expected)
    for kernels in ("builtin", "xnnpack"):
        with suppress(LitemuxError):
            gaps = model_gaps(graph, run_reference(graph, inputs, custom_ops, kernels), expected, bounds)
            bounds = [max(gap.bound, 2 * gap.found) if gap.found < math.inf else gap.bound for gap in gaps]
    return bounds


def model_gaps(
    graph: Graph, found: Sequence[Array], expected: Sequence[Array], bounds: Sequence[float]
) -> list[Gap]:
    rows = zip(graph.outputs, found, expected, bounds, strict=True)
    return [Gap(distance(a, b, tensor.quantization), bound) for tensor, a, b, bound in rows]


def op_gaps(
    op: Op,
    values: Mapping[Tensor, Array],
    found: Sequence[Array],
    float_bound: float = OP_BOUND,
    extra_steps: int = 0,
) -> list[Gap]:
    """Hold one op's results to its bounds. `values` has its inputs, and its outputs from the oracle."""
    gaps = []
    for tensor, array in zip(op.outputs, found, strict=True):
        expected = values[tensor]
        if expected.dtype.kind in "iub" and (array.shape, array.dtype) == (expected.shape, expected.dtype):
            steps = np.abs(array.astype(np.int64) - expected.astype(np.int64)).max(initial=0)
            bound = extra_steps + (op.type not in _IDENTICAL_IF_QUANTIZED) if tensor.quantization else 0
            gaps.append(Gap(float(steps), bound, "steps"))
        else:
            bound_here = max(float_bound, 2 * _input_rounding(op, values))
            gaps.append(Gap(distance(array, expected), bound_here))
    return gaps


def _input_rounding(op: Op, values: Mapping[Tensor, Array]) -> float:
    """The oracle's own error on a float op with integer weights, for which it rounds the input to 8 bits."""
    weights = op.inputs[1] if op.type in {*_LAYERS, "BATCH_MATMUL"} else None
    if weights is None or weights.data is None or weights.dtype.kind == "f":
        return 0.0
    real = constant(weights.name, dequantize(weights.data, weights.quantization).astype(np.float32))
    graph = Graph.of([replace(op, inputs=[op.inputs[0], real, *op.inputs[2:]])])
    try:
        (exact,) = run_reference(graph, [values[tensor] for tensor in graph.inputs])
    except LitemuxError:
        return 0.0
    return distance(exact, values[op.outputs[0]])
