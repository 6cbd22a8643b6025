"""What the kinds of kernel share."""

from __future__ import annotations

import math
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import jinja2

from litemux_gpu_cl.compiler.emitter import Block, Cursor, Function, Place, Store
from litemux_gpu_cl.compiler.index import Index, unflatten
from litemux_gpu_cl.compiler.nodes import Node
from litemux_gpu_cl.compiler.plan import Grid
from litemux_gpu_cl.compiler.target import Mode, Target

Tiling = tuple[int, ...]

# Rough timings of a GPU, in cycles, by which tilings are ranked before any is measured.
MEMORY_LATENCY, STEP_LATENCY, LAUNCH_LATENCY = 400, 1300, 6400
BYTES_PER_CYCLE, THREADS_PER_CYCLE, LOADS_PER_CYCLE = 40, 112, 10
SERIAL_CYCLES, RESIDENT_THREADS = 6, 1024
# With this many loads, neighbouring pixels are likely to share some.
WINDOW_LOADS, PIXELS = 8, (2, 3, 4, 7)

# With more loads, their addresses take longer to compute than a chain's step has to wait.
MOST_LOADS_AHEAD = 24


class Scope(NamedTuple):
    target: Target
    mode: Mode
    places: MutableMapping[Node, Place]
    compute_units: int  # that this step can count on

    def function(self) -> Function:
        return Function(self.places, self.mode.items)

    @property
    def step_cycles(self) -> int:
        return STEP_LATENCY if self.mode.chained else LAUNCH_LATENCY

    def works_ahead(self, work: Work) -> bool:
        """Whether a thread should compute its addresses while the step waits."""
        return self.mode.chained and work.loads <= MOST_LOADS_AHEAD

    @property
    def groups_per_unit(self) -> int:
        return 1 if self.mode.chained else RESIDENT_THREADS // self.target.threads


@dataclass(frozen=True)
class Step:
    """The body of a C function that computes one tile of `root`."""

    kind: str
    root: Node
    body: str
    offsets: Sequence[tuple[Node, int]]  # the node and unit in bytes of each offset parameter
    grid: Grid
    local_words: int = 0


class Kernel(Protocol):
    def candidates(self) -> list[tuple[float, Tiling]]:
        """The legal tilings that are worth trying, each with its estimate in cycles, best first."""

    def render(self, tiling: Tiling) -> Step: ...

    @property
    def signature(self) -> tuple[Any, ...]:
        """Equal for kernels that the same tiling suits."""


class Work(NamedTuple):
    """What one thread does for one pass through a block."""

    instructions: int
    loads: int

    @classmethod
    def of(cls, block: Block, results: Sequence[str]) -> Work:
        lines = [block.lines[name] for name in block.needed(results)]
        loads = sum(line.is_load for line in lines)
        rest = sum(1 + 2 * line.expression.count("(") for line in lines if not line.is_load)
        return cls(rest + 3 * loads + 4, loads)


def work_by_pixels(measure: Callable[[int], Work], width: int) -> dict[int, Work]:
    """The work for each number of pixels of a line that a thread could take. It grows linearly."""
    one = measure(1)
    if one.loads < WINDOW_LOADS or not (counts := [pixels for pixels in PIXELS if width % pixels == 0]):
        return {1: one}
    pairs = list(zip(one, measure(counts[0]), strict=True))
    return {n: Work(*(a + (b - a) * (n - 1) // (counts[0] - 1) for a, b in pairs)) for n in (1, *counts)}


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def read_flat(block: Block, node: Node, flat: Index) -> str:
    """Read by an index that runs through all items."""
    item, *at = unflatten(flat, (block.function.items, *node.shape))
    return Cursor(block, item).read(node, tuple(at))


def finish(block: Block, root: Node, anchor: Node, flat: Index) -> Store:
    """Compute the elements of `root` from `flat` on, given the anchor's `sum` there."""
    values = []
    for lane in range(block.lanes):
        block.given[anchor] = "sum" if block.lanes == 1 else f"sum.s{lane}"
        values.append(read_flat(block, root, flat + lane))
    return block.store(root, flat, values)


def streaming_cycles(scope: Scope, tiles: int, threads: int, work: Work, rounds: int = 1) -> float:
    """Estimate a step in which each thread makes `rounds` passes that overlap."""
    per_unit = math.ceil(tiles / scope.compute_units)
    waves = math.ceil(per_unit / scope.groups_per_unit)
    issue = threads * rounds * max(work.instructions / THREADS_PER_CYCLE, work.loads / LOADS_PER_CYCLE)
    serial = (
        MEMORY_LATENCY * math.ceil(rounds * work.loads / 16 - 1) + SERIAL_CYCLES * rounds * work.instructions
    )
    serial //= scope.groups_per_unit
    return scope.step_cycles + waves * serial + per_unit * issue


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: "\n".join(value) if isinstance(value, list) else value,
    )


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)
