"""The one executor: threads that take waiting requests to a pool's runners, singly or in batches."""

import itertools
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from litemux.engine.engine import Engine
from litemux.engine.pool import SMALLEST_BATCH, Columns, each_item
from litemux.errors import ClosedError
from litemux.graph.ir import Array
from litemux.specs import Outputs, TensorSpec

_IDLE_SECONDS = 0.1  # after which a thread ends, so that an unused model holds none
_CLOSE_SECONDS = 10
_BATCH_BYTES = 128 << 20
_LARGEST_BATCH = 512
_LINGER_SECONDS, _MOST_LINGERS = 0.0005, 20
_BACKLOG_TURNS = 32  # with never an idle moment, after which even a short queue is given time to grow
_SMALLEST_WINDOW = 8
_FLOPS_WORTH_A_THREAD = 1_000_000

_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()


class Pace(NamedTuple):
    threads: int = 1
    batches: bool = False
    output_bytes: int = 0

    @classmethod
    def of(cls, engine: Engine) -> "Pace":
        entry = engine.job.entry
        if engine.job.stateful:
            return cls()
        plan = engine.plan(engine.latest.shapes)
        if plan.pool.batches:
            output_bytes = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in entry.outputs)
            return cls(min(2, plan.pool.size), True, output_bytes)
        fixed = all(spec.shape_signature[1:] == spec.shape[1:] for spec in entry.inputs)
        tiny = plan.choice.on_cpu and fixed and entry.flops < _FLOPS_WORTH_A_THREAD
        return cls(1 if tiny else plan.pool.size)

    @property
    def serial(self) -> bool:
        return self.threads == 1 and not self.batches

    def batch(self, inputs: Sequence[Array]) -> int:
        """How many items like this one to run at once."""
        if not self.batches:
            return 1
        size = self.output_bytes + sum([array.nbytes for array in inputs])
        return max(1, min(_LARGEST_BATCH, _BATCH_BYTES // (size + 1)))

    def window(self, inputs: Sequence[Array]) -> int:
        """How many items like this one keep the hardware busy."""
        return max(2 * self.threads * self.batch(inputs), _SMALLEST_WINDOW)


class Request:
    """A stream's item. A `Future` would cost more than a batched inference does."""

    __slots__ = ("cancelled", "copied", "done", "error", "inputs", "outputs")

    def __init__(self, inputs: Sequence[Array], copied: bool) -> None:
        self.inputs = inputs
        self.copied = copied
        self.cancelled = False
        self.outputs: Sequence[Array] | None = None
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def start(self) -> bool:
        if self.cancelled:
            self.done.release()
        return not self.cancelled

    def finish(self, outputs: Sequence[Array] | None, error: BaseException | None = None) -> None:
        self.outputs, self.error = outputs, error
        self.done.release()


class FutureRequest(Request):
    __slots__ = ("future", "specs")

    def __init__(self, inputs: Sequence[Array], specs: Sequence[TensorSpec]) -> None:
        self.inputs, self.copied, self.specs = inputs, True, specs
        self.future: Future[Any] = Future()

    def start(self) -> bool:
        return self.future.set_running_or_notify_cancel()

    def finish(self, outputs: Sequence[Array] | None, error: BaseException | None = None) -> None:
        if outputs is None:
            self.future.set_exception(error)
        else:
            self.future.set_result(Outputs(outputs, self.specs))


class BlockRequest(Request):
    """Many items to run as one batch. If that fails, `results` stays None."""

    __slots__ = ("columns", "results")

    def __init__(self, columns: Columns) -> None:
        super().__init__((), copied=False)
        self.columns = columns
        self.results: Columns | None = None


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
        self._pace: Pace | None = None
        # Fresh memory costs a page fault for every 4 kB, which is several times the copy.
        self._spare: list[Sequence[Array]] = []

    def pace(self) -> Pace:
        """Looked up again whenever the threads have gone idle, since the backend may have changed."""
        pace = self._pace = self._pace or Pace.of(self._engine)
        return pace

    def copy(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            copies = self._spare.pop()
        except IndexError:
            copies = inputs
        fresh = []
        for copy, array in zip(copies, inputs, strict=True):
            if copy is array or copy.shape != array.shape or copy.dtype != array.dtype:
                fresh.append(array.copy())
            else:
                np.copyto(copy, array)
                fresh.append(copy)
        return fresh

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
                request.finish(None, ClosedError("the model was closed before this item ran"))
        for thread in threads:
            thread.join(_CLOSE_SECONDS)

    def _work(self, pace: Pace) -> None:
        while requests := self._take(pace):
            self._serve([request for request in requests if request.start()])

    def _take(self, pace: Pace) -> list[Request]:
        with self._lock:
            while not self._queue and not self.closed:
                self._idle, self._busy_turns = self._idle + 1, 0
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
        # While requests pour in, a larger batch is worth a short wait: small ones would starve the sender.
        for _ in range(_MOST_LINGERS):
            if not seen < len(self._queue) < most:
                break
            seen = len(self._queue)
            self._has_room.wait(_LINGER_SECONDS)
        waiting = itertools.islice(self._queue, most)
        count = len(list(itertools.takewhile(lambda request: not isinstance(request, BlockRequest), waiting)))
        return [self._queue.popleft() for _ in range(count or min(len(self._queue), 1))]

    def _run_together(self, columns: Columns) -> Columns | None:
        lists = (column for column in columns if not isinstance(column, np.ndarray))
        if columns and all(len({array.shape for array in column}) == 1 for column in lists):
            with suppress(Exception):  # they run singly instead, so that an error reaches only its own item
                return self._engine.run_items(columns, len(columns[0]))
        return None

    def _serve(self, requests: list[Request]) -> None:
        if requests and isinstance(block := requests[0], BlockRequest):
            began = time.perf_counter()
            block.results = self._run_together(block.columns)
            if block.results:
                self.items_per_second = len(block.results[0]) / (time.perf_counter() - began)
            block.finish(None)
            return
        results = None
        if len(requests) > 1:
            results = self._run_together(list(zip(*(request.inputs for request in requests), strict=True)))
        items = None if results is None else each_item(results)
        for request in requests:
            outputs = error = None
            try:
                outputs = self._run(request.inputs) if items is None else next(items)
            except BaseException as failure:
                error = failure
            self.recycle(request)
            request.finish(outputs, error)


def _after_fork() -> None:
    for executor in _executors:
        executor._start_over()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
