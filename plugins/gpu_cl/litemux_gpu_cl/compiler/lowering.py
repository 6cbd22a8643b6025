"""Turns a graph's ops into nodes, by the rules that the modules under `ops` register."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from litemux.plugin import Array, CompileError, Graph, Op, Tensor
from litemux_gpu_cl.compiler.c_types import is_storable
from litemux_gpu_cl.compiler.nodes import Constant, Input, Node, walk
from litemux_gpu_cl.compiler.tensors import copy, reduce, reshape

Reference = Callable[[Graph, Sequence[Array]], Sequence[Array]]


class Refusal(Exception):
    """The op cannot be computed exactly here. The message is the reason that the report gives."""


@dataclass
class Operation:
    """One op while it is lowered."""

    op: Op
    nodes: Mapping[Tensor, Node]
    run_reference: Reference
    checks: list[tuple[Node, str]] = field(default_factory=list)

    @property
    def options(self) -> dict[str, Any]:
        return self.op.options

    @property
    def output(self) -> Tensor:
        return self.op.outputs[0]

    def has(self, position: int) -> bool:
        return position < len(self.op.inputs) and self.op.inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        if (tensor := self.op.inputs[position]) is None:
            raise Refusal(f"input {position} is missing")
        return tensor

    def input(self, position: int) -> Node:
        return self.nodes[self.tensor(position)]

    def constant(self, position: int, what: str) -> Array:
        if (data := self.tensor(position).data) is None:
            raise Refusal(f"its {what} must be constant")
        return data

    def integers(self, position: int, what: str) -> list[int]:
        return [int(value) for value in self.constant(position, what).ravel()]

    def fail_where(self, wrong: Node, message: str) -> None:
        """Make a run raise if any element of `wrong` is true, as the CPU kernels would."""
        self.checks.append((reduce(reshape(wrong, (-1,)), [0], "max"), f"{self.op.label}: {message}"))


Rule = Callable[[Operation], Node | Sequence[Node]]


@dataclass(frozen=True)
class Entry:
    rule: Rule
    types: str  # for the table of ops in the manual


RULES: dict[str, Entry] = {}


def lowers(*op_types: str, types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, Entry(rule, types)))
        return rule

    return register


@dataclass(frozen=True)
class Lowered:
    """Ops read `arrivals`, which are views of `inputs`. `outputs` ends with one flag for each of `faults`."""

    inputs: list[Node]
    arrivals: list[Node]
    outputs: list[Node]
    faults: list[str]


def refusals(graph: Graph) -> dict[Op, str]:
    """Lower each op on its own, so that what is claimed and what compiles cannot drift apart."""

    def zeros(part: Graph, _: Sequence[Array]) -> list[Array]:
        return [np.zeros(tensor.shape, tensor.dtype) for tensor in part.outputs]

    refused = {}
    for op in graph.ops:
        try:
            _lower_op(op, {t: Input(t.shape, t.dtype) for t in op.operands if t.data is None}, zeros)
        except Refusal as refusal:
            refused[op] = str(refusal)
    return refused


def lower(graph: Graph, run_reference: Reference) -> Lowered:
    inputs: list[Node] = [Input(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    arrivals = [copy(node) for node in inputs]
    nodes = dict(zip(graph.inputs, arrivals, strict=True))
    checks = []
    try:
        _check_tensors([*graph.inputs, *graph.outputs])
        for op in graph.ops:
            checks += _lower_op(op, nodes, run_reference)
    except Refusal as refusal:
        raise CompileError(str(refusal)) from refusal
    outputs = [nodes[tensor] if tensor.data is None else Constant(tensor.data) for tensor in graph.outputs]
    return Lowered(
        inputs, arrivals, outputs + [flag for flag, _ in checks], [message for _, message in checks]
    )


def _lower_op(op: Op, nodes: dict[Tensor, Node], run_reference: Reference) -> list[tuple[Node, str]]:
    from litemux_gpu_cl import ops  # noqa: F401  (importing it registers the rules)

    if op.type not in RULES:
        raise Refusal("no GPU kernel for this op")
    _check_tensors([*op.operands, *op.outputs])
    nodes.update(
        {t: Constant(t.data) for t in op.operands if t.data is not None and t.size and t not in nodes}
    )
    operation = Operation(op, nodes, run_reference)
    try:
        results = RULES[op.type].rule(operation)
        for tensor, node in zip(op.outputs, [results] if isinstance(results, Node) else results, strict=True):
            if node.dtype != tensor.dtype:
                raise Refusal(f"it cannot make {tensor.dtype} from {operation.tensor(0).dtype}")
            nodes[tensor] = reshape(node, tensor.shape)
    except (ValueError, LookupError) as error:
        raise Refusal(f"its shapes or options do not fit ({error})") from error
    given = {nodes[tensor] for tensor in op.operands if tensor in nodes}
    given |= {operand for node in given for operand in node.inputs}
    for node in walk(
        [*(nodes[tensor] for tensor in op.outputs), *(flag for flag, _ in operation.checks)], given
    ):
        node.sources = op.sources
    return operation.checks


def _check_tensors(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.is_variable:
            raise Refusal("it keeps state")
        if not is_storable(tensor.dtype):
            raise Refusal(
                f"{'string' if tensor.dtype.kind in 'SO' else tensor.dtype} tensors are not supported"
            )
        if tensor.size == 0 and tensor.data is None:
            raise Refusal("empty tensors are not supported")
