"""The runner for a model in several pieces."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from litemux.engine.layout import Layout
from litemux.engine.pool import Columns, Pool, each_item, run, run_items
from litemux.graph.ir import Array
from litemux.plugin import errands

_HANDED_OVER_BYTES = 256 << 20  # that the steps make for the items of a batch which pass them together
_SECONDS_WORTH_A_THREAD = 100e-6  # for one item: with less, threads mostly wait for the GIL


class Chain:
    """Each step has its own pool, so overlapping calls form a pipeline."""

    def __init__(self, layout: Layout, pools: Sequence[Pool]) -> None:
        self._pools = pools
        self._outputs = layout.outputs
        self.concurrency = max((pool.size for pool in pools), default=1)
        needed = set(layout.outputs)
        self._steps = []
        for step, pool in reversed(list(zip(layout.steps, pools, strict=True))):
            self._steps.append((step.inputs, pool, step.outputs, set(step.inputs) - needed))
            needed.update(step.inputs)
        self._steps.reverse()
        item_bytes = sum(tensor.nbytes for step in layout.steps for tensor in step.graph.outputs)
        self._most_items = max(1, _HANDED_OVER_BYTES // max(1, item_bytes))
        made = {value for step in layout.steps for value in step.outputs}
        # An output that is an input, or is listed twice, would not be the caller's own.
        self._copied = [
            index
            for index, value in enumerate(self._outputs)
            if value not in made or value in self._outputs[:index]
        ]

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        outputs = self._route(inputs, lambda pool, arrays: pool.call(run, arrays))
        for index in self._copied:
            outputs[index] = outputs[index].copy()
        return outputs

    def run_batch(self, columns: Columns) -> Columns:
        count, most = len(columns[0]), self._most_items
        if count > most:
            parts = ([column[at : at + most] for column in columns] for at in range(0, count, most))
            return list(
                zip(*(item for part in parts for item in each_item(self.run_batch(part))), strict=True)
            )
        outputs = self._route(columns, partial(_run_step, count))
        for index in self._copied:
            outputs[index] = [array.copy() for (array,) in each_item([outputs[index]])]
        return outputs

    def close(self) -> None:
        for pool in self._pools:
            pool.close()

    def _route(self, inputs: Sequence[Any], call: Callable[[Pool, list[Any]], Sequence[Any]]) -> list[Any]:
        values = dict(enumerate(inputs))
        for reads, pool, writes, spent in self._steps:
            values.update(zip(writes, call(pool, [values[value] for value in reads]), strict=True))
            for value in spent:
                del values[value]
        return [values[value] for value in self._outputs]


def _run_step(count: int, pool: Pool, columns: Columns) -> Columns:
    """A step that takes no batches shares the items among its runners."""
    if pool.batches or pool.size == 1:
        return pool.call(run_items, (columns, count))

    def run_part(start: int, stop: int) -> Columns:
        return pool.call(run_items, ([column[start:stop] for column in columns], min(stop, count) - start))

    began = time.perf_counter()
    first = run_part(0, 1)
    share = -(-count // (pool.size if time.perf_counter() - began > _SECONDS_WORTH_A_THREAD else 1))
    with errands.started(run_part, [(at, at + share) for at in range(1, count, share)]) as rest:
        parts = [first, *(errand.result() for errand in rest)]
    return [[array for part in column for array in part] for column in zip(*parts, strict=True)]
