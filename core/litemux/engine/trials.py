"""The measurements behind `auto`, each on runners of its own, so that no model's state is disturbed."""

import math
import pickle
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from litemux.engine.job import Choice, Job, progress
from litemux.engine.stopwatch import DeviceTrial, time_choice
from litemux.errors import DeviceError, LitemuxError, Unavailable
from litemux.graph.ir import Array
from litemux.graph.oracle import MODEL_BOUND, distance, model_bounds, model_gaps, oracle
from litemux.plugin.cpus import allowed_cpus, cpu_count, foreign_cpu_seconds
from litemux.plugin.options import portable
from litemux.registry import registry
from litemux.report import Trial
from litemux.worker import Worker, WorkerTimeout

_CPU_SECONDS = 1.0  # after which no further CPU variant starts
_ALL_SECONDS = 13.0
_WORTH_A_DEVICE = 0.35e-3  # seconds: a device's copies and launches take most of that
_MOST_ELEMENTS = 1 << 26
_WORTH_A_REWRITE = 50e-6
_BUSY_CORES = 0.25  # of those that the process could use, taken by others
# A later candidate must win by more than the noise.
_CPU_MARGIN, _DEVICE_MARGIN = 0.97, 0.9


@dataclass(frozen=True)
class _Result:
    choice: Choice
    seconds: float
    outputs: Sequence[Array]


def measure(job: Job, candidates: Sequence[Choice]) -> dict[str, Any]:
    """Return the decision as JSON. It is not `lasting` if a busy machine or a fault had a say in it."""
    contest = _Contest(job)
    on_cpu = [choice for choice in candidates if choice.on_cpu]
    devices = [choice for choice in candidates if not choice.on_cpu]
    taken = foreign_cpu_seconds()
    best = contest.best_on_cpu(on_cpu) if _measurable(job) else None
    unneeded = len(allowed_cpus()) - cpu_count()
    contest.lasting = foreign_cpu_seconds() - taken < (unneeded + _BUSY_CORES) * max(contest.elapsed, 0.2)
    winners = [best.choice] if best else []
    for choice in devices:
        if best is None:
            contest.reasons[choice.backend.name] = "the model cannot be measured on made-up inputs"
        elif (result := contest.on_device(choice, best)) and contest.beats(result, best, _DEVICE_MARGIN):
            best = result
            winners.insert(0, result.choice)
    ranking = {choice.backend.name: choice for choice in winners}
    ranking |= {choice.backend.name: choice for choice in on_cpu if choice.backend.name not in ranking}
    contest.reasons.pop(next(iter(ranking)), None)
    return {
        "ranking": [
            (name, {"variant": choice.variant, "rewrite": choice.rewrite, "device": choice.device})
            for name, choice in ranking.items()
        ],
        "passed_over": list(contest.reasons.items()),
        "trials": list(map(asdict, contest.trials)),
        "lasting": contest.lasting,
    }


def _measurable(job: Job) -> bool:
    """A loop may never end on made-up inputs, and huge ones would outlast the trial's time or memory."""
    elements = sum(math.prod(spec.shape) for spec in (*job.entry.inputs, *job.entry.outputs))
    return not (job.entry.loops or job.shares_state or elements > _MOST_ELEMENTS)


