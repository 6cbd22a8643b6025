"""Latency measurement, for `litemux bench` and the benchmark scripts."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

Feed = TypeVar("Feed")

_ROUNDS = 5
_MIN_RUNS_PER_ROUND = 2
_WARM_UP_SHARE = 0.15


@dataclass(frozen=True)
class Latency:
    """Seconds per call."""

    minimum: float
    median: float
    p90: float
    p99: float
    runs: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        minimum, median, p90, p99 = np.percentile(samples, [0, 50, 90, 99]).tolist()
        return cls(minimum, median, p90, p99, len(samples))


def measure(call: Callable[[Feed], object], feeds: Sequence[Feed], seconds: float = 1.0) -> Latency:
    """Time `call(feed)` for about `seconds`, going round the feeds."""
    return compare({"": call}, feeds, seconds)[""]


def compare(
    calls: Mapping[str, Callable[[Feed], object]], feeds: Sequence[Feed], seconds: float = 1.0
) -> dict[str, Latency]:
    """Time each call for about `seconds`. They take turns, so that drift in the machine meets all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    turn = seconds / _ROUNDS
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            # Every turn warms up again: the previous call has taken the caches and its threads still spin.
            _sample(call, feeds, turn * _WARM_UP_SHARE, min_runs=1)
            samples[name] += _sample(call, feeds, turn, _MIN_RUNS_PER_ROUND)
    return {name: Latency.of(times) for name, times in samples.items()}


def _sample(
    call: Callable[[Feed], object], feeds: Sequence[Feed], seconds: float, min_runs: int
) -> list[float]:
    times = []
    deadline = time.perf_counter() + seconds
    for feed in itertools.cycle(feeds):
        start = time.perf_counter()
        call(feed)
        end = time.perf_counter()
        times.append(end - start)
        if end > deadline and len(times) >= min_runs:
            break
    return times
