"""What a custom op is, and the runner for a partition of them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litemux.errors import CustomOpError, ModelError
from litemux.graph.ir import Array, Graph, Op, Shape


@dataclass(frozen=True)
class CustomOp:
    """`function(inputs, options)` returns an array, or a list with one for each output.

    `shapes(input_shapes, options)` returns the outputs' shapes, and raises if the inputs do not fit. Without
    it, they are those in the file. `versions` and `dtype` limit which ops of that name are accepted.
    """

    function: Callable[[list[Any], dict[str, Any]], Any]
    shapes: Callable[[list[Any], dict[str, Any]], Sequence[Sequence[int]]] | None = None
    versions: Collection[int] | None = None
    dtype: str | None = None

    def objection(self, op: Op) -> str | None:
        if self.versions is not None and op.version not in self.versions:
            return f"{op.label} has version {op.version}; supported: {sorted(self.versions)}"
        if self.dtype and any(tensor.dtype != self.dtype for tensor in (*op.operands, *op.outputs)):
            return f"{op.label} only works on {self.dtype} tensors"
        return None

    def output_shapes(self, op: Op) -> list[Shape] | None:
        """Check that `op` can be served, and return its outputs' shapes if they can be told."""
        if objection := self.objection(op):
            raise ModelError(f"{objection}. Supply a function for it with custom_ops=")
        if self.shapes is None:
            return None
        input_shapes = [tensor.shape if tensor else None for tensor in op.inputs]
        try:
            shapes = [tuple(map(int, shape)) for shape in self.shapes(input_shapes, op.options)]
        except Exception as error:
            raise ModelError(f"{op.label} does not fit its inputs {input_shapes}: {error!r}") from error
        if len(shapes) != len(op.outputs) or any(size < 0 for shape in shapes for size in shape):
            raise ModelError(f"{op.label} has {len(op.outputs)} outputs, but their shapes come to {shapes}")
        return shapes


class NumpyRunner:
    """Runs a graph of custom ops."""

    def __init__(self, graph: Graph, ops: Mapping[str, CustomOp]) -> None:
        self._graph = graph
        self._steps = [(op, ops[op.type]) for op in graph.ops]
        self._constants = {tensor: tensor.data for tensor in graph.tensors() if tensor.data is not None}
        for op, definition in self._steps:
            if not any(tensor.dynamic for tensor in op.operands):
                definition.output_shapes(op)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = self._constants | dict(zip(self._graph.inputs, inputs, strict=True))
        for op, definition in self._steps:
            arguments = [tensor and _read_only(values[tensor]) for tensor in op.inputs]
            values.update(zip(op.outputs, _call(op, definition, arguments), strict=True))
        return [values[tensor] for tensor in self._graph.outputs]

    def close(self) -> None:
        pass


def _read_only(array: Array) -> Array:
    """The caller's inputs and the model's constants must outlive a function that works in place."""
    view = array.view()
    view.flags.writeable = False
    return view


def _call(op: Op, definition: CustomOp, arguments: list[Any]) -> list[Array]:
    try:
        found = definition.function(arguments, op.options)
        results = [np.asarray(result) for result in (found if isinstance(found, list | tuple) else [found])]
    except Exception as error:
        raise CustomOpError(f"the function for {op.label} raised {error!r}") from error
    if len(results) != len(op.outputs):
        raise CustomOpError(
            f"the function for {op.label} returned {len(results)} arrays, not {len(op.outputs)}"
        )
    as_planned = all(t is None or t.shape == x.shape for t, x in zip(op.inputs, arguments, strict=True))
    for tensor, result in zip(op.outputs, results, strict=True):
        kinds = {tensor.dtype.kind, result.dtype.kind}
        fits = (
            kinds <= set("iub") or kinds == set("OS") or np.can_cast(result.dtype, tensor.dtype, "same_kind")
        )
        if not fits or (as_planned and not tensor.dynamic and result.shape != tensor.shape):
            raise CustomOpError(
                f"the function for {op.label} returned {result.dtype}{list(result.shape)}, "
                f"but {tensor.name!r} is {tensor.dtype}{list(tensor.shape)}"
            )
    # A copy, as the function may return its input or reuse its result's memory.
    return [np.array(result, t.dtype, order="C") for t, result in zip(op.outputs, results, strict=True)]