class _Contest:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.trials: list[Trial] = []
        self.reasons: dict[str, str] = {}
        self.lasting = True
        self._began = time.perf_counter()
        self._expected: Sequence[Array] = ()
        self._has_gpu = False

    @cached_property
    def inputs(self) -> list[Array]:
        rng = np.random.default_rng(0)
        return [spec.sample(rng) for spec in self.job.entry.inputs]

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    def best_on_cpu(self, choices: Sequence[Choice]) -> _Result | None:
        """The first backend that works sets the answer. Then one thing changes at a time."""
        best = None
        for choice in choices:
            first, *variants = choice.backend.variants(choice.options, self.job.entry.flops)
            if best:
                best = self._challenge(best, replace(choice, variant=first))
            elif best := self._on_cpu(replace(choice, variant=first)):
                self._expected = best.outputs
                if best.seconds > _WORTH_A_REWRITE and not self.job.stateful:
                    best = self._challenge(best, replace(best.choice, rewrite=True))
                for variant in variants:
                    best = self._challenge(best, replace(best.choice, variant=variant))
        return best

    def on_device(self, choice: Choice, best: _Result) -> _Result | None:
        name, job = choice.backend.name, self.job
        if self._has_gpu and name in registry().built_in:
            self.reasons[name] = "another backend already serves the GPU"
        elif best.choice.on_cpu and best.seconds < _WORTH_A_DEVICE:
            self.reasons[name] = f"the model is too small to gain: {best.seconds * 1e3:.3f} ms on the CPU"
        elif lack := job.cache.get("absent", [choice.key]):
            self.reasons[name] = lack.decode()
        else:
            try:
                return self._in_worker(choice)
            except LitemuxError as error:
                self.reasons[name] = str(error)
                self.lasting &= isinstance(error, WorkerTimeout) or not isinstance(error, DeviceError)
        return None

    def beats(self, result: _Result, best: _Result, margin: float) -> bool:
        winner, loser = (result, best) if result.seconds < margin * best.seconds else (best, result)
        if winner is result and not self._agrees(result.outputs):
            self.reasons[result.choice.backend.name] = f"its outputs disagree with {self.trials[0].backend}'s"
            return False
        self.reasons[loser.choice.backend.name] = (
            f"no faster: {loser.seconds * 1e3:.3f} ms against {winner.seconds * 1e3:.3f} ms"
        )
        return winner is result

    def _challenge(self, best: _Result, choice: Choice) -> _Result:
        if self.elapsed > _CPU_SECONDS:
            self.reasons.setdefault(choice.backend.name, "no time was left to measure it")
            return best
        result = self._on_cpu(choice, best.seconds)
        if result and result.seconds < best.seconds and choice.rewrite == best.choice.rewrite:
            # The likelier candidate lost. A moment's disturbance is enough for that, so it gets a rematch.
            best = min(best, self._on_cpu(best.choice) or best, key=lambda found: found.seconds)
        return result if result and self.beats(result, best, _CPU_MARGIN) else best

    def _on_cpu(self, choice: Choice, to_beat: float = float("inf")) -> _Result | None:
        progress("measuring %s", choice.backend.name)
        try:
            return self._record(choice, *time_choice(self.job, choice, self.inputs, to_beat))
        except LitemuxError as error:
            self.reasons.setdefault(choice.backend.name, str(error))
            return None

    def _in_worker(self, choice: Choice) -> _Result:
        job, backend = self.job, choice.backend
        progress("looking for a device for %s", backend.name)
        name, options = f"the trial of {backend.name}", portable(choice.options)
        with Worker(DeviceTrial, backend, options, name=name, timeout=self._left()) as worker:
            try:
                device = worker.call("find", timeout=self._left())
            except Unavailable as error:
                job.cache.put("absent", [choice.key], str(error).encode())
                raise
            self._has_gpu |= device.kind == "gpu"
            try:
                pickle.dumps(job.given_ops)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise Unavailable(
                    "the custom ops cannot be sent to a worker process", "name the backend"
                ) from error
            progress("measuring %s on %s", backend.name, device.name)
            entry = job.source.entries.index(job.entry)
            model = job.source.data, entry, job.settings, job.cache, job.given_ops
            seconds, outputs, _ = worker.call("time", *model, self.inputs, timeout=self._left())
        return self._record(replace(choice, device=device.name), seconds, outputs, device.name)

    def _left(self) -> float:
        return max(0.1, round(_ALL_SECONDS - self.elapsed, 1))

    def _record(self, choice: Choice, seconds: float, outputs: Sequence[Array], device: str) -> _Result:
        self.trials.append(Trial(choice.backend.name, dict(choice.variant), choice.rewrite, seconds, device))
        return _Result(choice, seconds, outputs)

    def _agrees(self, outputs: Sequence[Array]) -> bool:
        graph = self.job.graph
        rows = zip(graph.outputs, outputs, self._expected, strict=True)
        if all(distance(found, expected, t.quantization) <= MODEL_BOUND for t, found, expected in rows):
            return True
        # On noise LiteRT's own kernels lie far apart for some models. Only the slow oracle can then judge.
        try:
            return all(gap.ok for gap in model_gaps(graph, outputs, *self._oracle))
        except LitemuxError:
            return False

    @cached_property
    def _oracle(self) -> tuple[list[Array], list[float]]:
        job = self.job
        expected = oracle(job.graph, self.inputs, job.numpy_ops)
        return expected, model_bounds(job.graph, self.inputs, expected, job.numpy_ops)
