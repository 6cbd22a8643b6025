"""The typed graph that the reader makes and that rewrites, backends and the writer share."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

ACTIVATION_RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU6": (0.0, 6.0),
}

_UNARY = """ABS CAST CEIL COS DEQUANTIZE ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG
    QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH"""
_BINARY = """ADD ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND
    LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL POW PRELU SQUARED_DIFFERENCE SUB"""
# Ops that broadcast their inputs and work on each element alone, with their number of inputs.
ELEMENTWISE_OPS = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(_BINARY.split(), 2) | {"SELECT_V2": 3}

_STATEFUL_OPS = frozenset(
    {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"}
    | {"HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"}
    | {"RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL"}
)


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point).

    `scale` (float32) and `zero_point` (int64) have one element, or one per index of `axis`. With a
    `block_size` they have the tensor's shape with its last axis divided by that size.
    """

    scale: Array
    zero_point: Array
    axis: int = 0
    block_size: int = 0


@dataclass(eq=False)
class Tensor:
    """A value in a graph. `data` holds a constant: dense, in `shape`, with int4 widened to int8."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: Array | None = None
    index: int = -1  # in the file's subgraph; -1 for a tensor that a rewrite made
    shape_signature: Shape | None = None  # -1 where the file lets a dimension change
    is_variable: bool = False
    bits: int = 0  # of an element in the file, where that is less than a byte
    dynamic: bool = False  # the shape depends on values, so `shape` is only what the file declares
    sparse: tuple[Any, Array] | None = None  # the file's sparsity table and values, to write back

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def constant(name: str, data: Array, quantization: Quantization | None = None) -> Tensor:
    return Tensor(name, data.shape, data.dtype, quantization, data)


@dataclass(eq=False)
class Op:
    """One operator.

    `type` is the schema's name ("CONV_2D") or a custom op's own. `options` holds every field of the
    schema's options table in snake case, with enums by name, vectors as tuples and a `Graph` in place of
    a subgraph's index. An omitted optional input is None. `sources` are the indices of the file's ops
    that this one stands for.
    """

    type: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    is_custom: bool = False
    version: int = 1
    sources: tuple[int, ...] = ()
    custom_options: bytes = b""  # as stored; `options` is decoded from them
    intermediates: list[Tensor] = field(default_factory=list)  # they only carry an LSTM's inner scales

    @property
    def label(self) -> str:
        """Names the op in messages."""
        name = repr(self.type) if self.is_custom else self.type
        return f"op {self.sources[0]} ({name})" if self.sources else name

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that are present."""
        return [tensor for tensor in self.inputs if tensor is not None]

    def value(self, position: int) -> Array | None:
        """The input at `position`, if it is a constant."""
        tensor = self.inputs[position] if position < len(self.inputs) else None
        return None if tensor is None else tensor.data

    def on(self, tensors: Mapping[Tensor, Tensor]) -> Op:
        """A copy that uses the replacements in `tensors`."""
        inputs = [tensor and tensors.get(tensor, tensor) for tensor in self.inputs]
        return replace(self, inputs=inputs, outputs=[tensors.get(tensor, tensor) for tensor in self.outputs])

    @property
    def callees(self) -> list[Graph]:
        values = (value if isinstance(value, tuple) else (value,) for value in self.options.values())
        return [item for value in values for item in value if isinstance(item, Graph)]

    @property
    def stateful(self) -> bool:
        """Whether the op reads or changes something that outlives a run."""
        return (
            self.type in _STATEFUL_OPS
            or any(tensor.is_variable for tensor in self.operands)
            or any(callee.stateful for callee in self.callees)
        )


def reshape(source: Tensor, result: Tensor, sources: tuple[int, ...] = ()) -> Op:
    """Make the op that copies `source` into the shape of `result`."""
    shape = constant("shape", np.array(result.shape, np.int32))
    return Op("RESHAPE", [source, shape], [result], {"new_shape": result.shape}, sources=sources)


