"""Run a graph on LiteRT's own kernels, with numpy for custom ops."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from litemux.custom_ops import CustomOp, NumpyRunner, resolve_custom_ops
from litemux.errors import DeviceError
from litemux.graph.ir import Array, Graph

Kernels = Literal["reference", "builtin", "xnnpack"]
_RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.BUILTIN,
}


def prepare(graph: Graph, kernels: Kernels, input_shapes: Sequence[Sequence[int]] = ()) -> Any:
    """Return an interpreter with its tensors allocated, or raise `DeviceError`."""
    try:
        interpreter = Interpreter(
            model_content=graph.to_tflite(), experimental_op_resolver_type=_RESOLVERS[kernels]
        )
        for details, shape in zip(interpreter.get_input_details(), input_shapes, strict=False):
            interpreter.resize_tensor_input(details["index"], np.array(shape, np.int32))
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError, MemoryError) as error:
        raise DeviceError(" ".join(str(error).split())) from error
    return interpreter


def invoke(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
    try:
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [_fetch(interpreter, details) for details in interpreter.get_output_details()]
    except (ValueError, RuntimeError, MemoryError) as error:
        raise DeviceError(" ".join(str(error).split())) from error


def _fetch(interpreter: Any, details: dict[str, Any]) -> Array:
    if 0 in details["shape"]:  # LiteRT refuses to read a tensor that has no memory
        return np.empty(details["shape"], details["dtype"])
    return np.asarray(interpreter.get_tensor(details["index"]))


def run_reference(
    graph: Graph,
    inputs: Sequence[Array],
    custom_ops: Mapping[str, CustomOp] | None = None,
    kernels: Kernels = "reference",
) -> list[Array]:
    """Run `graph` once, from a fresh state. `custom_ops` are the built-in ones unless given."""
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
            results = invoke(prepare(part, kernels, [array.shape for array in arrays]), arrays)
        values.update(zip(part.outputs, results, strict=True))
    return [values[tensor] for tensor in graph.outputs]
