"""Time one choice of backend, here or in a worker process."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from litemux.cache import DiskCache
from litemux.config import Settings
from litemux.engine.job import Choice, Job
from litemux.engine.plan import Plan
from litemux.errors import CompileError, Unavailable
from litemux.plugin import Array, Backend, Device, Options
from litemux.registry import probe, registry
from litemux.source import Source

_SECONDS = 0.1
_MOST_RUNS = 200
_TOO_SLOW_TO_REPEAT = 0.5

Measurement = tuple[float, Sequence[Array], str]  # seconds for a call, the first call's outputs, the device


def time_choice(job: Job, choice: Choice, inputs: Sequence[Array], to_beat: float = math.inf) -> Measurement:
    plan = Plan(job, choice, job.shapes)
    if choice.rewrite and sum(len(step.ops) for step in plan.layout.steps) >= len(job.entry.op_types):
        raise CompileError("the rewrites remove no op")
    with closing(plan.start()):
        began = time.perf_counter()
        outputs = [array.copy() for array in plan.run(inputs)]
        first = time.perf_counter() - began
        times = sorted(_repeat(plan, inputs, to_beat)) if first < _TOO_SLOW_TO_REPEAT else [first]
    # The better half, since other programs can only add time.
    return statistics.median(times[: (len(times) + 1) // 2]), outputs, plan.device


def _repeat(plan: Plan, inputs: Sequence[Array], to_beat: float) -> list[float]:
    times: list[float] = []
    spent = 0.0
    while spent < _SECONDS and len(times) < _MOST_RUNS:
        began = time.perf_counter()
        plan.run(inputs)
        times.append(time.perf_counter() - began)
        spent += times[-1]
        if spent > 6 * to_beat and min(times) > 2 * to_beat:
            break
    return times


class DeviceTrial:
    """Lives in a worker process, so that the caller's never starts a driver that it will not use."""

    def __init__(self, backend: Backend, options: Options) -> None:
        self._choice = Choice(backend, backend.trial_options(options))

    def find(self) -> Device:
        backend = self._choice.backend
        device = probe(backend, self._choice.options)[0]
        if device.kind == "cpu" and backend.name in registry().built_in:
            raise Unavailable(f"its only device is the CPU ({device.name})")
        return device

    def time(
        self,
        data: bytes,
        entry: int,
        settings: Settings,
        cache: DiskCache,
        ops: Mapping[str, Any],
        inputs: Sequence[Array],
    ) -> Measurement:
        source = Source(data, "the model", cache)
        return time_choice(Job(source, source.entries[entry], settings, cache, ops), self._choice, inputs)
