"""One worker process, seen from its parent."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from contextlib import ExitStack, suppress
from typing import Any

from litemux.errors import DeviceError
from litemux.worker import channel

log = logging.getLogger("litemux.worker")

# Not multiprocessing: fork inherits locks and drivers, and spawn imports the user's main module again.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from litemux.worker.serve import main; main(int(sys.argv[1]))"
)
_EXIT_TIMEOUT = 2.0


class WorkerCrash(DeviceError):
    """The worker process died."""


class WorkerTimeout(DeviceError):
    """The worker process did not answer in time, and was ended."""


def printed() -> str:
    """Inside a worker: what it has printed during this call, as some libraries tell no other way."""
    with open(2, "rb", buffering=0, closefd=False) as output:
        output.seek(0)
        return output.read().decode(errors="replace")


class Process:
    """Ends when it is stopped or collected, or when its parent ends."""

    def __init__(self) -> None:
        try:
            with ExitStack() as files:
                self._printed = files.enter_context(tempfile.TemporaryFile(buffering=0))
                self._connection, theirs = socket.socketpair()
                files.enter_context(self._connection)
                with theirs:
                    self._child = _start(theirs, self._printed.fileno())
                assert self._child.stdin
                files.enter_context(self._child.stdin)
                self.stop = weakref.finalize(self, _stop, self._child, files.pop_all(), os.getpid())
        except OSError as error:
            raise DeviceError(f"cannot start a worker process: {error}") from error

    @property
    def stopped(self) -> bool:
        return not self.stop.alive

    def exchange(self, request: object, name: str, timeout: float | None) -> Any:
        parts = channel.encode(request)
        try:
            self._connection.settimeout(timeout)
            channel.send(self._connection, parts)
            reply = channel.receive(self._connection)
        except TimeoutError:
            self.stop()
            raise WorkerTimeout(f"{name} did not answer within {timeout:g} s") from None
        except ConnectionError:
            crash = WorkerCrash(f"{name} crashed ({self._cause_of_death(name)})")
            self.stop()
            raise crash from None
        except BaseException:  # Interrupted: the reply still to come would pass for that of the next call.
            self.stop()
            raise
        self._take_output(name)
        return channel.decode(*reply)

    def _take_output(self, name: str) -> str:
        if not self._printed.tell():  # The child shares our position in the file.
            return ""
        self._printed.seek(0)
        output = self._printed.read().decode(errors="replace")
        self._printed.seek(0)
        self._printed.truncate()
        log.debug("%s printed: %s", name, output)
        return output

    def _cause_of_death(self, name: str) -> str:
        try:
            status = self._child.wait(_EXIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            return "it closed its connection"
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_words = self._take_output(name).strip().splitlines()[-1:]
        return ": ".join([str(cause), *last_words])


def _start(connection: socket.socket, output: int) -> subprocess.Popen[bytes]:
    handle = connection.fileno()
    extra: dict[str, Any]
    if sys.platform == "win32":
        connection.set_inheritable(True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        extra = {"startupinfo": startup, "creationflags": subprocess.CREATE_NO_WINDOW}
    else:
        extra = {"pass_fds": [handle], "start_new_session": True}  # A terminal's Ctrl-C is the parent's.
    command = [sys.executable, "-u", "-c", _PROGRAM, str(handle), *map(str, sys.path)]
    return subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=output, stderr=output, **extra)


def _stop(child: subprocess.Popen[bytes], files: ExitStack, parent: int) -> None:
    with files:
        if os.getpid() != parent:  # After a fork, only our copies of the files are ours.
            child.returncode = 0
            return
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # A process stuck in a driver outlasts even a kill.
            child.wait(_EXIT_TIMEOUT)
