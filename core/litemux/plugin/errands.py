"""Lets idle cores help with work that gives up the GIL, such as a large copy."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from litemux.graph.ir import Array
from litemux.plugin.cpus import cpu_count

_IDLE_SECONDS = 1.0  # after which a helper ends
# Threads take turns at the GIL before and after their parts, so that small or many parts lose.
_SMALLEST_PART, _MOST_PARTS = 2 << 20, 8
# A shared copy that is slower than this has waited for the GIL or for a core.
_SLOW_BYTES_PER_SECOND, _SLOW_SECONDS = 2e9, 0.002
_ALONE_SECONDS = 1.0

_waiting: "SimpleQueue[Errand]" = SimpleQueue()
_helpers: set[threading.Thread] = set()
_busy: set[threading.Thread] = set()
_alone_until = 0.0


class Errand:
    """A call that a helper thread makes, unless whoever asks for its result comes first."""

    __slots__ = ("_call", "_error", "_lock", "_result")

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call: tuple[Callable[..., Any], tuple[Any, ...]] | None = function, arguments
        self._error: BaseException | None = None
        self._result = None
        self._lock = threading.Lock()

    def result(self) -> Any:
        self._make()
        if self._error:
            raise self._error
        return self._result

    def _make(self) -> None:
        with self._lock:
            call, self._call = self._call, None
            try:
                if call:
                    self._result = call[0](*call[1])
            except BaseException as error:
                self._error = error


def start(errands: list[Errand], function: Callable[..., Any], *arguments: Any) -> None:
    """Add a call to the errands, which the caller must `settle` in the end."""
    errands.append(Errand(function, *arguments))
    if _most_helpers():
        _waiting.put(errands[-1])
        if len(_helpers) < min(_most_helpers(), len(_busy) + _waiting.qsize()):
            _hire()


def settle(errands: Sequence[Errand]) -> None:
    """Drop those that have not begun and wait for the others, so that none outlives an error or Ctrl-C."""
    for errand in errands:
        errand._call = None
    for errand in errands:
        errand._make()
        errand._result = None  # a helper may still hold the errand


@contextmanager
def started(function: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> Iterator[list[Errand]]:
    errands: list[Errand] = []
    try:
        for arguments in calls:
            start(errands, function, *arguments)
        yield errands
    finally:
        settle(errands)


def is_large(nbytes: int) -> bool:
    """Whether a copy of this size is now worth sharing."""
    return nbytes >= 2 * _SMALLEST_PART and time.monotonic() > _alone_until and _most_helpers() > 0


def copy(target: Array, source: Array, arrived: Callable[[int], object] = int) -> None:
    """Copy to an array of the same shape and type. `arrived` hears how many of its first bytes are there."""
    global _alone_until
    nbytes = target.nbytes
    if not (is_large(nbytes) and target.flags.c_contiguous and source.flags.c_contiguous):
        target[...] = source
        arrived(nbytes)
        return
    began, to, of = time.monotonic(), target.reshape(-1), source.reshape(-1)
    step = -(-len(to) // min(nbytes // _SMALLEST_PART, _MOST_PARTS, _most_helpers() + 1))
    with started(
        np.copyto, [(to[at : at + step], of[at : at + step]) for at in range(step, len(to), step)]
    ) as rest:
        to[:step] = of[:step]
        for number, errand in enumerate(rest, 1):
            arrived(number * step * to.itemsize)
            errand.result()
        arrived(nbytes)
    if (now := time.monotonic()) - began > _SLOW_SECONDS + nbytes / _SLOW_BYTES_PER_SECOND:
        _alone_until = now + _ALONE_SECONDS


@cache
def _most_helpers() -> int:
    return cpu_count() - 1


def _hire() -> None:
    helper = threading.Thread(target=_help, name="litemux-helper", daemon=True)
    with suppress(RuntimeError):  # Python is ending, or may start no more threads
        helper.start()
        _helpers.add(helper)


def _help() -> None:
    helper = threading.current_thread()
    with suppress(Empty):
        while errand := _waiting.get(timeout=_IDLE_SECONDS):
            _busy.add(helper)
            errand._make()
            _busy.discard(helper)
    _helpers.discard(helper)


def _after_fork() -> None:
    global _waiting
    _waiting = SimpleQueue()
    _helpers.clear()
    _busy.clear()
    _most_helpers.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
