"""Builds a plan's programs side by side.

NVIDIA's compiler takes one program at a time in a process, so further ones go to helper processes.
"""

import errno
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import zip_longest
from typing import Any, TypeVar

import pyopencl as cl

from litemux.plugin import CompileError, LitemuxError
from litemux.plugin.cpus import cpu_count
from litemux.plugin.worker import Worker
from litemux_gpu_cl.options import OpenCLOptions
from litemux_gpu_cl.runtime.devices import Session, open_session, usable_devices

log = logging.getLogger("litemux.gpu_cl")
Result = TypeVar("Result")

MOST_PROGRAMS = 4
# With fewer ops than this to build, a helper takes longer to start than it saves.
OPS_FOR_A_PROGRAM = 15
START_SECONDS, BUILD_SECONDS = 30.0, 600.0
SCRATCH_BYTES = 64 * 1024


class Compilers:
    """The helpers start at once, so that they are ready when the sources are."""

    def __init__(self, session: Session, ops: int = 0) -> None:
        self.session = session
        wanted = ops // OPS_FOR_A_PROGRAM if session.target.ptx else 1
        self.programs = min(wanted, MOST_PROGRAMS, cpu_count()) if wanted > 1 else 1
        self._helpers = [_in_background(self._start_helper) for _ in range(self.programs - 1)]

    def build(self, codes: Sequence[str | bytes]) -> list[cl.Program]:
        """Build sources, or load binaries of them."""
        if any(isinstance(code, str) for code in codes):
            _require_scratch_room()
        pairs = zip_longest(codes, [None, *self._helpers][: len(codes)])
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            builds = [_in_background(self._build, *pair) for pair in pairs]
            return [build.result() for build in builds]

    def close(self) -> None:
        for helper in self._helpers:
            _in_background(lambda started: started.result().close(), helper)

    def _start_helper(self) -> Worker:
        position = usable_devices(OpenCLOptions()).index(self.session.device)
        return Worker(_Helper, position, name="a kernel compiler", timeout=START_SECONDS)

    def _build(self, code: str | bytes, helper: Future[Worker] | None) -> cl.Program:
        session = self.session
        try:
            code = helper.result().call("build", code, timeout=BUILD_SECONDS) if helper else code
        except LitemuxError as error:  # a device may admit only one process
            log.info("a program is built in this process after all: %s", error)
        context, devices = session.context, [session.device]
        program = cl.Program(context, code) if isinstance(code, str) else cl.Program(context, devices, [code])
        program.build("-w", devices, cache_dir=False)  # type: ignore[arg-type]
        return program


class _Helper:
    def __init__(self, position: int) -> None:
        self._session = open_session(OpenCLOptions(device=position))

    def build(self, source: str) -> bytes:
        return binary(Compilers(self._session).build([source])[0], self._session.device)


def _require_scratch_room() -> None:
    """NVIDIA's compiler writes a small temporary file, and silently ends the process if the disk is full."""
    folder = os.environ.get("TMPDIR") or ("/tmp" if os.name == "posix" else None)
    try:
        with tempfile.TemporaryFile(dir=folder) as scratch:
            scratch.write(bytes(SCRATCH_BYTES))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise CompileError(
                f"the driver's compiler needs room in {folder}: {error.strerror}. Make some, or set TMPDIR."
            ) from error


def binary(program: cl.Program, device: cl.Device) -> bytes:
    return bytes(program.binaries[program.devices.index(device)])


def bind(kernel: cl.Kernel, *arguments: Any) -> cl.Kernel:
    for position, argument in enumerate(arguments):
        kernel.set_arg(position, argument)
    return kernel


def making_kernels(make: Callable[..., Result], *arguments: Any) -> Result:
    """pyopencl keeps kernels' wrappers in a database in the home folder, and fails where that does."""
    try:
        return make(*arguments)
    except cl.Error:
        raise
    except Exception as error:
        log.info("pyopencl's own cache is turned off: %r", error)
        cl._PYOPENCL_NO_CACHE = True
        return make(*arguments)


def _in_background(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """A build cannot be interrupted, but waiting for one can, and a pool's thread would hold up the exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="litemux-build", daemon=True).start()
    return future
