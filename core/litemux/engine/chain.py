"""The runner for a model in several pieces."""

from collections.abc import Callable, Sequence
from typing import Any

from litemux.engine.layout import Layout
from litemux.engine.pool import Columns, Pool, each_item, run, run_items
from litemux.graph.ir import Array

_HANDED_OVER_BYTES = 256 << 20  # that the steps make for the items of a batch which pass them together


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
        outputs = self._route(columns, lambda pool, given: pool.call(run_items, (given, count)))
        for index in self._copied:
            outputs[index] = [array.copy() for array in outputs[index]]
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
