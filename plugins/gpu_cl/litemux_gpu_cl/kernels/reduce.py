"""Kernels anchored on a reduction: threads share the reduced axis and combine through local memory."""

from functools import cached_property
from typing import Any

from litemux_gpu_cl.compiler.c_types import literal, value_type, vector_type
from litemux_gpu_cl.compiler.emitter import Block, Cursor, Function
from litemux_gpu_cl.compiler.index import unflatten, variable
from litemux_gpu_cl.compiler.nodes import Node, Reduce
from litemux_gpu_cl.compiler.plan import Grid
from litemux_gpu_cl.kernels.base import (
    MEMORY_LATENCY,
    Scope,
    Step,
    Tiling,
    Work,
    ceil_div,
    finish,
    render,
    streaming_cycles,
)

UNROLLED_LOADS = 8
TREE_LEVEL_CYCLES = 70
FAN_IN_BITS = 3  # between two barriers, a thread combines eight partial results
SECTOR_BYTES = 32


class ReduceKernel:
    """A tiling is (units, ways): a tile makes `units` vectors of results, each from `ways` threads."""

    def __init__(self, root: Node, anchor: Reduce, scope: Scope) -> None:
        self.root, self.anchor, self.scope = root, anchor, scope
        _, self.length, self.inner = anchor.inputs[0].shape
        self.lanes = 1 if self.inner % 4 or anchor.dtype.itemsize == 8 else 4
        self.units = anchor.size // self.lanes * scope.mode.items

    @property
    def signature(self) -> tuple[Any, ...]:
        return ("reduce", self.anchor.inputs[0].shape, self._work)

    def candidates(self) -> list[tuple[float, Tiling]]:
        threads = self.scope.target.threads
        powers = [1 << exponent for exponent in range(threads.bit_length())]
        tilings = {
            (min(threads // ways // share, self.units), ways)
            for ways in powers
            for share in (1, 2, 4)
            if ways < 2 * self.length and ways * share <= threads
        }
        return sorted((self._cycles(tiling), tiling) for tiling in tilings)

    def render(self, tiling: Tiling) -> Step:
        units, ways = tiling
        function = self.scope.function()
        rounds = ceil_div(self.length, ways)
        operand, values = self._read(function, rounds * ways)
        epilogue = Block(function, self.lanes, self.root)
        store = finish(epilogue, self.root, self.anchor, variable("unit", self.units) * self.lanes)
        c_type = vector_type(value_type(self.anchor.dtype), self.lanes)
        body = render(
            "reduce.cl",
            type=c_type,
            units=units,
            ways=ways,
            reaches=[ways >> bits for bits in range(0, ways.bit_length() - 1, FAN_IN_BITS)],
            rounds=rounds,
            total_units=self.units,
            along_rows=self.inner == 1,
            unroll=max(1, min(rounds, UNROLLED_LOADS // max(self._work.loads, 1))),
            identity=literal(self.anchor.identity, self.anchor.dtype),
            combine=self.anchor.combine.format,
            operand=operand.code(f"const {c_type} value = ({c_type})({', '.join(values)});"),
            epilogue=epilogue.code(store.statement),
        )
        words = units * ways * max(self.lanes, 2)
        return Step("reduce", self.root, body, list(function.offsets), self._grid(units), words)

    @cached_property
    def _work(self) -> Work:
        return Work.of(*self._read(self.scope.function(), self.length))

    def _grid(self, units: int) -> Grid:
        return Grid(self.anchor.size // self.lanes, units)

    def _cycles(self, tiling: Tiling) -> float:
        units, ways = tiling
        tiles = self._grid(units).tiles(self.scope.mode.items)
        run_bytes = 4 * (ways if self.inner == 1 else min(units * self.lanes, self.inner))
        work = self._work._replace(loads=self._work.loads * ceil_div(2 * SECTOR_BYTES, run_bytes))
        cycles = streaming_cycles(self.scope, tiles, max(units * ways, 32), work, ceil_div(self.length, ways))
        waves = ceil_div(tiles, self.scope.compute_units * self.scope.groups_per_unit)
        return cycles + float(waves * (MEMORY_LATENCY + TREE_LEVEL_CYCLES * ways.bit_length()))

    def _read(self, function: Function, padded_length: int) -> tuple[Block, list[str]]:
        block = Block(function, self.lanes)
        position = variable("position", padded_length)
        values = []
        for lane in range(self.lanes):
            flat = variable("unit", self.units) * self.lanes + lane
            item, outer, inner = unflatten(flat, (function.items, *self.anchor.shape))
            at = (outer, position, inner)
            values.append(Cursor(block, item).read(self.anchor.inputs[0], at, self.anchor.identity))
        return block, values
