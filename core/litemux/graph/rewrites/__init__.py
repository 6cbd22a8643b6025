"""Rewrites that make a static graph cheaper. Quantized results stay identical."""

from collections.abc import Collection

from litemux.graph.ir import Graph
from litemux.graph.rewrites import folding, phases, simplify, transposes, upsampling
from litemux.graph.rewrites.engine import Rule, rewrite

RULES: list[Rule] = [
    simplify.drop_no_op,
    simplify.merge_reshapes,
    transposes.merge_transposes,
    folding.fold_padding,
    folding.fold_scale_or_shift,
    folding.fold_activation,
]
SINKING_RULES: list[Rule] = [transposes.sink_transpose, transposes.sink_past_merge, phases.join_phases]


def optimize_for_cpu(graph: Graph, given_ops: Collection[str] = ()) -> Graph:
    """`optimize`, and rules that add steps, by which a GPU would lose. `given_ops` are the user's own."""
    mixed = rewrite(optimize(graph), [upsampling.mix_before_upsampling])
    doubled = rewrite(mixed, [upsampling.double_by_joining])
    return rewrite(
        doubled, [upsampling.mix_then_interleave], {upsampling.MEDIAPIPE_TRANSPOSED}.difference(given_ops)
    )


def optimize(graph: Graph) -> Graph:
    """Take a graph from `resolve`, and return one with the same inputs and outputs."""
    plain = rewrite(graph, RULES)
    if not _shuffled_bytes(plain):
        return plain
    # Sinking a transpose pays only if it meets its inverse further on.
    return min(plain, rewrite(plain, [*RULES, *SINKING_RULES]), key=_shuffled_bytes)


def _shuffled_bytes(graph: Graph) -> int:
    return sum(op.outputs[0].nbytes for op in graph.ops if op.type in ("TRANSPOSE", "STRIDED_SLICE"))
