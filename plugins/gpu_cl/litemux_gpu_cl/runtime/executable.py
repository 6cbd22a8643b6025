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
    programs: Sequence[cl.Program]
    weights: cl.Buffer

    def new_arena(self, queue: cl.CommandQueue) -> cl.Buffer:
        arena = cl.Buffer(self.session.context, cl.mem_flags.READ_WRITE, self.plan.arena_bytes)
        # Filling it takes the memory now, and leaves nothing of another program's for padding lanes to read.
        clear(queue, arena)
        cl.enqueue_copy(queue, arena, np.arange(256, dtype=np.uint8).repeat(16))
        return arena

    def binaries(self) -> list[bytes]:
        position = self.programs[0].devices.index(self.session.device)
        return [bytes(program.binaries[position]) for program in self.programs]

    def raise_faults(self, flags: Sequence[Array]) -> None:
        for flag, message in zip(flags, self.plan.faults, strict=True):
            if flag.any():
                raise InputError(message)


def clear(queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
    cl.enqueue_fill_buffer(queue, buffer, np.zeros(1, np.uint32), 0, buffer.size)


def link(session: Session, plan: Plan, codes: Sequence[str | bytes], weights: bytes) -> Executable:
    """Build sources, or load binaries of them."""
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        builds = [_start_build(session, code) for code in codes]
        buffer = cl.Buffer(
            session.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=weights
        )
        return Executable(session, plan, [build.result() for build in builds], buffer)


def _start_build(session: Session, code: str | bytes) -> Future[cl.Program]:
    context, devices = session.context, [session.device]
    program = cl.Program(context, code) if isinstance(code, str) else cl.Program(context, devices, [code])
    built: Future[cl.Program] = Future()

    def build() -> None:
        try:
            built.set_result(program.build("-w", devices, cache_dir=False))  # type: ignore[arg-type]
        except Exception as error:
            built.set_exception(error)

    # A build cannot be interrupted, but waiting for one can, and a pool's thread would hold up the exit.
    threading.Thread(target=build, name="litemux-build", daemon=True).start()
    return built
