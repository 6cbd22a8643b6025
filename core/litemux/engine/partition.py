"""Cut a static graph into as few pieces as its ops' places allow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from litemux.errors import CompileError
from litemux.graph.ir import Graph, Op, Tensor
from litemux.plugin import PartitionOptions
from litemux.work import total_flops

# An island must also do this much arithmetic for each byte that it copies.
_FLOPS_PER_COPIED_BYTE = 4


class Role(StrEnum):
    BACKEND = "backend"
    CPU = "cpu"
    NUMPY = "numpy"


Places = dict[Op, tuple[Role, str]]  # the ops that the backend does not run, each with its reason


@dataclass(frozen=True)
class Piece:
    role: Role
    graph: Graph


def partition(graph: Graph, places: Places, limits: PartitionOptions | None, insist: bool) -> list[Piece]:
    """Return pieces in execution order, adding to `places` the ops that must join the CPU.

    With `insist`, the backend keeps its largest island however small.
    """
    tied = _tied_by_state(graph, places)
    pieces = _cut(graph, places, tied)
    while limits and len(pieces) > 1 and (dropped := _unwanted(pieces, limits, insist)):
        places.update(dropped)
        pieces = _cut(graph, places, tied)
    return pieces


def _tied_by_state(graph: Graph, places: Places) -> list[Op]:
    """Return the ops that must share one interpreter: those with common state, and all between them."""
    users = Counter(tensor for op in graph.ops for tensor in set(op.operands) if tensor.is_variable)
    sharing = {op for op in graph.ops if op.stateful and [users[t] for t in op.operands].count(1) == 0}
    sharing.update(op for op in graph.ops if any(users[tensor] > 1 for tensor in op.operands))
    if not sharing or not places:
        return []
    after: set[Tensor] = set()
    for op in graph.ops:
        if op in sharing or not after.isdisjoint(op.operands):
            after.update(op.outputs)
    before: set[Tensor] = set()
    tied = []
    for op in reversed(graph.ops):
        if op in sharing or not (before.isdisjoint(op.outputs) or after.isdisjoint(op.outputs)):
            before.update(op.operands)
            tied.append(op)
    if blocking := [op.label for op in tied if op in places and places[op][0] is Role.NUMPY]:
        raise CompileError(f"{blocking[0]} runs in numpy, but lies between ops that share state")
    if any(op in places for op in tied):
        for op in tied:
            places.setdefault(op, (Role.CPU, "lies between ops that share state"))
    return tied[::-1]


def _cut(graph: Graph, places: Places, tied: Sequence[Op]) -> list[Piece]:
    together = set(tied)
    units = [[op] for op in graph.ops if op not in together] + [list(tied)] * bool(tied)
    roles = [places[unit[0]][0] if unit[0] in places else Role.BACKEND for unit in units]
    producer = {tensor: number for number, unit in enumerate(units) for op in unit for tensor in op.outputs}
    needs = [
        {producer[tensor] for op in unit for tensor in op.operands if tensor in producer} - {number}
        for number, unit in enumerate(units)
    ]
    turns = list(dict.fromkeys(roles))
    orders = [turns[start:] + turns[:start] for start in range(len(turns))]
    stages = min((_stages(roles, needs, order) for order in orders), key=len, default=[])
    position = {op: index for index, op in enumerate(graph.ops)}
    groups = [
        sorted((op for unit in stage for op in units[unit]), key=position.__getitem__) for stage in stages
    ]
    keep = set(graph.outputs).union(*(Graph.of(ops).inputs for ops in groups))
    return [Piece(roles[stage[0]], Graph.of(ops, keep)) for stage, ops in zip(stages, groups, strict=True)]


def _stages(roles: Sequence[Role], needs: Sequence[set[int]], order: Sequence[Role]) -> list[list[int]]:
    """The roles take turns, and each runs all that it can. Every edge leads forward, so no cycle can form."""
    readers: list[list[int]] = [[] for _ in needs]
    ready: dict[Role, list[int]] = {role: [] for role in order}
    missing = [len(needed) for needed in needs]
    for unit, needed in enumerate(needs):
        for other in needed:
            readers[other].append(unit)
        if not needed:
            ready[roles[unit]].append(unit)
    stages = []
    while any(ready.values()):
        for role in order:
            for unit in ready[role]:  # which grows meanwhile
                for reader in readers[unit]:
                    missing[reader] -= 1
                    if not missing[reader]:
                        ready[roles[reader]].append(reader)
            if ready[role]:
                stages.append(ready[role])
                ready[role] = []
    return stages


def _unwanted(pieces: Sequence[Piece], limits: PartitionOptions, insist: bool) -> Places:
    islands = [piece.graph for piece in pieces if piece.role is Role.BACKEND]
    dropped: Places = {}
    for rank, island in enumerate(sorted(islands, key=lambda island: -total_flops(island.ops))):
        copied = sum(tensor.nbytes for tensor in (*island.inputs, *island.outputs))
        least = limits.min_partition_flops and max(
            limits.min_partition_flops, _FLOPS_PER_COPIED_BYTE * copied
        )
        if limits.max_partitions and rank >= limits.max_partitions:
            reason = f"past max_partitions={limits.max_partitions}"
        elif total_flops(island.ops) < least and not (insist and rank == 0):
            reason = "too little work to pay for the copies"
        else:
            continue
        dropped.update(dict.fromkeys(island.ops, (Role.CPU, reason)))
    return dropped
