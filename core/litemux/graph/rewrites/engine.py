"""Apply rules to each op in one pass.

A rule looks at an op and at the ops that feed it. It returns the ops to take its place, or a tensor that
equals its output, or None. It never removes or changes an op: those left without readers are pruned.
"""

from collections import Counter
from collections.abc import Callable, Container, Sequence

import numpy as np

from litemux.graph.ir import Graph, Op, Tensor, reshape

ACTIVATION = "fused_activation_function"


class Upstream:
    """What a rule may ask about the ops before the one in hand."""

    def __init__(self) -> None:
        self.producers: dict[Tensor | None, Op] = {}
        self.readers: Counter[Tensor | None] = Counter()

    def producer(self, tensor: Tensor | None, *types: str) -> Op | None:
        op = self.producers.get(tensor)
        return op if op and op.type in types else None

    def private_producer(self, tensor: Tensor | None, *types: str) -> Op | None:
        """The producer, if nothing but the op in hand reads its result."""
        return self.producer(tensor, *types) if self.readers[tensor] == 1 else None


Rule = Callable[[Op, Upstream], list[Op] | Tensor | None]


def keeps_encoding(op: Op) -> bool:
    """Whether a stored value means the same in the op's first input and in its output."""
    a, b = op.operands[0], op.outputs[0]
    if (a.dtype, a.bits) != (b.dtype, b.bits):
        return False
    p, q = a.quantization, b.quantization
    if p is None or q is None:
        return p is q
    return (
        p.scale.size == 1 and np.array_equal(p.scale, q.scale) and np.array_equal(p.zero_point, q.zero_point)
    )


def merged_sources(*ops: Op) -> tuple[int, ...]:
    return tuple(sorted({source for op in ops for source in op.sources}))


def rewrite(graph: Graph, rules: Sequence[Rule], custom_ops: Container[str] = ()) -> Graph:
    """The rules see no custom ops but those that are named."""
    graph = graph.pruned()
    upstream = Upstream()
    readers = upstream.readers
    readers.update([*graph.outputs, *(tensor for op in graph.ops for tensor in op.operands)])
    exposed = set(graph.outputs)
    aliases: dict[Tensor, Tensor] = {}
    done: list[Op] = []
    waiting = graph.ops[::-1]
    while waiting:
        op = waiting.pop().on(aliases)
        if not _is_plain(op) or (op.is_custom and op.type not in custom_ops):
            done.append(op)
            continue
        found = next((result for rule in rules if (result := rule(op, upstream))), None)
        if isinstance(found, Tensor) and op.outputs[0] in exposed:  # which must keep its identity
            found = None if op.type == "RESHAPE" else [reshape(found, op.outputs[0], op.sources)]
        if found is None:
            done.append(op)
            upstream.producers.update(dict.fromkeys(op.outputs, op))
            continue
        if isinstance(found, Tensor):
            aliases[op.outputs[0]] = found
            readers[found] += readers[op.outputs[0]]
        else:
            waiting += found[::-1]
            readers.update(tensor for new in found for tensor in new.operands)
        _release(op, upstream)
    return Graph(graph.inputs, graph.outputs, _without_last_copies(done, graph)).pruned()


def _without_last_copies(ops: Sequence[Op], graph: Graph) -> list[Op]:
    """Where an output is a plain copy of what an op made, let that op make the output."""
    ends = {*graph.inputs, *graph.outputs}
    renamed: dict[Tensor, Tensor] = {}
    kept = []
    for op in ops:
        is_reshape = op.type == "RESHAPE" and not op.is_custom and _is_plain(op)
        if is_reshape and op.outputs[0] in ends and keeps_encoding(op):
            source, result = op.operands[0], op.outputs[0]
            if source.shape == result.shape and source.data is None and source not in ends:
                renamed[source] = result
                ends.add(source)
                continue
        kept.append(op)
    return [op.on(renamed) for op in kept] if renamed else kept


def _is_plain(op: Op) -> bool:
    tensors = (*op.operands, *op.outputs)
    return bool(op.operands) and not (op.stateful or any(t.dynamic or not t.size for t in tensors))


def _release(op: Op, upstream: Upstream) -> None:
    """Stop counting `op` as a reader, and likewise each op that only it kept alive."""
    dead = [op]
    while dead:
        for tensor in dead.pop().operands:
            upstream.readers[tensor] -= 1
            producer = upstream.producers.get(tensor)
            if producer and not any(upstream.readers[output] for output in producer.outputs):
                dead.append(producer)
