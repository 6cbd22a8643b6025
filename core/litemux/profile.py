"""Time per op or launch."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from litemux.engine.engine import Engine
from litemux.engine.layout import Step
from litemux.engine.plan import Plan
from litemux.engine.pool import Pool, run
from litemux.errors import InputError
from litemux.graph.ir import Array, Graph, Op
from litemux.plugin import Profiling, Timing
from litemux.report import table
from litemux.source import Entry
from litemux.specs import TensorSpec
from litemux.work import flops


@dataclass(frozen=True)
class Profile:
    backend: str
    device: str
    timings: Sequence[Timing]

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.timings)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "seconds": self.seconds}

    def chrome_trace(self) -> dict[str, Any]:
        """The steps end to end, to save as JSON for Perfetto or chrome://tracing."""
        place = {"pid": 0, "tid": 0}
        title = {"name": f"{self.backend} on {self.device}"}
        events: list[dict[str, Any]] = [{"name": "process_name", "ph": "M", **place, "args": title}]
        start = 0.0
        for timing in self.timings:
            span = {"ts": start * 1e6, "dur": timing.seconds * 1e6}
            details = {"ops": list(timing.ops), "bytes": timing.bytes_moved, "flops": timing.flops}
            events.append({"name": timing.name, "ph": "X", **place, **span, "args": details})
            start += timing.seconds
        return {"traceEvents": events}

    def __str__(self) -> str:
        rows = [("us", "GB/s", "GFLOP/s", "step", "ops")]
        for t in self.timings:
            moved, done = (
                f"{amount / t.seconds / 1e9:.1f}" if t.seconds else "" for amount in (t.bytes_moved, t.flops)
            )
            rows.append((f"{t.seconds * 1e6:.1f}", moved, done, t.name, " ".join(map(str, t.ops))))
        return table([*rows, (f"{self.seconds * 1e6:.1f}", "", "", "total", "")])


def profile(
    engine: Engine, entry: Entry, specs: Sequence[TensorSpec], inputs: Sequence[Array] | None, runs: int
) -> Profile:
    if runs < 1:
        raise InputError(f"runs must be at least 1, not {runs}")
    if inputs is None:
        inputs = [spec.sample(np.random.default_rng(0)) for spec in specs]
    shapes = tuple(array.shape for array in inputs)
    with ExitStack() as scratch:
        if engine.job.stateful:
            job = replace(engine.job, entry=entry)
            plan = scratch.enter_context(closing(Plan(job, engine.latest.choice, shapes).start()))
        else:
            plan = engine.plan(shapes)
        values = dict(enumerate(inputs))
        timings: list[Timing] = []
        for step, pool in zip(plan.layout.steps, plan.pools, strict=True):
            arrays = [values[value] for value in step.inputs]
            values.update(zip(step.outputs, pool.call(run, arrays), strict=True))
            timings += _time_step(plan, step, pool, arrays, runs)
        return Profile(plan.choice.backend.name, plan.device, timings)


def _time_step(plan: Plan, step: Step, pool: Pool, inputs: Sequence[Array], runs: int) -> Sequence[Timing]:
    if isinstance(pool.first, Profiling):
        return list(pool.call(lambda runner, _: runner.profile(inputs, runs)))
    if step.role != "numpy" and plan.host(step).on_cpu:
        graph = plan.job.resolve(plan.shapes) if plan.layout.whole else step.graph
        if not any(tensor.dtype.kind == "V" for tensor in graph.tensors()):  # a resource cannot be handed on
            return list(_time_ops(plan, step, graph, inputs, runs))
    return [_timing(step.graph.ops, _median(lambda: pool.call(run, inputs), runs))]


def _time_ops(plan: Plan, step: Step, graph: Graph, inputs: Sequence[Array], runs: int) -> Iterator[Timing]:
    """LiteRT has no clock that Python can read, so each op runs as a model of its own, copies included."""
    host = plan.host(step)
    options = plan.options if step.role == "backend" else host.backend.pool(host.options, step.flops)[0]
    values = dict(zip(graph.inputs, inputs, strict=True))
    for op in graph.ops:
        alone = Graph.of([op])
        arrays = [values[tensor] for tensor in alone.inputs]
        with closing(host.backend.compile(alone, options, plan.job.context)) as runner:
            values.update(zip(alone.outputs, runner.run(arrays), strict=True))
            yield _timing([op], _median(lambda: runner.run(arrays), runs))  # noqa: B023


def _timing(ops: Sequence[Op], seconds: float) -> Timing:
    name = ops[0].type if len(ops) == 1 else f"{len(ops)} ops"
    sources = tuple(sorted({source for op in ops for source in op.sources}))
    moved = sum(tensor.nbytes for op in ops for tensor in (*op.operands, *op.outputs))
    return Timing(name, sources, seconds, moved, sum(map(flops, ops)))


def _median(call: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
