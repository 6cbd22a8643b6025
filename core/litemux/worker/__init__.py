"""Keeps whatever may crash, hang or taint the caller's process in a process of its own."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Self

from litemux.errors import DeviceError, LitemuxError
from litemux.worker.process import Process, WorkerCrash, WorkerTimeout, printed

__all__ = ["Worker", "WorkerCrash", "WorkerTimeout", "printed"]

_CLOSE_TIMEOUT = 5.0


class _Slot:
    """The place of one process, which is started on demand and used by one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.process: Process | None = None
        self.members: set[int] = set()

    def running(self) -> Process:
        if self.process is None or self.process.stopped:
            self.process = Process()
        return self.process


_keys = itertools.count()
_slots: weakref.WeakValueDictionary[Hashable, _Slot] = weakref.WeakValueDictionary()
_slots_lock = threading.Lock()


def _after_fork() -> None:
    global _slots_lock
    _slots_lock = threading.Lock()
    for slot in _slots.values():
        slot.lock = threading.RLock()
        if slot.process:
            slot.process.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Worker:
    """The object `factory(*args)`, living in a fresh Python process.

    `factory` must be importable, and arguments and results picklable. `name` stands in error messages,
    and `timeout` is the seconds that building may take. Workers with the same `share` live in one
    process, for a device that only one process can open.

    A `LitemuxError` raised there is raised here as it is, and any other exception as a `DeviceError`.
    After a `WorkerCrash`, a `WorkerTimeout`, an interrupt or a fork, the next call builds the object anew.
    A `stateful` object never starts over unannounced: if no call of its own failed, the next one does.
    What the process prints is logged.
    """

    def __init__(
        self,
        factory: Callable[..., object],
        *args: object,
        name: str,
        timeout: float | None = None,
        share: Hashable = None,
        stateful: bool = False,
    ) -> None:
        self.name = name
        self._stateful = stateful
        self._has_state = False
        self._recipe = (factory, *args)
        self._build_timeout = timeout
        self._key = next(_keys)
        self._home: Process | None = None
        with _slots_lock:
            self._slot = _slots.setdefault(object() if share is None else share, _Slot())
        self._slot.members.add(self._key)
        self._leave = weakref.finalize(self, self._slot.members.discard, self._key)
        try:
            with self._slot.lock:
                self._ready()
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *args: object, timeout: float | None = None) -> Any:
        """Return `method(*args)` of the object, waiting at most `timeout` seconds for it."""
        with self._slot.lock:
            process = self._ready()
            self._has_state = self._stateful
            try:
                return self._ask(process, method, args, timeout)
            except (WorkerCrash, WorkerTimeout) as error:
                if not self._has_state:
                    raise
                self._has_state = False
                raise type(error)(f"{error}; it lost its state, and now starts over") from None

    def get(self, attribute: str) -> Any:
        """Return an attribute of the object."""
        with self._slot.lock:
            return self._ask(self._ready(), "__getattribute__", (attribute,), self._build_timeout)

    def rebuild(self) -> None:
        """Replace the object by a new one, in the same process if that still runs."""
        with self._slot.lock:
            self._home, self._has_state = None, False
            self._ready()

    def close(self) -> None:
        """Call the object's `close` if it has one, and end the process unless others live in it."""
        with self._slot.lock:
            self._leave()
            if self._home and not self._home.stopped:
                with suppress(LitemuxError):
                    self._ask(self._home, "__release__", (), _CLOSE_TIMEOUT)
            self._home = None
            if self._slot.process and not self._slot.members:
                self._slot.process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ready(self) -> Process:
        """Return the process that holds the object, which is built there if need be."""
        if self._home and not self._home.stopped:
            return self._home
        if not self._leave.alive:
            raise DeviceError(f"{self.name} is closed")
        if self._has_state:
            self._has_state = False
            raise DeviceError(f"{self.name} lost its state with its process, and now starts over")
        process = self._slot.running()
        self._ask(process, "__build__", self._recipe, self._build_timeout)
        self._home = process
        return process

    def _ask(self, process: Process, method: str, args: tuple[object, ...], timeout: float | None) -> Any:
        request = (self._key, method, args, self._slot.members.copy())
        result, error = process.exchange(request, self.name, timeout)
        if isinstance(error, LitemuxError):
            raise error
        if error is not None:
            raise DeviceError(f"{self.name} failed: {error}")
        return result