@dataclass(eq=False, repr=False)
class Graph:
    """Ops in execution order. A graph is never changed once a backend has seen it."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]

    @classmethod
    def of(cls, ops: Sequence[Op], keep: Container[Tensor] | None = None) -> Graph:
        """Make a graph that takes what `ops` need and returns those of their results in `keep`, or all."""
        made = dict.fromkeys(tensor for op in ops for tensor in op.outputs)
        used = dict.fromkeys(tensor for op in ops for tensor in op.operands)
        inputs = [t for t in used if t not in made and t.data is None and not t.is_variable]
        return cls(inputs, [t for t in made if keep is None or t in keep], list(ops))

    def tensors(self) -> list[Tensor]:
        inner = (tensor for op in self.ops for tensor in (*op.operands, *op.outputs, *op.intermediates))
        return list(dict.fromkeys((*self.inputs, *inner, *self.outputs)))

    def pruned(self) -> Graph:
        """This graph without the ops that affect neither an output nor state."""
        needed = set(self.outputs)
        kept = []
        for op in reversed(self.ops):
            if op.stateful or not needed.isdisjoint(op.outputs):
                kept.append(op)
                needed.update(op.operands)
        return Graph(self.inputs, self.outputs, kept[::-1])

    def with_distinct_names(self) -> Graph:
        """A copy for runtimes that find tensors by name, which a file need not keep unique."""
        new = {tensor: replace(tensor, name=f"t{number}") for number, tensor in enumerate(self.tensors())}
        return Graph(
            [new[t] for t in self.inputs], [new[t] for t in self.outputs], [op.on(new) for op in self.ops]
        )

    def with_callees(self) -> list[Graph]:
        """This graph, then each one that it calls, directly or not."""
        found = [self]
        seen = {self}
        for graph in found:
            fresh = dict.fromkeys(callee for op in graph.ops for callee in op.callees if callee not in seen)
            found += fresh
            seen.update(fresh)
        return found

    def all_ops(self) -> Iterator[Op]:
        return (op for graph in self.with_callees() for op in graph.ops)

    @cached_property
    def depth(self) -> int:
        """The length of the longest chain of calls, this graph included."""
        return 1 + max((callee.depth for op in self.ops for callee in op.callees), default=0)

    @cached_property
    def stateful(self) -> bool:
        return any(op.stateful for op in self.ops)

    def to_tflite(self) -> bytes:
        from litemux.graph.writer import write

        return write([self])

    @cached_property
    def digest(self) -> str:
        """Names what the graph computes, for cache keys. Tensor names and `sources` play no part."""
        hasher = xxhash.xxh3_128()
        number = {tensor: index for index, tensor in enumerate(self.tensors())}
        for t in number:
            q = t.quantization
            layout = q and (q.scale.shape, q.axis, q.block_size)
            facts = (t.shape, t.dtype.str, t.bits, t.is_variable, t.data is None, layout)
            hasher.update(repr(facts).encode())
            for array in (t.data, *((q.scale, q.zero_point) if q else ())):
                if array is not None:
                    is_text = array.dtype.kind in "OS"
                    hasher.update(
                        repr(array.tolist()).encode() if is_text else array.ravel().view(np.uint8).data
                    )
        for op in self.ops:
            ends = [t and number[t] for t in (*op.inputs, *op.outputs)]
            hasher.update(repr((op.type, op.version, ends, op.options)).encode() + op.custom_options)
        hasher.update(repr([[number[t] for t in ends] for ends in (self.inputs, self.outputs)]).encode())
        return hasher.hexdigest()

    def __repr__(self) -> str:
        return f"<Graph of {len(self.ops)} ops, {self.digest}>"


class Signature(NamedTuple):
    """A named entry point. Its names may come in another order than the graph's inputs and outputs."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False)
class ModelFile:
    """A whole file. `data` is what LiteRT can load: the file's own bytes, unless they needed repair."""

    graphs: list[Graph]
    signatures: dict[str, Signature] = field(default_factory=dict)
    metadata: dict[str, bytes] = field(default_factory=dict)
    tensors: list[list[Tensor]] = field(default_factory=list, repr=False)  # by subgraph and `Tensor.index`
    data: bytes = field(default=b"", repr=False)
    name: str = "the model"

    def to_tflite(self) -> bytes:
        from litemux.graph.writer import write

        return write(self.graphs, self.signatures, self.metadata)
