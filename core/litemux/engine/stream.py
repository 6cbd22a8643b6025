"""The iterator that `Model.map` returns."""

import contextvars
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from litemux.arrays import fit_all
from litemux.engine import blocks
from litemux.engine.executor import Executor
from litemux.engine.requests import Outcome, Request, Tray
from litemux.errors import ClosedError, LitemuxError
from litemux.graph.ir import Array
from litemux.specs import Outputs, TensorSpec

_CLOSE_CHECK_SECONDS = 0.1
# What these hold is there already: it cannot block, and no camera writes into it.
_AT_HAND = (list, tuple, np.ndarray)
# The blocks that may wait at a time. A source goes on filling the last tray while the others run.
_BLOCKS_AHEAD, _TRAYS_AHEAD = 2, 4


class Stream:
    """Results in the order of their items. An item's error is raised in its place; the rest go on."""

    def __init__(
        self,
        executor: Executor,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        items: Iterable[Any],
        latest: bool,
    ) -> None:
        self._outputs = outputs
        self._reader = _Reader(executor, partial(_fit, inputs), items, latest)
        weakref.finalize(self, self._reader.stop).atexit = False

    @property
    def dropped(self) -> int:
        """The items that `latest=True` has skipped so far."""
        return self._reader.dropped

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            index, (outputs, error) = self._reader.take()
        except (KeyboardInterrupt, ClosedError):
            self.close()
            raise
        if error:
            if isinstance(error, ClosedError):
                self.close()
            error.add_note(f"in item {index} of the stream")
            raise error
        return None if outputs is None else Outputs(outputs, self._outputs, index)

    def close(self) -> None:
        """Stop reading, and drop the items that have not run."""
        self._reader.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Reader:
    """Reads a source that may block on a thread of its own, so that no ready result waits for it."""

    def __init__(
        self, executor: Executor, fit: Callable[[Any], Outcome], items: Iterable[Any], latest: bool
    ) -> None:
        self.dropped = self._items_read = 0
        self._executor = executor
        self._latest = latest
        pace = executor.pace()
        self._at_hand = isinstance(items, _AT_HAND) and not latest
        self._in_blocks = pace.batches and not latest
        self._window = pace.window(())
        if self._in_blocks:
            self._window = _BLOCKS_AHEAD if self._at_hand else _TRAYS_AHEAD
        self._requests: Iterator[tuple[int, Request]]
        if self._in_blocks and self._at_hand:
            self._requests = blocks.cut(executor, pace, fit, items)  # type: ignore[arg-type]
        else:
            self._requests = self._requests_for(map(fit, items))
        self._pending: deque[tuple[int, Request]] = deque()
        self._unpacking: Request | None = None  # whose rows may still be running, one by one
        self._newest: tuple[int, Request] | None = None
        self._results: Iterator[tuple[int, Outcome]] = iter(())
        self._lock = threading.RLock()  # a finalizer may stop the reader from any line
        self._changed = threading.Condition(self._lock)
        self._started = self._ended = self._stopped = False

    def take(self) -> tuple[int, Outcome]:
        result = next(self._results, None) or self._take_from_next_request()
        if self._stopped:
            raise StopIteration
        return result

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for _, request in self._pending:
                request.cancelled = True
            if self._unpacking:
                self._unpacking.cancelled = True
            self._pending.clear()
            self._newest = self._unpacking = None
            self._results, self._requests = iter(()), iter(())
            self._changed.notify_all()

    def _take_from_next_request(self) -> tuple[int, Outcome]:
        if self._at_hand:
            self._top_up()
        elif not self._started:
            self._started = True
            context = contextvars.copy_context()
            threading.Thread(
                target=context.run, args=(self._read,), name="litemux-reader", daemon=True
            ).start()
        with self._lock:
            while not self._pending:
                if self._ended or self._stopped:
                    raise StopIteration
                if self._executor.closed:
                    self.stop()
                    raise ClosedError("the model is closed")
                self._changed.wait(_CLOSE_CHECK_SECONDS)
            index, request = self._pending[0]
        request.done.acquire()
        with self._lock:
            if self._stopped:
                raise StopIteration
            _, self._unpacking = self._pending.popleft()
            if self._newest:
                newest, self._newest = self._newest, None
                self._launch(*newest)
            elif len(self._pending) <= self._window // 2:
                self._changed.notify_all()
        self._results = results = enumerate(request.outcomes(), index)
        return next(results)

    def _top_up(self) -> None:
        if len(self._pending) <= self._window // 2:
            for index, request in self._requests:
                self._launch(index, request)
                if len(self._pending) >= self._window:
                    return
            self._ended = True

    def _read(self) -> None:
        try:
            for index, request in self._requests:
                self._admit(index, request)
        except BaseException as error:
            with self._lock:
                while self._newest:
                    self._changed.wait(_CLOSE_CHECK_SECONDS)
                self._pending.append((self._items_read, Request.finished(error)))
        finally:
            with self._lock:
                self._ended = not self._executor.closed
                self._changed.notify_all()

    def _requests_for(self, fitted: Iterator[Outcome]) -> Iterator[tuple[int, Request]]:
        tray = None
        for inputs, error in fitted:
            if not (tray and tray.add(inputs, error)):
                request = self._request(inputs, error)
                tray = request if isinstance(request, Tray) else None
                yield self._items_read, request
            self._items_read += 1
            if not self._at_hand and (self._stopped or self._executor.closed):
                return

    def _admit(self, index: int, request: Request) -> None:
        with self._lock:
            if self._stopped:
                return
            if self._latest and self._pending:
                if self._newest:
                    self.dropped += 1
                    self._executor.recycle(self._newest[1])
                self._newest = index, request
                return
            self._launch(index, request)
            if len(self._pending) == 1:
                self._changed.notify_all()
            while len(self._pending) >= self._window and not self._executor.closed:
                self._changed.wait(_CLOSE_CHECK_SECONDS)

    def _request(self, inputs: Sequence[Array] | None, error: BaseException | None) -> Request:
        if inputs is None:
            return Request.finished(error)
        if self._at_hand:
            return Request(inputs, copied=False)
        if self._in_blocks:
            return self._executor.tray(inputs)
        return Request(self._executor.copy(inputs), copied=True)

    def _launch(self, index: int, request: Request) -> None:
        if request.done.locked():
            try:
                self._executor.put(request)
            except LitemuxError as error:
                if request.start():
                    request.finish(None, error)
        self._pending.append((index, request))


def _fit(specs: Sequence[TensorSpec], item: Any) -> Outcome:
    if item is None:
        return None, None
    several = isinstance(item, (list, tuple)) and (len(specs) != 1 or _wraps_one_array(item))
    try:
        return fit_all(specs, item if several else (item,)), None
    except Exception as error:  # not only ours: a lazy picture may fail as it becomes an array
        return None, error


def _wraps_one_array(item: Sequence[Any]) -> bool:
    return len(item) == 1 and isinstance(item[0], np.ndarray)
