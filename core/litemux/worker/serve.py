"""The program that a worker process runs."""

import os
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from litemux.errors import LitemuxError
from litemux.worker import channel


def main(handle: int) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = socket.socket(fileno=handle)
    connection.set_inheritable(False)
    connection.setblocking(True)  # whatever default time-out the parent has set
    objects: dict[int, Any] = {}
    with suppress(ConnectionError):
        while True:
            channel.send(connection, _answer(objects, *channel.receive(connection)))


def _end_with_parent() -> None:
    """The parent never writes to our input: it closes when the parent ends, however that happens."""
    os.read(0, 1)
    os._exit(0)


def _answer(objects: dict[int, Any], body: bytes, buffers: list[memoryview]) -> list[memoryview]:
    try:
        return channel.encode((_perform(objects, *channel.decode(body, buffers)), None))
    except LitemuxError as error:
        return channel.encode((None, error))
    except Exception as error:
        traceback.print_exc()
        return channel.encode((None, f"{type(error).__name__}: {error}"))


def _perform(objects: dict[int, Any], key: int, method: str, args: tuple[Any, ...], live: set[int]) -> Any:
    for released in objects.keys() - live:
        getattr(objects.pop(released), "close", lambda: None)()
    if method == "__build__":
        objects[key] = args[0](*args[1:])
    elif method != "__release__":
        return getattr(objects[key], method)(*args)
    return None
