"""A placement in a form that the cache can hold, so that a later load parses and rewrites nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from litemux.cache import digest
from litemux.engine.job import Choice, Job, Shapes
from litemux.graph.ir import Graph, Op, Tensor
from litemux.source import tensor_from_json, tensor_to_json
from litemux.work import shareable_flops


class Step(NamedTuple):
    """One runner's share. Values are numbered, the model's inputs first."""

    role: str  # "backend", "cpu" or "numpy"
    graph: Graph
    inputs: list[int]
    outputs: list[int]
    flops: int  # that threads could share
    is_awkward: bool  # so that only the plainest kernels will do
    ops: list[tuple[list[int], str | None]]  # each one's sources, and why the backend does not run it


class Layout(NamedTuple):
    steps: list[Step]
    outputs: list[int]
    output_shapes: Shapes
    whole: bool  # the one step is the file's own graph, which takes inputs of any shape


class DeferredGraph(Graph):
    """A graph whose ops are worked out only if someone looks at them."""

    def __init__(self, job: Job, stored: dict[str, Any], whole: bool, make: Callable[[], Graph]) -> None:
        tensors = {number: tensor_from_json(tensor) for number, tensor in stored["tensors"]}
        self.inputs = [tensors[number] for number in stored["inputs"]]
        self.outputs = [tensors[number] for number in stored["outputs"]]
        vars(self).update(digest=stored["digest"], stateful=stored["stateful"])
        self._job, self._whole, self._make = job, whole, make

    @cached_property
    def ops(self) -> list[Op]:  # type: ignore[override]
        graph = self._make()
        ends = zip((*graph.inputs, *graph.outputs), (*self.inputs, *self.outputs), strict=True)
        own: dict[Any, Tensor] = dict(ends)
        for made, stub in own.items():
            stub.data = made.data
        return [
            replace(
                op, inputs=[own.get(t, t) for t in op.inputs], outputs=[own.get(t, t) for t in op.outputs]
            )
            for op in graph.ops
        ]

    def to_tflite(self) -> bytes:
        return self._bytes

    @cached_property
    def _bytes(self) -> bytes:
        job = self._job
        is_file = self._whole and job.entry.subgraph == 0
        if is_file and not job.source.repaired:
            return job.source.data
        data = job.cache.get("graph", [self.digest])
        if data is None:
            data = job.source.parsed.data if is_file else self._make().to_tflite()
            job.cache.put("graph", [self.digest], data)
        return data


def lay_out(job: Job, choice: Choice, shapes: Shapes, device: str) -> Layout:
    @cache
    def placed() -> Any:
        from litemux.engine.placement import place

        return place(job, choice, shapes)

    # What a CPU backend takes depends on neither its options nor the machine.
    how = replace(choice, options=choice.backend.Options.model_construct()) if choice.on_cpu else choice
    around = choice.rewrite, shapes, device, len(job.settings.backends) == 1, job.fallbacks[0].backend.name
    key = (*job.key, how.key, repr(around))
    stored = None if job.has_foreign_shapes else job.cache.get_json("placement", key)
    if stored is None:
        stored = _describe(job, *placed())
        job.cache.put_json("placement", key, stored)

    def step(index: int, found: dict[str, Any]) -> Step:
        graph = DeferredGraph(job, found, stored["whole"], lambda: placed()[1][index].graph)
        return Step(
            found["role"],
            graph,
            found["inputs"],
            found["outputs"],
            found["flops"],
            found["is_awkward"],
            found["ops"],
        )

    steps = [step(index, found) for index, found in enumerate(stored["steps"])]
    return Layout(steps, stored["outputs"], tuple(map(tuple, stored["output_shapes"])), stored["whole"])


def _describe(job: Job, graph: Graph, pieces: list[Any], places: Any) -> dict[str, Any]:
    ends = dict.fromkeys((*graph.inputs, *(tensor for piece in pieces for tensor in piece.graph.outputs)))
    number = {tensor: index for index, tensor in enumerate(ends)}
    whole = graph is job.graph
    steps = [
        {
            "role": piece.role.value,
            "digest": digest(job.key) if whole else piece.graph.digest,
            "stateful": piece.graph.stateful,
            "tensors": [(number[t], tensor_to_json(t)) for t in (*piece.graph.inputs, *piece.graph.outputs)],
            "inputs": [number[tensor] for tensor in piece.graph.inputs],
            "outputs": [number[tensor] for tensor in piece.graph.outputs],
            "flops": shareable_flops(piece.graph.all_ops()),
            "is_awkward": piece.role == "cpu" and _is_awkward(piece.graph, job.fallbacks[0]),
            "ops": [(op.sources, places[op][1] if op in places else None) for op in piece.graph.ops],
        }
        for piece in pieces
    ]
    outputs = [number[tensor] for tensor in graph.outputs]
    return {
        "whole": whole,
        "steps": steps,
        "outputs": outputs,
        "output_shapes": [t.shape for t in graph.outputs],
    }


def _is_awkward(graph: Graph, host: Choice) -> bool:
    """Only the plainest kernels take every op and shape, and a piece has one backend for good."""
    return any(tensor.dynamic for tensor in graph.tensors()) or bool(host.backend.claim(graph, host.options))
