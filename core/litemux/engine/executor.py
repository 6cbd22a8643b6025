"""The one executor: threads that take waiting requests to a pool's runners, singly or in batches."""

import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from litemux.engine.engine import Engine
from litemux.engine.pace import Pace
from litemux.engine.plan import Plan
from litemux.engine.pool import SMALLEST_BATCH, Columns, each_item, item
from litemux.engine.requests import Block, FutureRequest, Outcome, Request, Tray
from litemux.errors import ClosedError, LitemuxError
from litemux.graph.ir import Array
from litemux.plugin import errands
from litemux.specs import TensorSpec

_IDLE_SECONDS = 0.1  # after which a thread ends, so that an unused model holds none
_CLOSE_SECONDS = 10
_LINGER_SECONDS, _MOST_LINGERS = 0.0005, 20
_BACKLOG_TURNS = 32  # with never an idle moment, after which even a short queue is given time to grow
# Of serving a backlog one by one. A service's first burst must not wait for batch kernels to be built.
_WORTH_A_BUILD_SECONDS = 3.0

_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()


class Executor:
    def __init__(self, engine: Engine, run: Callable[[Sequence[Array]], Sequence[Array]]) -> None:
        self._engine, self._run = engine, run
        self.closed = False
        self.items_per_second = 0.0  # in the last block that ran
        self._start_over()
        _executors.add(self)

    def _start_over(self) -> None:
        self._queue: deque[Request] = deque()
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._has_room = threading.Condition(self._lock)
        self._threads: set[threading.Thread] = set()
        self._idle = self._busy_turns = 0
        self._backlog_seconds = 0.0
        self._copying: set[int] = set()  # the threads with an item on its way in
        self._pace: Pace | None = None
        # Fresh memory costs a page fault for every 4 kB, which is several times the copy.
        self._spare: list[Sequence[Array]] = []

    def pace(self) -> Pace:
        """Looked up again whenever the threads have gone idle, since the backend may have changed."""
        pace = self._pace = self._pace or Pace.of(self._engine)
        return pace

    def copy(self, inputs: Sequence[Array]) -> Sequence[Array]:
        copies = self._buffers(inputs, None)
        self._fill(copies, inputs)
        return copies

    def tray(self, inputs: Sequence[Array]) -> Tray:
        """Start a block with a copy of this item."""
        tray = Tray(self._buffers(inputs, self.pace().tray(inputs)), self._fill)
        tray.add(inputs, None)
        return tray

    def submit(
        self, copies: Sequence[Array] | None, specs: Sequence[TensorSpec], wait: bool
    ) -> "Future[Any]":
        request = FutureRequest(copies or (), specs)
        if copies is None:
            request.finish(None)
        else:
            self.put(request, wait)
        return request.future

    def recycle(self, request: Request) -> None:
        if request.copied:
            self._spare.append(request.inputs)
        request.inputs = ()

    def put(self, request: Request, wait: bool = False) -> None:
        """Queue a request. Callers that do not `wait` for room bound their own requests."""
        pace = self.pace()
        with self._lock:
            # A future's callback runs on one of our threads, which must not wait for itself.
            while (
                wait
                and len(self._queue) >= pace.window(request.inputs)
                and threading.current_thread() not in self._threads
            ):
                self._has_room.wait()
            if self.closed:
                raise ClosedError("the model is closed")
            self._queue.append(request)
            if self._idle:
                self._has_work.notify()
            if len(self._queue) > self._idle and len(self._threads) < pace.threads:
                thread = threading.Thread(target=self._work, args=(pace,), name="litemux", daemon=False)
                thread.start()
                self._threads.add(thread)

    def close(self) -> None:
        """Fail the requests that wait, and let those that run finish."""
        with self._lock:
            self.closed = True
            waiting, self._queue = self._queue, deque()
            self._has_work.notify_all()
            self._has_room.notify_all()
            threads = self._threads - {threading.current_thread()}
        for request in waiting:
            if request.start():
                request.finish(*_closed())
        for thread in threads:
            thread.join(_CLOSE_SECONDS)

    def _buffers(self, inputs: Sequence[Array], rows: int | None) -> Sequence[Array]:
        layout = [((rows, *array.shape) if rows else array.shape, array.dtype) for array in inputs]
        with suppress(IndexError):
            spare = self._spare.pop()
            if [(array.shape, array.dtype) for array in spare] == layout:
                return spare
        if rows and (shapes := tuple(array.shape for array in inputs)) == self._engine.job.shapes:
            with suppress(LitemuxError):  # which the items meet again when they run
                if staged := self._engine.call(shapes, Plan.staged_batch, rows):
                    return staged
        return [np.empty(shape, dtype) for shape, dtype in layout]

    def _fill(self, targets: Sequence[Array], inputs: Sequence[Array]) -> None:
        self._copying.add(sender := threading.get_ident())
        try:
            for target, array in zip(targets, inputs, strict=True):
                errands.copy(target, array)
        finally:
            self._copying.discard(sender)

    def _work(self, pace: Pace) -> None:
        while requests := self._take(pace):
            self._serve([request for request in requests if request.start()])

    def _take(self, pace: Pace) -> list[Request]:
        with self._lock:
            while not self._queue and not self.closed:
                self._idle, self._busy_turns = self._idle + 1, self._busy_turns if self._copying else 0
                woken = self._has_work.wait(_IDLE_SECONDS)
                self._idle -= 1
                if not woken:
                    break
            requests = self._next_batch(pace) if self._queue else []
            self._has_room.notify(len(requests))
            if not requests:
                self._threads.discard(threading.current_thread())
                if not self._threads:
                    self._spare, self._pace = [], None
            return requests

    def _next_batch(self, pace: Pace) -> list[Request]:
        self._busy_turns = (self._busy_turns + 1) % _BACKLOG_TURNS
        most, seen = pace.batch(self._queue[0].inputs), SMALLEST_BATCH - 1 if self._busy_turns else 0
        # While items pour in, a larger batch is worth a short wait: small ones would starve the sender.
        for turn in range(_MOST_LINGERS):
            gathered = self._gathered(most)
            if gathered <= seen and not (turn and gathered and self._copying):
                break
            seen = gathered
            self._has_room.wait(_LINGER_SECONDS)
        waiting = itertools.islice(self._queue, most)
        count = len(list(itertools.takewhile(lambda request: not isinstance(request, Block), waiting)))
        return [self._queue.popleft() for _ in range(count or min(len(self._queue), 1))]

    def _gathered(self, most: int) -> int:
        """The items of the next batch, or 0 if it can get no larger."""
        if self._queue and isinstance(block := self._queue[0], Block):
            return block.rows if block.is_growing else 0
        return len(self._queue) if len(self._queue) < most else 0

    def _serve(self, requests: list[Request]) -> None:
        if requests and isinstance(block := requests[0], Block):
            self._serve_block(block)
            return
        began, outcomes = time.perf_counter(), None
        if len(requests) > 1 and self._may_batch(requests[0].inputs):
            columns = list(zip(*(request.inputs for request in requests), strict=True))
            if all(len({array.shape for array in column}) == 1 for column in columns):
                outcomes = self._run_together(columns, len(requests))
        for request in requests:
            outcome = next(outcomes) if outcomes else self._run_alone(request.inputs)
            self.recycle(request)
            request.finish(*outcome)
        if len(requests) >= SMALLEST_BATCH:
            self._backlog_seconds += time.perf_counter() - began

    def _may_batch(self, inputs: Sequence[Array]) -> bool:
        if self._backlog_seconds > _WORTH_A_BUILD_SECONDS:
            return True
        with suppress(Exception):  # which the items meet again when they run
            pools = self._engine.plan(tuple(array.shape for array in inputs)).pools
            return all(getattr(pool.first, "batches_are_ready", True) for pool in pools)
        return False

    def _serve_block(self, block: Block) -> None:
        began, rows, columns = time.perf_counter(), block.rows, block.columns
        if outcomes := self._run_together(columns, rows):
            self.items_per_second = rows / (time.perf_counter() - began)
            self.recycle(block)
            block.finish_rows(outcomes)
            return
        made: SimpleQueue[Outcome] = SimpleQueue()
        block.finish_rows(made.get() for _ in range(rows))
        for row in range(rows):
            dropped = block.cancelled or self.closed
            made.put(_closed() if dropped else self._run_alone(item(columns, row)))
        self.recycle(block)

    def _run_together(self, columns: Columns, count: int) -> Iterator[Outcome] | None:
        with suppress(Exception):  # they run alone instead, so that an error reaches only its own item
            return zip(each_item(self._engine.run_items(columns, count)), itertools.repeat(None))
        return None

    def _run_alone(self, inputs: Sequence[Array]) -> Outcome:
        try:
            return self._run(inputs), None
        except BaseException as error:
            return None, error


def _closed() -> Outcome:
    return None, ClosedError("the model was closed before this item ran")


def _after_fork() -> None:
    for executor in _executors:
        executor._start_over()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
