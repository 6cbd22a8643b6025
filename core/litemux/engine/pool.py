"""Lend runners to threads, one thread to a runner."""

import logging
import weakref
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from litemux.errors import ClosedError, DeviceError, LitemuxError
from litemux.graph.ir import Array
from litemux.plugin import Batching, Runner

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Columns = Sequence[Array | Sequence[Array]]  # for each tensor, its value in every item

SMALLEST_BATCH = 4
# Calls count as overlapping for this long after the last overlap, so that a gap wakes no thread pool.
_CROWDED_CALLS = 4


class Pool:
    """One runner for a call that is alone, and others, built on demand, for calls that overlap."""

    def __init__(self, build: Callable[[Any], Runner], alone: Any, crowd: Sequence[Any], limit: int) -> None:
        self._build = build
        self.first = build(alone)
        self.batches = isinstance(self.first, Batching)
        shared: int = getattr(self.first, "concurrency", 0)
        self.size = min(limit, shared or len(crowd))
        self._built = [self.first]
        self._idle_alone = [self.first] * (self.size if shared else 1)
        reused = bool(shared) or self.size == 1 or crowd[0] == alone
        self._idle_crowd = self._idle_alone if reused else []
        self._unbuilt = list(crowd[reused : self.size])
        self._crowded = 0
        self._closed = False
        self._permits: SimpleQueue[None] = SimpleQueue()  # a semaphore, at a tenth of the cost
        for _ in range(self.size):
            self._permits.put(None)
        self._taking = iter(self._permits.get, object())

    def call(self, action: Callable[[Any, Any], Result], argument: Any = None) -> Result:
        """Return `action(runner, argument)`, waiting for a free runner if need be."""
        # Python handles Ctrl-C and switches threads as a call returns, so no call takes the permit or the
        # runner: one might be lost before its `try`.
        for _ in self._taking:
            break
        try:
            if self._closed:
                raise ClosedError("the model is closed")
            idle = self._idle_alone
            if self._permits.qsize() + 1 < self.size:
                idle, self._crowded = self._idle_crowd, _CROWDED_CALLS
            elif self._crowded > 0:
                idle, self._crowded = self._idle_crowd, self._crowded - 1
            if idle:
                runner = idle[-1]
                del idle[-1]
            else:
                runner = self._grow()
            try:
                return action(runner, argument)
            except LitemuxError:
                raise
            except Exception as error:
                raise DeviceError(f"{type(runner).__name__} failed: {error!r}") from error
            finally:
                idle.append(runner)
        finally:
            self._permits.put(None)
            if self._closed:
                self.close()

    def close(self) -> None:
        """Never waits, as a signal handler may call it: the last call in progress closes the runners."""
        self._closed = True
        if self._permits.qsize() == self.size:
            self._close_runners()

    def _close_runners(self) -> None:
        runners, self._built = self._built, []
        for runner in runners:
            try:
                runner.close()
            except Exception:  # a device that has failed may fail again
                log.warning("a runner failed to close", exc_info=True)

    def _grow(self) -> Runner:
        options = self._unbuilt.pop()
        try:
            runner = self._build(options)
        except BaseException:
            self._unbuilt.append(options)
            raise
        self._built.append(runner)
        return runner


class ThreadBoundPool(Pool):
    """One runner that is built, called and closed on a thread of its own."""

    def __init__(self, build: Callable[[Any], Runner], alone: Any, crowd: Sequence[Any], limit: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._thread = thread = ThreadPoolExecutor(1, "litemux-device")
        super().__init__(lambda options: thread.submit(build, options).result(), alone, crowd, 1)
        self._finish = weakref.finalize(self, thread.submit, self.first.close)
        self._finish.atexit = False

    def call(self, action: Callable[[Any, Any], Result], argument: Any = None) -> Result:
        return super().call(lambda runner, _: self._thread.submit(action, runner, argument).result())

    def _close_runners(self) -> None:
        self._finish()
        self._thread.shutdown()


def run(runner: Runner, inputs: Sequence[Array]) -> Sequence[Array]:
    return runner.run(inputs)


def run_items(runner: Runner, batch: tuple[Columns, int]) -> Columns:
    columns, count = batch
    if columns and count >= SMALLEST_BATCH and hasattr(runner, "run_batch"):
        results: Columns = runner.run_batch(columns)
        return results
    return list(zip(*(runner.run(item(columns, index)) for index in range(count)), strict=True))


def item(columns: Columns, index: int) -> list[Array]:
    """The ellipsis keeps a scalar item an array."""
    return [c[index] if isinstance(c, list | tuple) else c[index, ...] for c in columns]  # type: ignore[call-overload]


def each_item(columns: Columns) -> Iterator[Sequence[Array]]:
    if any(isinstance(column, np.ndarray) and column.ndim == 1 for column in columns):
        return (item(columns, index) for index in range(len(columns[0])))
    return zip(*columns, strict=True)
