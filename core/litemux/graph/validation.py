"""Check that a graph is wired soundly."""

from litemux.errors import ModelError
from litemux.graph.ir import Graph, Tensor


def validate(graph: Graph) -> None:
    """Each tensor must be computed once, and before its first use, which also rules out cycles."""
    ready = set(graph.inputs)

    def exists(tensor: Tensor) -> bool:
        return tensor in ready or tensor.data is not None or tensor.is_variable

    for op in graph.ops:
        for tensor in op.operands:
            if not exists(tensor):
                raise ModelError(f"{op.label} reads {tensor.name!r} before anything computes it")
        for tensor in op.outputs:
            if exists(tensor):
                raise ModelError(f"{op.label} writes {tensor.name!r}, which already has a value")
            ready.add(tensor)
    for tensor in graph.outputs:
        if not exists(tensor):
            raise ModelError(f"nothing computes the output {tensor.name!r}")
