"""Run a graph on LiteRT's own kernels, with numpy for custom ops."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from litemux.custom_ops import CustomOp, NumpyRunner, resolve_custom_ops
from litemux.graph.ir import Array, Graph, Op
from litemux.plugin.litert import LiteRTRunner

# The reference kernel for an 8-bit softmax aborts the process when the exponentials of a row add up to 512.
_SOFTMAX_SUM = 500


def run_reference(
    graph: Graph,
    inputs: Sequence[Array],
    custom_ops: Mapping[str, CustomOp] | None = None,
    kernels: str = "reference",
) -> list[Array]:
    """Run `graph` once, from a fresh state. `custom_ops` are the built-in ones unless given.

    `kernels` is "reference", "builtin" or "xnnpack".
    """
    custom_ops = resolve_custom_ops() if custom_ops is None else custom_ops
    values = {t: t.data for t in graph.outputs if t.data is not None}
    values.update(zip(graph.inputs, inputs, strict=True))

    def route(op: Op) -> tuple[bool, Op | None]:
        return op.is_custom and op.type in custom_ops, op if kernels == "reference" and _may_overflow(
            op
        ) else None

    segments = [(key, list(ops)) for key, ops in itertools.groupby(graph.ops, route)]
    last_reader = {t: index for index, (_, ops) in enumerate(segments) for op in ops for t in op.operands}
    last_reader |= dict.fromkeys(graph.outputs, len(segments))
    for index, ((in_numpy, softmax), ops) in enumerate(segments):
        part = Graph.of(ops, {t for op in ops for t in op.outputs if last_reader.get(t, 0) > index})
        arrays = [values[tensor] for tensor in part.inputs]
        if in_numpy:
            results = NumpyRunner(part, custom_ops).run(arrays)
        else:
            scores = softmax and values.get(softmax.operands[0], softmax.value(0))
            safe = "builtin" if softmax and _overflows(softmax, np.asarray(scores)) else kernels
            results = LiteRTRunner(part.to_tflite(), kernels=safe).run(arrays)
        values.update(zip(part.outputs, results, strict=True))
    return [values[tensor] for tensor in graph.outputs]


def _may_overflow(op: Op) -> bool:
    return op.type == "SOFTMAX" and op.operands[0].dtype.itemsize == 1 and op.operands[0].size >= _SOFTMAX_SUM


def _overflows(softmax: Op, x: Array) -> bool:
    quantization = softmax.operands[0].quantization
    rate = softmax.options["beta"] * float(quantization.scale[0] if quantization else 0)
    below_peak = x.astype(np.float64) - x.max(axis=-1, keepdims=True)
    return bool(np.exp(rate * below_peak).sum(axis=-1).max() >= _SOFTMAX_SUM)
