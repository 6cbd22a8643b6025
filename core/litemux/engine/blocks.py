"""Streams a list through a batching device in blocks, which spares each item a request of its own."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from litemux.engine.executor import BlockRequest, Executor
from litemux.engine.pool import Columns, each_item
from litemux.errors import LitemuxError
from litemux.graph.ir import Array

# An item's index, and its outputs or its error.
Result = tuple[int, Sequence[Array] | None, BaseException | None]

# A list is read in place, so its blocks can be far larger than the batches of copied items. They start
# small, for an early first result, and grow, as the device idles a moment between two.
_GROWTH, _MOST_ITEMS, _MOST_INPUT_BYTES, _MOST_OUTPUT_BYTES = 8, 4096, 2 << 30, 256 << 20
_MOST_SECONDS = 1.0  # since a block that runs cannot be stopped, and the program's exit waits for it


class Blocks:
    """`singly(items, first_index)` serves a block that fails as a whole, so that an error finds its item."""

    dropped = 0

    def __init__(
        self,
        executor: Executor,
        fit: Callable[[Any], Sequence[Array]],
        items: Sequence[Any],
        singly: Callable[[Sequence[Any], int], Any],
    ) -> None:
        self._executor, self._fit, self._items, self._singly = executor, fit, items, singly
        self._waiting: deque[tuple[range, BlockRequest | None]] = deque()
        self._results: Iterator[Result] = iter(())
        self._reader: Any = None
        self._pace = executor.pace()
        self._submitted = 0

    def take(self) -> Result:
        while (result := next(self._results, None)) is None:
            while len(self._waiting) < 2 and self._submitted < len(self._items):
                self._submit()
            if not self._waiting:
                raise StopIteration
            indices, request = self._waiting[0]
            if request:
                request.done.acquire()
            with suppress(IndexError):  # stopped meanwhile
                self._waiting.popleft()
                self._results = self._unpack(indices, request)
        return result

    def stop(self) -> None:
        self._items, self._results = (), iter(())
        while self._waiting:
            if request := self._waiting.pop()[1]:
                request.cancelled = True
        if self._reader:
            self._reader.stop()

    def _submit(self) -> None:
        start, request = self._submitted, None
        size = self._pace.batch(())
        with suppress(LitemuxError):
            size = self._block_size(self._fit(self._items[start]))
            block = BlockRequest(self._columns(self._items[start : start + size]))
            self._executor.put(block)
            request = block
        self._submitted = min(start + size, len(self._items))
        self._waiting.append((range(start, self._submitted), request))

    def _block_size(self, inputs: Sequence[Array]) -> int:
        most = min(
            _MOST_ITEMS,
            int(_MOST_SECONDS * self._executor.items_per_second),
            _MOST_INPUT_BYTES // (sum(array.nbytes for array in inputs) + 1),
            _MOST_OUTPUT_BYTES // (self._pace.output_bytes + 1),
        )
        return max(self._pace.batch(inputs), min(most, _GROWTH * self._submitted))

    def _columns(self, items: Sequence[Any]) -> Columns:
        if isinstance(items, np.ndarray) and items.dtype.kind != "O" and items.flags.c_contiguous:
            first = self._fit(items[0])[0]
            if first.dtype == items.dtype:
                return [items.reshape(len(items), *first.shape)]
        return list(zip(*map(self._fit, items), strict=True))

    def _unpack(self, indices: range, request: BlockRequest | None) -> Iterator[Result]:
        if request is None or (columns := request.results) is None:
            self._reader = self._singly(self._items[indices.start : indices.stop], indices.start)
            return iter(self._reader.take, None)
        return zip(indices, each_item(columns), itertools.repeat(None))
