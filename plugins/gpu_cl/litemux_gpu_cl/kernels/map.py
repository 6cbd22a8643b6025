"""Kernels without an anchor: each thread computes a few neighbouring elements."""

from functools import cached_property
from typing import Any

from litemux_gpu_cl.compiler.emitter import VECTOR_BYTES, Block
from litemux_gpu_cl.compiler.index import variable
from litemux_gpu_cl.compiler.nodes import Node
from litemux_gpu_cl.compiler.plan import Grid
from litemux_gpu_cl.kernels.base import (
    WINDOW_LOADS,
    Scope,
    Step,
    Tiling,
    Work,
    ceil_div,
    read_flat,
    render,
    streaming_cycles,
    work_by_pixels,
)

LINE_BYTES, FEWEST_SPANS = 128, 6


class MapKernel:
    """A tiling is (threads, lanes, pixels): a thread makes `lanes` channels of `pixels` pixels in a row."""

    def __init__(self, root: Node, scope: Scope) -> None:
        self.root, self.scope = root, scope
        self.elements = root.size * scope.mode.items
        self._blocks: dict[tuple[int, int], tuple[Block, list[str]]] = {}

    @property
    def signature(self) -> tuple[Any, ...]:
        return ("map", self.root.shape, self.root.dtype.itemsize, *self._works.values())

    def candidates(self) -> list[tuple[float, Tiling]]:
        full = self.scope.target.threads
        tilings = [(threads, *shape) for threads in (full, full // 2, full // 4) for shape in self._works]
        return sorted((self._cycles(tiling), tiling) for tiling in tilings)

    def render(self, tiling: Tiling) -> Step:
        threads, lanes, pixels = tiling
        block, stores = self._emit(lanes, pixels)
        units = -(-self.elements // (lanes * pixels))
        grid, span = self._grid(tiling), self._span(tiling)
        across = {"span": span, "spans": grid.copies, "channels": span and self.root.shape[-1] // lanes}
        ahead, rest = block.ahead(stores, self.scope.works_ahead(self._works[lanes, pixels]))
        code = [*block.render(rest), *stores]
        body = render("map.cl", threads=threads, units=units, ahead=ahead, code=code, **across)
        return Step("map", self.root, body, list(block.function.offsets), grid)

    @cached_property
    def _works(self) -> dict[tuple[int, int], Work]:
        """The (lanes, pixels) to try."""
        *_, width, channels = (1, 1, *self.root.shape)
        loads = self._work(4).loads if self.root.size >= 4 else 0
        widest = VECTOR_BYTES // self.scope.places[self.root].dtype.itemsize
        if loads == 1 and widest > 4 and self._work(widest).instructions < 2 * widest:
            lanes = [widest]
        elif channels % 4:
            lanes = [1, 4] if loads else [1]
        elif self.elements < 4 * self.scope.target.compute_units * self.scope.target.threads:
            lanes = [4, 2, 1] if loads >= WINDOW_LOADS else [4]
        else:
            works = work_by_pixels(lambda pixels: self._work(4, pixels), width)
            return {(4, pixels): work for pixels, work in works.items()}
        return {(count, 1): self._work(count) for count in lanes}

    def _grid(self, tiling: Tiling) -> Grid:
        threads, lanes, pixels = tiling
        if span := self._span(tiling):
            channels = self.root.shape[-1]
            return Grid(
                self.root.size // pixels // channels, threads // span, ceil_div(channels, span * lanes)
            )
        return Grid(self.root.size // pixels, threads * lanes)

    def _span(self, tiling: Tiling) -> int:
        """How many threads of a tile share a pixel, or 0 if all take elements in their order.

        With many channels such a tile would hold few pixels, whose windows could share few loads.
        """
        threads, lanes, pixels = tiling
        channels = self.root.shape[-1] if self.root.shape else 1
        span = LINE_BYTES // (lanes * self.scope.places[self.root].dtype.itemsize)
        has_windows = self._works[lanes, pixels].loads >= WINDOW_LOADS and self.root.size > channels
        is_wide = channels % lanes == 0 and channels >= FEWEST_SPANS * span * lanes
        return span if has_windows and is_wide and span < threads else 0

    def _cycles(self, tiling: Tiling) -> float:
        tiles = self._grid(tiling).tiles(self.scope.mode.items)
        return streaming_cycles(self.scope, tiles, tiling[0], self._works[tiling[1], tiling[2]])

    def _work(self, lanes: int, pixels: int = 1) -> Work:
        return Work.of(*self._emit(lanes, pixels))

    def _emit(self, lanes: int, pixels: int) -> tuple[Block, list[str]]:
        if (lanes, pixels) not in self._blocks:
            block = Block(self.scope.function(), lanes, self.root)
            unit = variable("unit", -(-self.elements // (lanes * pixels)))
            channels = self.root.shape[-1] if pixels > 1 else lanes
            first = unit // (channels // lanes) * (channels * pixels) + unit % (channels // lanes) * lanes
            stores = []
            for pixel in range(pixels):
                flat = first + pixel * channels
                values = [read_flat(block, self.root, flat + lane) for lane in range(lanes)]
                stores.append(block.store(self.root, flat, values).statement)
            self._blocks[lanes, pixels] = block, stores
        return self._blocks[lanes, pixels]
