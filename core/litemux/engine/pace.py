"""How many threads and items keep an engine's hardware busy."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from litemux.engine.engine import Engine
from litemux.graph.ir import Array

_BATCH_BYTES, _TRAY_BYTES = 128 << 20, 32 << 20
_LARGEST_BATCH = 512
_SMALLEST_WINDOW = 8
_FLOPS_WORTH_A_THREAD = 1_000_000


class Pace(NamedTuple):
    threads: int = 1
    batches: bool = False
    output_bytes: int = 0

    @classmethod
    def of(cls, engine: Engine) -> "Pace":
        entry = engine.job.entry
        if engine.job.stateful:
            return cls()
        plan = engine.plan(engine.latest.shapes)
        if plan.pool.batches and entry.inputs:
            output_bytes = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in entry.outputs)
            return cls(min(2, plan.pool.size), True, output_bytes)
        fixed = all(spec.shape_signature[1:] == spec.shape[1:] for spec in entry.inputs)
        tiny = plan.choice.on_cpu and fixed and entry.flops < _FLOPS_WORTH_A_THREAD
        return cls(1 if tiny else plan.pool.size)

    @property
    def serial(self) -> bool:
        return self.threads == 1 and not self.batches

    def batch(self, inputs: Sequence[Array]) -> int:
        """How many items like this one to run at once."""
        if not self.batches:
            return 1
        size = self.output_bytes + sum([array.nbytes for array in inputs])
        return max(1, min(_LARGEST_BATCH, _BATCH_BYTES // (size + 1)))

    def tray(self, inputs: Sequence[Array]) -> int:
        """How many items like this one to gather in a tray. Small trays stay in the CPU's cache."""
        return max(1, min(self.batch(inputs), _TRAY_BYTES // (sum([array.nbytes for array in inputs]) + 1)))

    def window(self, inputs: Sequence[Array]) -> int:
        """How many items like this one keep the hardware busy."""
        return max(2 * self.threads * self.batch(inputs), _SMALLEST_WINDOW)
