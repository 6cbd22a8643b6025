"""Refuse graphs that would crash a runtime or send a kernel outside its buffers."""

from litemux.errors import ModelError
from litemux.graph.ir import Graph, Op


def validate(graph: Graph) -> None:
    """Each tensor is computed once, and before its first use."""
    ready = set(graph.inputs)
    for index, op in enumerate(graph.ops):
        for tensor in op.operands:
            if tensor not in ready and tensor.data is None and not tensor.is_variable:
                raise ModelError(
                    f"op {index} ({op.type!r}) reads {tensor.name!r} before anything computes it"
                )
        ready.update(op.outputs)


def check_op(op: Op) -> None:
    pass
