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
from litemux.engine.blocks import Blocks, Result
from litemux.engine.executor import Executor, Request
from litemux.errors import ClosedError, InputError, LitemuxError
from litemux.graph.ir import Array
from litemux.specs import Outputs, TensorSpec

_CLOSE_CHECK_SECONDS = 0.1
# What these hold is there already: it cannot block, and no camera writes into it.
_AT_HAND = (list, tuple, np.ndarray)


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
        fit = partial(_fit, inputs)
        self._reader: _Reader | Blocks
        if isinstance(items, _AT_HAND) and not latest and executor.pace().batches:
            self._reader = Blocks(executor, fit, items, partial(_Reader, executor, fit, latest=False))  # type: ignore[arg-type]
        else:
            self._reader = _Reader(executor, fit, items, latest=latest)
        weakref.finalize(self, self._reader.stop).atexit = False

    @property
    def dropped(self) -> int:
        """The items that `latest=True` has skipped so far."""
        return self._reader.dropped

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            index, outputs, error = self._reader.take()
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
        self,
        executor: Executor,
        fit: Callable[[Any], Sequence[Array]],
        items: Iterable[Any],
        first: int = 0,
        *,
        latest: bool,
    ) -> None:
        self.dropped = 0
        self._executor = executor
        self._fit = fit
        self._latest = latest
        self._pace = executor.pace()
        self._window = self._pace.window(())
        self._at_hand = isinstance(items, _AT_HAND) and not latest
        self._items: Iterator[tuple[int, Any]] = enumerate(items, first)
        self._pending: deque[tuple[int, Request]] = deque()
        self._newest: tuple[int, Request] | None = None
        self._lock = threading.RLock()  # a finalizer may stop the reader from any line
        self._changed = threading.Condition(self._lock)
        self._started = self._ended = self._stopped = False

    def take(self) -> Result:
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
            self._pending.popleft()
            if self._newest:
                newest, self._newest = self._newest, None
                self._launch(*newest)
            elif len(self._pending) <= self._window // 2:
                self._changed.notify_all()
        return index, request.outputs, request.error

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for _, request in self._pending:
                request.cancelled = True
            self._pending.clear()
            self._newest = None
            self._changed.notify_all()

    def _top_up(self) -> None:
        """Refill by halves, so that a batching device gets its requests together."""
        if len(self._pending) <= self._window // 2 and not self._stopped:
            for index, item in self._items:
                self._launch(index, self._request(item))
                if len(self._pending) >= self._window:
                    return
            self._ended = True

    def _read(self) -> None:
        index = -1
        try:
            for index, item in self._items:
                self._admit(index, self._request(item))
                if self._stopped or self._executor.closed:
                    return
        except BaseException as error:
            failure = Request((), copied=False)
            failure.finish(None, error)
            with self._lock:
                while self._newest:
                    self._changed.wait(_CLOSE_CHECK_SECONDS)
                self._pending.append((index + 1, failure))
        finally:
            with self._lock:
                self._items = iter(())
                self._ended = not self._executor.closed
                self._changed.notify_all()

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

    def _request(self, item: Any) -> Request:
        error = None
        if item is not None:
            try:
                inputs = self._fit(item)
            except InputError as refusal:
                error = refusal
            else:
                return Request(inputs, False) if self._at_hand else Request(self._executor.copy(inputs), True)
        request = Request((), copied=False)
        request.finish(None, error)
        return request

    def _launch(self, index: int, request: Request) -> None:
        if request.done.locked():
            self._window = self._pace.window(request.inputs)
            try:
                self._executor.put(request)
            except LitemuxError as error:
                request.finish(None, error)
        self._pending.append((index, request))


def _fit(specs: Sequence[TensorSpec], item: Any) -> Sequence[Array]:
    if type(item) is np.ndarray:
        return fit_all(specs, (item,))
    several = isinstance(item, list | tuple) and (len(specs) != 1 or _wraps_one_array(item))
    return fit_all(specs, item if several else (item,))


def _wraps_one_array(item: Sequence[Any]) -> bool:
    return len(item) == 1 and isinstance(item[0], np.ndarray)
