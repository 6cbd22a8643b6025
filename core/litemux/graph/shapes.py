"""Make a graph static: true shapes for given inputs, composites inlined, constants folded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from litemux.custom_ops import CustomOp, resolve_custom_ops
from litemux.errors import InputError, LitemuxError, ModelError
from litemux.graph import limits
from litemux.graph.inference import Unprepared, infer
from litemux.graph.ir import Array, Graph, ModelFile, Op, Tensor, constant, reshape
from litemux.graph.op_checks import check_op
from litemux.graph.reference import run_reference

_BATCH = 256  # ops whose shapes are inferred together
_SMALL = 1 << 20  # bytes that folding may always make, however small the op's inputs
_GROWTH = 4  # as in dequantizing int8


def resolve(
    graph: Graph,
    input_shapes: Sequence[Sequence[int]] | None = None,
    custom_ops: Mapping[str, CustomOp] | None = None,
) -> Graph:
    """Return a new graph in which each tensor has its true shape, or is marked dynamic.

    Inputs and outputs keep their order and names. An output that turns out constant is still made by an op.
    """
    declared = [tensor.shape for tensor in graph.inputs]
    shapes = declared if input_shapes is None else [tuple(shape) for shape in input_shapes]
    copy = _inlined(graph)
    for tensor, shape in zip(copy.inputs, shapes, strict=True):
        tensor.shape, tensor.shape_signature = shape, None
    try:
        return _fold(copy, custom_ops, shapes != declared)
    except ModelError as error:
        if shapes == declared:
            raise
        given, own = ([list(shape) for shape in group] for group in (shapes, declared))
        raise InputError(
            f"the model does not work on inputs of shapes {given}, only {own}: {error}"
        ) from error


def verify(model: ModelFile) -> None:
    """Raise `ModelError` for an op that would crash LiteRT. What LiteRT refuses cleanly is left to it."""
    entries = {model.graphs[0], *(signature.graph for signature in model.signatures.values())}
    custom_ops = resolve_custom_ops()
    for op in (op for graph in model.graphs for op in graph.ops):
        if op.type in custom_ops and custom_ops[op.type].objection(op):
            del custom_ops[op.type]  # the caller may supply this variant
    try:
        for graph in sorted(model.graphs, key=lambda graph: graph.depth):  # callees first
            with suppress(Unprepared):
                _verify(graph, graph in entries, custom_ops)
    except ModelError as error:
        raise ModelError(f"{model.name} is not a usable model: {error}") from None


def _verify(graph: Graph, is_entry: bool, custom_ops: Mapping[str, CustomOp]) -> None:
    for tensor in (*graph.inputs, *graph.outputs):
        if is_entry and tensor.dtype.names:
            raise ModelError(f"{tensor.name!r} is a {tensor.dtype.names[0]}, which no array can hold")
    try:
        resolve(graph, None, custom_ops)
    except ModelError:
        if is_entry and not any(-1 in (tensor.shape_signature or ()) for tensor in graph.inputs):
            raise
        # The declared shapes may be mere placeholders, so judge without them.
        copy = _inlined(graph)
        for tensor in copy.inputs:
            tensor.dynamic = True
        _fold(copy, custom_ops, resized=True)


def _inlined(graph: Graph) -> Graph:
    copies = _Copies()
    ops = []
    for op in _inline(graph, copies):
        ops.append(op)
        limits.OPS.check(len(ops))
    return Graph([copies[t] for t in graph.inputs], [copies[t] for t in graph.outputs], ops)


class _Copies(dict[Tensor, Tensor]):
    def __missing__(self, tensor: Tensor) -> Tensor:
        return self.setdefault(tensor, tensor if tensor.data is not None else replace(tensor, dynamic=False))


def _inline(graph: Graph, copies: _Copies, sources: tuple[int, ...] | None = None) -> Iterator[Op]:
    """Copy the ops, with its decomposition in place of each composite."""
    for op in graph.ops:
        inputs, outputs = [t and copies[t] for t in op.inputs], [copies[t] for t in op.outputs]
        origin = op.sources if sources is None else sources
        if op.type == "STABLEHLO_COMPOSITE" and _makes_each_output(body := op.callees[0]):
            if (len(op.operands), len(outputs)) != (len(body.inputs), len(body.outputs)):
                raise ModelError(f"{op.label} does not have the inputs and outputs of its decomposition")
            ends = zip((*body.inputs, *body.outputs), filter(None, (*inputs, *outputs)), strict=True)
            yield from _inline(body, _Copies(ends), origin)
        else:
            yield replace(op, inputs=inputs, outputs=outputs, sources=origin)


def _makes_each_output(graph: Graph) -> bool:
    return len({t for op in graph.ops for t in op.outputs}.intersection(graph.outputs)) == len(graph.outputs)


def _fold(graph: Graph, custom_ops: Mapping[str, CustomOp] | None, resized: bool) -> Graph:
    """Work in place, in one pass: a folded shape may settle the next op's, and that the next fold."""
    custom_ops = resolve_custom_ops() if custom_ops is None else custom_ops
    budget = 64 * _SMALL + 2 * _GROWTH * sum(t.nbytes for t in graph.tensors() if t.data is not None)
    exposed = set(graph.outputs)
    folded: dict[Tensor, Tensor] = {}
    ops: list[Op] = []
    settled = 0
    for op in graph.ops:
        op.inputs = [t and folded.get(t, t) for t in op.inputs]
        if op.type in ("SHAPE", "RANK") or len(ops) - settled >= _BATCH:
            infer(ops[settled:], custom_ops, resized)
            settled = len(ops)
        values = _evaluate(op, budget)
        if values is None:
            ops.append(op)
            continue
        for tensor, value in zip(op.outputs, values, strict=True):
            folded[tensor] = constant(tensor.name, value, tensor.quantization)
            budget -= value.nbytes
            if tensor in exposed:
                tensor.shape = value.shape
                ops.append(reshape(folded[tensor], tensor, op.sources))
    infer(ops[settled:], custom_ops, resized)
    return Graph(graph.inputs, graph.outputs, ops).pruned()


def _evaluate(op: Op, budget: int) -> list[Array] | None:
    """Return the op's results, if they are known now and not much larger than what they are made from."""
    if op.is_custom or not op.operands or not op.outputs:
        return None
    source, result = op.operands[0], op.outputs[0]
    if op.type in ("SHAPE", "RANK") and not source.dynamic:
        check_op(op)
        return [np.array(source.shape if op.type == "SHAPE" else len(source.shape), result.dtype)]
    if source.data is None or any(t.data is None for t in op.operands):
        return None
    check_op(op)
    if op.callees or op.stateful or any(t.bits or t.dtype.kind in "SV" for t in op.outputs):
        return None
    allowed = min(budget, max(_SMALL, _GROWTH * sum(t.nbytes for t in set(op.operands))))
    widens_halves = op.type == "DEQUANTIZE" and source.dtype == np.float16
    if widens_halves or op.type == "DENSIFY":  # hundreds in a model, and far quicker without LiteRT
        return [source.data.astype(result.dtype, copy=False)] if source.nbytes <= budget else None
    infer([op], {})
    if any(t.dynamic for t in op.outputs) or sum(t.nbytes for t in op.outputs) > allowed:
        return None
    try:
        return run_reference(Graph.of([op]), [], {})
    except LitemuxError:
        return None  # the backend may yet manage, or else report it
