"""Decides which nodes are stored. Every other node is computed inside the kernels that read it."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litemux_gpu_cl.compiler.nodes import Constant, Input, Map, Matmul, Node, Reduce, View, walk

# These bound a kernel's source, in instructions per element and in nested nodes.
MAX_CODE, MAX_DEPTH = 220, 40
# Each tensor that a kernel reads is an argument, and OpenCL promises room for only about 250.
MAX_OPERANDS = 64
LOAD_WEIGHT = 2
# Storing a node costs about this many instructions per element, and this many more for the extra step.
STORE_WEIGHT, STEP_WEIGHT = 6, 1_000_000


@dataclass(frozen=True)
class Layer:
    """A stored node with all that is fused into it. `operand` could be stored first instead of fused."""

    root: Node
    anchor: Reduce | Matmul | None = None
    operand: Node | None = None


class Use(NamedTuple):
    """One place in a kernel where a node's code would stand."""

    evaluations: int
    copies: int = 1
    depth: int = 0


def fuse(outputs: Sequence[Node], pinned: Sequence[Node], items: int) -> list[Layer]:
    """Return layers in an order in which they can run. `outputs` and `pinned` are always stored."""
    order = walk([*pinned, *outputs])
    stored = {*outputs, *pinned}
    anchors, in_epilogue = _grow_epilogues(order, stored)
    stored |= anchors.keys()
    weights = _cone_weights(order, stored)
    uses: dict[Node, dict[object, Use]] = defaultdict(dict)
    for node in reversed(order):
        if isinstance(node, Constant | Input):
            continue
        if (
            node not in stored
            and node not in in_epilogue
            and not _inline(node, uses[node], weights[node], items)
        ):
            stored.add(node)
        if node in stored:
            uses[node] = {node: Use(node.size)}
        _pass_on(node, uses)
    _limit_operands(order, stored, in_epilogue)
    return [
        Layer(node, anchors.get(node), _separable_operand(anchors.get(node), stored, uses))
        for node in order
        if node in stored and not isinstance(node, Input)
    ]


def _grow_epilogues(
    order: Sequence[Node], stored: set[Node]
) -> tuple[dict[Node, Reduce | Matmul], set[Node]]:
    """Give each anchor the longest run of elementwise nodes after it that nothing else looks into."""
    rank = {node: position for position, node in enumerate(order)}
    readers: dict[Node, set[int]] = defaultdict(set)
    depth: dict[Node, int] = {}
    for node in order:
        depth[node] = isinstance(node, Reduce | Matmul) + max((depth[n] for n in node.inputs), default=0)
        for operand in node.inputs:
            readers[operand].add(rank[node])
    anchors: dict[Node, Reduce | Matmul] = {}
    taken: set[Node] = set()
    # Where two anchors meet, the deeper takes the join, so that the other need not wait for it.
    for anchor in sorted((n for n in order if isinstance(n, Reduce | Matmul)), key=lambda n: -depth[n]):
        region: list[Node] = [anchor]
        waiting: list[int] = []
        length = 1
        while region[-1] not in stored and len(region) < MAX_DEPTH:
            for reader in readers[region[-1]].difference(waiting):
                heapq.heappush(waiting, reader)
            node = order[heapq.heappop(waiting)]
            if node in taken or not all(node.is_aligned(n) for n in node.inputs if n in region):
                break
            region.append(node)
            if not waiting:
                length = len(region)
        anchors[region[length - 1]] = anchor
        taken.update(region[:length])
    return anchors, taken


def _cone_weights(order: Sequence[Node], stored: set[Node]) -> dict[Node, int]:
    """The instructions that one element takes if all that only this node reads is fused into it."""
    readers = Counter(operand for node in order for operand in set(node.inputs))
    weights: dict[Node, int] = {}
    for node in order:
        reads = sum(
            weights[operand] if readers[operand] == 1 and operand not in stored else LOAD_WEIGHT
            for operand in set(node.inputs)
        )
        if isinstance(node, Map):
            weights[node] = min(node.weight + node.taps * reads, MAX_CODE)
        else:
            is_literal = isinstance(node, Constant) and node.is_uniform
            weights[node] = reads if isinstance(node, View) else 0 if is_literal else LOAD_WEIGHT
    return weights


def _inline(node: Node, uses: dict[object, Use], cone_weight: int, items: int) -> bool:
    if any(use.depth >= MAX_DEPTH for use in uses.values()):
        return False
    copies = sum(use.copies for use in uses.values())
    repeats = sum(use.evaluations for use in uses.values()) - node.size
    if isinstance(node, View):
        return len(uses) <= MAX_DEPTH and not (node.scatters and repeats > 2 * node.size)
    assert isinstance(node, Map)
    if repeats <= 0:
        return copies == 1 or copies * max(node.weight, node.taps) <= MAX_CODE
    extra = max(cone_weight - LOAD_WEIGHT, 1)
    is_cheaper = repeats * extra * items <= node.size * items * STORE_WEIGHT + STEP_WEIGHT
    return is_cheaper and (copies - 1) * extra <= MAX_CODE // 3


def _pass_on(node: Node, uses: dict[Node, dict[object, Use]]) -> None:
    for position, operand in enumerate(node.inputs):
        for site, use in uses[node].items():
            if isinstance(node, Reduce | Matmul):
                uses[operand][node, position] = Use(operand.size)
            elif node.is_aligned(operand):
                depth = max(use.depth + 1, uses[operand].get(site, use).depth)
                uses[operand][site] = use._replace(depth=depth)
            else:
                taps = node.taps if isinstance(node, Map) else 1
                uses[operand][site, node, position] = Use(
                    use.evaluations * taps, use.copies * taps, use.depth + 1
                )


def _limit_operands(order: Sequence[Node], stored: set[Node], in_epilogue: set[Node]) -> None:
    """Store the inputs of each node that would otherwise read too many tensors."""
    fused_reads: dict[Node, set[Node]] = {}

    def reads(node: Node) -> set[Node]:
        return set().union(*({n} if n in stored else fused_reads[n] for n in node.inputs))

    for node in order:
        if isinstance(node, Map) and len(reads(node)) > MAX_OPERANDS:
            stored.update(n for n in node.inputs if n.inputs and n not in in_epilogue)
        is_loaded = isinstance(node, Input) or (isinstance(node, Constant) and not node.is_uniform)
        fused_reads[node] = {node} if is_loaded else reads(node)


def _separable_operand(
    anchor: Node | None, stored: set[Node], uses: dict[Node, dict[object, Use]]
) -> Node | None:
    if not isinstance(anchor, Matmul):
        return None
    node = anchor.inputs[0]
    while isinstance(node, View) and node not in stored:
        node = node.inputs[0]
    return node if isinstance(node, Map) and node not in stored and len(uses[node]) == 1 else None
