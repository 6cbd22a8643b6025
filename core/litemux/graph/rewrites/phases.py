"""Turns a space-to-depth that is spelled as strided slices, as in YOLO's first layer, into a transpose."""

import itertools
from dataclasses import replace

from litemux.graph.ir import Op, Tensor, reshape
from litemux.graph.rewrites.engine import Upstream, keeps_encoding, merged_sources
from litemux.graph.rewrites.transposes import transpose

_LARGEST_RANK = 6


def join_phases(op: Op, upstream: Upstream) -> list[Op] | None:
    """Replace a concatenation of every phase of a grid, such as x[0::2], x[1::2]."""
    if (
        op.type != "CONCATENATION"
        or op.options["fused_activation_function"] != "NONE"
        or not keeps_encoding(op)
    ):
        return None
    traces = [_trace(part, upstream) for part in op.operands]
    source, ranges, _ = traces[0]
    steps = [chosen.step for chosen in ranges]
    axis, result = op.options["axis"] % len(steps), op.outputs[0]
    strided = [i for i, step in enumerate(steps) if step > 1]
    if not strided or axis in strided or len(steps) + len(strided) > _LARGEST_RANK:
        return None
    if any(size % step for size, step in zip(source.shape, steps, strict=True)):
        return None

    def grid(order: tuple[int, ...]) -> list[tuple[Tensor, list[range]]]:
        phases = (
            dict(zip(order, at, strict=True)) for at in itertools.product(*(range(steps[i]) for i in order))
        )
        return [
            (source, [range(at.get(i, 0), n, steps[i]) for i, n in enumerate(source.shape)]) for at in phases
        ]

    found = [trace[:2] for trace in traces]
    if not (
        order := next((order for order in itertools.permutations(strided) if grid(order) == found), None)
    ):
        return None
    # Each strided axis is split into (position, phase). The joined axis is made last, where convolutions
    # want it, and then moved to its place by a transpose that is likely to cancel.
    sizes = {(i, False): n // steps[i] for i, n in enumerate(source.shape)} | {
        (i, True): steps[i] for i in strided
    }
    split, others = sorted(sizes), [i for i in range(len(steps)) if i != axis]
    wanted = [*((i, False) for i in others), *((i, True) for i in order), (axis, False)]
    cut, moved = (
        replace(result, shape=tuple(map(sizes.__getitem__, keys)), index=-1) for keys in (split, wanted)
    )
    joined = replace(result, shape=tuple(result.shape[i] for i in (*others, axis)), index=-1)
    sources = merged_sources(op, *(slicer for _, _, slicers in traces for slicer in slicers))
    return [
        reshape(source, cut, sources),
        transpose(cut, [split.index(key) for key in wanted], moved, sources),
        reshape(moved, joined, sources),
        transpose(joined, [[*others, axis].index(i) for i in range(len(steps))], result, sources),
    ]


def _trace(tensor: Tensor, upstream: Upstream) -> tuple[Tensor, list[range], list[Op]]:
    """The tensor that plain strided slices took this one from, their range on each axis, and those ops."""
    op = upstream.producer(tensor, "STRIDED_SLICE")
    bounds = [op.value(position) for position in (1, 2, 3)] if op else []
    columns = [
        values.tolist() for values in bounds if values is not None and values.size == len(tensor.shape)
    ]
    if (
        not op
        or len(columns) < 3
        or any(op.options.values())
        or min(columns[2]) < 1
        or not keeps_encoding(op)
    ):
        return tensor, [range(size) for size in tensor.shape], []
    source, ranges, slicers = _trace(op.operands[0], upstream)
    chosen = [outer[start:stop:step] for outer, start, stop, step in zip(ranges, *columns, strict=True)]
    return source, chosen, [*slicers, op]
