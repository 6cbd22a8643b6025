"""Cuts a list or an array into blocks for a batching device, which spares each item a request of its own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from litemux.engine.executor import Executor
from litemux.engine.pace import Pace
from litemux.engine.requests import Block, Outcome, Request
from litemux.graph.ir import Array

# A list is read in place, so its blocks can be far larger than the batches of copied items. They start
# small, for an early first result, and grow, as the device idles a moment between two.
_GROWTH, _MOST_ITEMS, _MOST_INPUT_BYTES, _MOST_OUTPUT_BYTES = 16, 8192, 2 << 30, 512 << 20
_MOST_SECONDS = 1.0  # since a block that runs cannot be stopped, and the program's exit waits for it


def cut(
    executor: Executor, pace: Pace, fit: Callable[[Any], Outcome], items: Sequence[Any]
) -> Iterator[tuple[int, Request]]:
    """Yield each block with the index of its first item."""
    start = 0
    while start < len(items):
        inputs, error = fit(items[start])
        if inputs is None:
            yield start, Request.finished(error)
            start += 1
            continue
        rows = items[start : start + _size(pace, executor.items_per_second, inputs, start)]
        if _is_rows(items, inputs):
            block = Block([np.reshape(rows, (len(rows), *inputs[0].shape))], len(rows), {})
        else:
            block = _gather(map(fit, rows), inputs)
        yield start, block
        start += block.rows + len(block.gaps)


def _size(pace: Pace, items_per_second: float, inputs: Sequence[Array], served: int) -> int:
    most = min(
        _MOST_ITEMS,
        int(_MOST_SECONDS * items_per_second),
        _MOST_INPUT_BYTES // (sum(array.nbytes for array in inputs) + 1),
        _MOST_OUTPUT_BYTES // (pace.output_bytes + 1),
    )
    return max(pace.batch(inputs), min(most, _GROWTH * served))


def _is_rows(items: Sequence[Any], first: Sequence[Array]) -> bool:
    """Whether the items already lie as one batch."""
    is_dense = isinstance(items, np.ndarray) and items.dtype.kind != "O" and items.flags.c_contiguous
    return is_dense and items.dtype == first[0].dtype  # type: ignore[attr-defined]


def _gather(fitted: Iterator[Outcome], first: Sequence[Array]) -> Block:
    """Take items until one has other shapes than the first."""
    shapes = [array.shape for array in first]
    rows: list[Sequence[Array]] = []
    gaps = {}
    for place, (inputs, error) in enumerate(fitted):
        if inputs is None:
            gaps[place] = error
        elif [array.shape for array in inputs] == shapes:
            rows.append(inputs)
        else:
            break
    return Block(list(zip(*rows, strict=True)), len(rows), gaps)
