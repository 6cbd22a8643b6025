"""Pickled messages over a socket. Arrays go straight from and to their own memory."""

import pickle
import socket
import struct
from typing import Any

import numpy as np

_SIZE = struct.Struct("Q")
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # for programs that let that signal end them


def encode(message: object) -> list[memoryview]:
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    head = pickle.dumps((body, [view.nbytes for view in views]))
    return [memoryview(_SIZE.pack(len(head)) + head), *(view for view in views if view.nbytes)]


def send(connection: socket.socket, parts: list[memoryview]) -> None:
    for part in parts:
        connection.sendall(part, _NO_SIGPIPE)


def receive(connection: socket.socket) -> tuple[bytes, list[memoryview]]:
    """Read one whole message, so that the stream stays in step even if it cannot be decoded."""
    (size,) = _SIZE.unpack(_read(connection, _SIZE.size))
    body, sizes = pickle.loads(_read(connection, size))
    return body, [_read(connection, size) for size in sizes]


def decode(body: bytes, buffers: list[memoryview]) -> Any:
    return pickle.loads(body, buffers=buffers)


def _read(connection: socket.socket, size: int) -> memoryview:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionResetError
        rest = rest[count:]
    return whole
