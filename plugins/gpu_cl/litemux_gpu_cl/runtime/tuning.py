"""Finds each layer's fastest choice by measuring it in its place in the whole model.

Building is what takes time, so every round tries one new choice for each kind of layer at once.
"""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyopencl as cl

from litemux.plugin import Array, Cache, InputError
from litemux_gpu_cl.compiler.assembly import Assembler
from litemux_gpu_cl.compiler.choices import Choice, LayerChoices
from litemux_gpu_cl.compiler.plan import Artifact, Slot
from litemux_gpu_cl.runtime.chain import Chain, Stalled
from litemux_gpu_cl.runtime.compilers import Compilers
from litemux_gpu_cl.runtime.executable import Executable, link
from litemux_gpu_cl.runtime.launches import Launches

JOINING_COST = 0.5  # rounds that each further program adds to a build of them all as one
CHAIN_RUNS, LAUNCH_RUNS = 25, 5
# How far a round's outputs may lie from those of the untuned model. Only the order of sums differs.
TOLERANCES = {"fp32": 5e-4, "fp16": 2e-2, "half": 2e-2}
# A choice must win by this much, so that noise does not pick it.
MARGIN = 0.985

Built = tuple[Artifact, Executable]


class Tuner:
    def __init__(
        self, assembler: Assembler, compilers: Compilers, cache: Cache, progress: Callable[[str], None]
    ) -> None:
        self._assembler, self._compilers, self._cache, self._progress = assembler, compilers, cache, progress
        self._seconds: dict[str, dict[Choice, float]] = defaultdict(dict)
        self._expected: Sequence[Array] | None = None

    def build(self, budget: float, started: float) -> Built:
        """Return the best plan that can be found until `budget` seconds after `started`."""
        choices, settled = self._recall(budget)
        begun = time.monotonic()
        built = first = self._build(choices)
        if not budget or not self._measure(first, choices):
            return first
        open_kinds = {key: layer for key, layer in self._assembler.kinds.items() if key not in settled}
        best, rounds = dict(choices), 1

        def has_time_for(more_rounds: float) -> bool:
            now = time.monotonic()
            return now + more_rounds * (now - begun) / rounds < started + budget

        # One program takes longer to build than several, but a chain of it is one launch.
        joining = 1 + JOINING_COST * (first[0].plan.programs - 1)
        joins = self._assembler.mode.chained and first[0].plan.programs > 1 and has_time_for(joining)
        while has_time_for(1 + (joining if joins else 1)):
            fresh = {key: choice for key, layer in open_kinds.items() if (choice := self._next(layer))}
            if not fresh:
                break
            self._progress(
                f"tuning, round {rounds} ({time.monotonic() - started:.0f} of at most {budget:.0f} s)"
            )
            rounds += 1
            choices = best | fresh
            try:
                built = self._build(choices)
                self._measure(built, choices)
            except cl.Error:
                built, choices = first, {}
            for key, choice in fresh.items():
                if self._seconds[key].setdefault(choice, math.inf) < MARGIN * self._seconds[key][best[key]]:
                    best[key] = choice
        if joins:
            built = self._build(best, programs=1)
        elif best != choices:
            built = self._build(best)
        if not self._measure(built, best):
            return first
        for key in open_kinds if rounds > 1 else ():
            self._cache.put(
                "tuning", self._key(key), json.dumps({"choice": best[key], "budget": budget}).encode()
            )
        return built

    def _key(self, kind: str) -> list[str]:
        mode = self._assembler.mode
        way = "chain" if mode.chained else "launches"
        return [self._compilers.session.model_name, mode.precision, way, kind]

    def _recall(self, budget: float) -> tuple[dict[str, Choice], set[str]]:
        """Start from stored results. Return the choices, and the kinds that were tuned at least this long."""
        choices, settled = self._assembler.first_choices(), set()
        for key, layer in self._assembler.kinds.items():
            try:
                entry = json.loads(self._cache.get("tuning", self._key(key)) or "")
                stored, is_thorough = tuple(map(tuple, entry["choice"])), entry["budget"] >= budget
            except (ValueError, KeyError, TypeError):
                continue
            # Entries can come from a file, so only one of this layer's own candidates is ever taken.
            for choice in (candidate for candidate in layer.candidates if candidate == stored):
                choices[key] = choice
                settled |= {key} if is_thorough else set()
        return choices, settled

    def _next(self, layer: LayerChoices) -> Choice | None:
        """The most promising untried choice: its estimate, corrected by how the like of it turned out."""
        estimates, tried = layer.candidates, self._seconds[layer.key]
        errors = {choice: min(seconds, 1.0) / estimates[choice] for choice, seconds in tried.items()}

        def promise(choice: Choice) -> float:
            likeness = {other: _likeness(choice, other) for other in errors}
            error = sum(errors[other] * weight for other, weight in likeness.items()) / sum(likeness.values())
            return estimates[choice] * error * (1 + 0.2 * max(likeness.values()))

        return min((choice for choice in estimates if choice not in tried), key=promise, default=None)

    def _build(self, choices: dict[str, Choice], programs: int | None = None) -> Built:
        artifact = self._assembler.assemble(choices, programs or self._compilers.programs)
        return artifact, link(self._compilers, artifact.plan, artifact.sources, artifact.weights)

    def _measure(self, built: Built, choices: dict[str, Choice]) -> bool:
        """Record each kind's time, if the outputs are right."""
        plan = built[0].plan
        rng = np.random.default_rng(0)
        inputs = [_noise(slot, rng) for slot in plan.inputs]
        try:
            outputs, seconds = measure(built[1], inputs, CHAIN_RUNS if plan.chain_groups else LAUNCH_RUNS)
        except (Stalled, InputError):
            return False
        self._expected = self._expected or outputs
        tolerance = TOLERANCES[self._assembler.mode.precision]
        if not all(_agree(*pair, tolerance) for pair in zip(outputs, self._expected, strict=True)):
            return False
        layers = self._assembler.layers
        by_layer = np.bincount([call.layer for call in plan.calls], np.maximum(seconds, 0), len(layers))
        for key, choice in choices.items():
            mean = np.mean([by_layer[number] for number, layer in enumerate(layers) if layer.key == key])
            self._seconds[key].setdefault(choice, float(mean))
        return True


def measure(executable: Executable, inputs: Sequence[Array], runs: int) -> tuple[list[Array], Array]:
    """Return the outputs and the seconds of each step."""
    if executable.plan.chain_groups:
        return Chain(executable).measure(inputs, runs)
    return Launches(executable, executable.session.queue(profiling=True)).measure(inputs, runs)


def _likeness(a: Choice, b: Choice) -> float:
    differences = sum(x != y for x, y in zip(a[-1], b[-1], strict=True)) + 4 * (len(a) != len(b))
    return 0.6**differences


def _noise(slot: Slot, rng: np.random.Generator) -> Array:
    dtype = np.dtype(slot.dtype)
    if dtype.kind in "fc":
        return np.asarray(rng.random(slot.shape), dtype)
    # Wide integers are often indices or divisors.
    return np.asarray(rng.integers(0, 256, slot.shape) if dtype.itemsize < 4 else np.ones(slot.shape)).astype(
        dtype
    )


def _agree(got: Array, expected: Array, tolerance: float) -> bool:
    finite = np.isfinite(expected)
    a, b = (
        array[finite].astype(np.complex128 if array.dtype.kind == "c" else np.float64)
        for array in (got, expected)
    )
    return bool(np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b))
