"""The compiler's segments of a model: joined into one graph for loading, and cut again for the devices."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from litemux.plugin import Graph, ModelError, Op, Tensor

CUSTOM_OP = "edgetpu-custom-op"


def join_segments(segments: Iterable[Any]) -> bytes:
    """Return one model made of a model's segments, given as paths or bytes.

    Paths with the compiler's names (`*_segment_I_of_N_edgetpu.tflite`) may come in any order. A segment's
    inputs are found by name among the first one's inputs and the earlier ones' outputs.
    """
    from litemux.plugin.model import read_graph

    graphs = [read_graph(segment) for segment in _in_order(segments)]
    known = {tensor.name: tensor for tensor in graphs[0].inputs}
    ops: list[Op] = []
    for number, graph in enumerate(graphs):
        joints = {tensor: _find(tensor, known, number) for tensor in graph.inputs}
        ops += [op.on(joints) for op in graph.ops]
        known |= {tensor.name: joints.get(tensor, tensor) for tensor in graph.outputs}
    used = {tensor for op in ops for tensor in op.operands}
    early = [tensor for graph in graphs[:-1] for tensor in graph.outputs if known[tensor.name] not in used]
    outputs = dict.fromkeys(known[tensor.name] for tensor in (*graphs[-1].outputs, *early))
    return Graph(graphs[0].inputs, list(outputs), ops).to_tflite()


def _in_order(segments: Iterable[Any]) -> list[Any]:
    if isinstance(segments, str | bytes | os.PathLike) or not (given := list(segments)):
        raise ModelError("join_segments takes a list of a model's segments")
    names = [str(item) if isinstance(item, str | os.PathLike) else "" for item in given]
    marks = [re.search(r"segment_(\d+)_of_(\d+)_edgetpu\.tflite$", name) for name in names]
    places = [(int(mark[1]), int(mark[2])) for mark in marks if mark]
    if len(places) < len(given):
        return given
    count = places[0][1]
    if len(given) != count or sorted(places) != [(number, count) for number in range(count)]:
        raise ModelError(f"a model of {count} segments needs each of them once, but got: {', '.join(names)}")
    return [given[places.index(place)] for place in sorted(places)]


def _find(tensor: Tensor, known: dict[str, Tensor], segment: int) -> Tensor:
    found = known.get(tensor.name)
    if found is None or (found.shape, found.dtype) != (tensor.shape, tensor.dtype):
        raise ModelError(
            f"segment {segment} reads {tensor.name!r} ({tensor.dtype} {list(tensor.shape)}), which no "
            "earlier segment makes: give the segments of one model, in order"
        )
    return found


def split(graph: Graph) -> list[Graph]:
    """Cut before each Edge TPU op but the first."""
    cuts = [number for number, op in enumerate(graph.ops) if op.type == CUSTOM_OP][1:]
    if not cuts or not {t for op in graph.ops for t in op.outputs}.issuperset(graph.outputs):
        return [graph]
    stages = []
    for start, end in pairwise([0, *cuts, len(graph.ops)]):
        needed = {*graph.outputs, *(tensor for op in graph.ops[end:] for tensor in op.operands)}
        stages.append(Graph.of(graph.ops[start:end], needed))
    return stages
