"""Streams a list through a batching device in blocks, which spares each item a request of its own."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from litemux.engine.executor import BlockRequest, Executor
from litemux.engine.pool import item
from litemux.errors import LitemuxError
from litemux.graph.ir import Array

# An item's index, and its outputs or its error.
Result = tuple[int, Sequence[Array] | None, BaseException | None]

# A list is read in place, so its blocks can be larger than the batches of copied items.
_BATCHES_IN_A_BLOCK = 4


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
            size = _BATCHES_IN_A_BLOCK * self._pace.batch(self._fit(self._items[start]))
            block = BlockRequest(list(map(self._fit, self._items[start : start + size])))
            self._executor.put(block)
            request = block
        self._submitted = min(start + size, len(self._items))
        self._waiting.append((range(start, self._submitted), request))

    def _unpack(self, indices: range, request: BlockRequest | None) -> Iterator[Result]:
        if request is None or (columns := request.columns) is None:
            self._reader = self._singly(self._items[indices.start : indices.stop], indices.start)
            return iter(self._reader.take, None)
        return zip(indices, map(item, itertools.repeat(columns), range(len(indices))), itertools.repeat(None))
