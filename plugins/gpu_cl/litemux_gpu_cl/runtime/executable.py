"""A plan with its built program and its weights on the device."""

import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from litemux.plugin import Array, InputError

from litemux_gpu_cl.compiler.plan import Plan
from litemux_gpu_cl.runtime.devices import Session


@dataclass(frozen=True)
class Executable:
    session: Session
    plan: Plan
    program: cl.Program
    weights: cl.Buffer

    def new_arena(self, queue: cl.CommandQueue) -> cl.Buffer:
        arena = cl.Buffer(self.session.context, cl.mem_flags.READ_WRITE, self.plan.arena_bytes)
        # Filling it takes the memory now, and leaves nothing of another program's for padding lanes to read.
        cl.enqueue_fill_buffer(queue, arena, np.uint32(0), 0, self.plan.arena_bytes)
        cl.enqueue_copy(queue, arena, np.arange(256, dtype=np.uint8).repeat(16))
        return arena

    def raise_faults(self, flags: Sequence[Array]) -> None:
        for flag, message in zip(flags, self.plan.faults, strict=True):
            if flag.any():
                raise InputError(message)


def link(session: Session, plan: Plan, code: str | bytes, weights: bytes) -> Executable:
    """Build source, or load a binary of it."""
    context, device = session.context, session.device
    program = cl.Program(context, code) if isinstance(code, str) else cl.Program(context, [device], [code])
    built: Future[cl.Program] = Future()

    def build() -> None:
        try:
            built.set_result(program.build("-w", [device], cache_dir=False))  # type: ignore[arg-type]
        except Exception as error:
            built.set_exception(error)

    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        # A build cannot be interrupted, but waiting for one can.
        threading.Thread(target=build, name="litemux-build", daemon=True).start()
        buffer = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=weights)
        return Executable(session, plan, built.result(), buffer)


def binary_of(executable: Executable) -> bytes:
    program = executable.program
    position = program.get_info(cl.program_info.DEVICES).index(executable.session.device)
    return bytes(program.get_info(cl.program_info.BINARIES)[position])
