"""Run a graph on LiteRT's own kernels, with numpy for custom ops."""

import itertools
from collections.abc import Mapping, Sequence

from litemux.custom_ops import CustomOp, NumpyRunner, resolve_custom_ops
from litemux.graph.ir import Array, Graph
from litemux.plugin.litert import LiteRTRunner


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
    runs = itertools.groupby(graph.ops, lambda op: op.is_custom and op.type in custom_ops)
    segments = [(in_numpy, list(ops)) for in_numpy, ops in runs]
    last_reader = {t: index for index, (_, ops) in enumerate(segments) for op in ops for t in op.operands}
    last_reader |= dict.fromkeys(graph.outputs, len(segments))
    for index, (in_numpy, ops) in enumerate(segments):
        part = Graph.of(ops, {t for op in ops for t in op.outputs if last_reader.get(t, 0) > index})
        arrays = [values[tensor] for tensor in part.inputs]
        if in_numpy:
            results = NumpyRunner(part, custom_ops).run(arrays)
        else:
            results = LiteRTRunner(part.to_tflite(), kernels=kernels).run(arrays)
        values.update(zip(part.outputs, results, strict=True))
    return [values[tensor] for tensor in graph.outputs]
