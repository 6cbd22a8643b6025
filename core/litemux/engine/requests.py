"""What waits in the executor's queue: one item, or a block of items that run together."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from litemux.engine.pool import Columns
from litemux.graph.ir import Array
from litemux.specs import Outputs, TensorSpec

# An item's arrays, or its error. An empty item has neither.
Outcome = tuple[Sequence[Array] | None, BaseException | None]


class Request:
    """A stream's item. A `Future` would cost more than a batched inference does."""

    __slots__ = ("cancelled", "copied", "done", "inputs", "outcome")

    def __init__(self, inputs: Sequence[Array], copied: bool) -> None:
        self.inputs = inputs
        self.copied = copied
        self.cancelled = False
        self.done = threading.Lock()
        self.done.acquire()

    @staticmethod
    def finished(error: BaseException | None) -> "Request":
        """For an item that does not run."""
        request = Request((), copied=False)
        request.finish(None, error)
        return request

    def start(self) -> bool:
        if self.cancelled:
            self.finish(None)
        return not self.cancelled

    def finish(self, outputs: Sequence[Array] | None, error: BaseException | None = None) -> None:
        self.outcome: Outcome = outputs, error
        self.done.release()

    def outcomes(self) -> Iterator[Outcome]:
        return iter((self.outcome,))


class FutureRequest(Request):
    __slots__ = ("future", "specs")

    def __init__(self, inputs: Sequence[Array], specs: Sequence[TensorSpec]) -> None:
        self.inputs, self.copied, self.specs = inputs, True, specs
        self.future: Future[Any] = Future()

    def start(self) -> bool:
        return self.future.set_running_or_notify_cancel()

    def finish(self, outputs: Sequence[Array] | None, error: BaseException | None = None) -> None:
        if error:
            self.future.set_exception(error)
        else:
            self.future.set_result(None if outputs is None else Outputs(outputs, self.specs))


class Block(Request):
    """Neighbours in a stream, of one shape. `gaps` has those that do not run, by their place in the block."""

    def __init__(self, columns: Columns, rows: int, gaps: dict[int, BaseException | None]) -> None:
        super().__init__((), copied=False)
        self.columns, self.rows, self.gaps = columns, rows, gaps

    @property
    def is_growing(self) -> bool:
        return False

    def finish(self, outputs: Sequence[Array] | None, error: BaseException | None = None) -> None:
        self.finish_rows(itertools.repeat((outputs, error), self.rows))

    def finish_rows(self, outcomes: Iterable[Outcome]) -> None:
        self._outcomes, self.columns = iter(outcomes), ()
        self.done.release()

    def outcomes(self) -> Iterator[Outcome]:
        ran, gaps = self._outcomes, self.gaps
        if not gaps:
            return ran
        return ((None, gaps[at]) if at in gaps else next(ran) for at in range(self.rows + len(gaps)))


class Tray(Block):
    """A block that takes copies of further items while it waits in the queue."""

    def __init__(
        self, stacks: Sequence[Array], fill: Callable[[Sequence[Array], Sequence[Array]], None]
    ) -> None:
        super().__init__((), 0, {})
        self.inputs, self.copied = stacks, True
        self._fill = fill
        self._room = len(stacks[0])
        self._shapes = [stack.shape[1:] for stack in stacks]
        self._filling = threading.Lock()

    @property
    def is_growing(self) -> bool:
        return self._room > 0

    def add(self, inputs: Sequence[Array] | None, error: BaseException | None) -> bool:
        with self._filling:
            if self._room <= 0 or (inputs is not None and [x.shape for x in inputs] != self._shapes):
                self._room = 0
                return False
            self._room -= 1
            if inputs is None:
                self.gaps[self.rows + len(self.gaps)] = error
                return True
            self._fill([stack[self.rows, ...] for stack in self.inputs], inputs)
            self.rows += 1
            return True

    def start(self) -> bool:
        self._room = 0  # before the lock, which a quick source would otherwise take again and again
        with self._filling:
            self._room, self.columns = 0, [stack[: self.rows] for stack in self.inputs]
        return super().start()
