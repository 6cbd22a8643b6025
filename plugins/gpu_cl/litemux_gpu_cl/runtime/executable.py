"""A plan with its built program and its weights on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from litemux.plugin import Array, InputError
from litemux_gpu_cl.compiler.plan import Plan
from litemux_gpu_cl.runtime.compilers import Compilers, binary, bind, making_kernels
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

    def kernel(self, program: int, name: str, *arguments: Any) -> cl.Kernel:
        return bind(making_kernels(cl.Kernel, self.programs[program], name), *arguments)

    def binaries(self) -> list[bytes]:
        return [binary(program, self.session.device) for program in self.programs]

    def raise_faults(self, flags: Sequence[Array]) -> None:
        for flag, message in zip(flags, self.plan.faults, strict=True):
            if flag.any():
                raise InputError(message)


def clear(queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
    cl.enqueue_fill_buffer(queue, buffer, np.zeros(1, np.uint32), 0, buffer.size)


def link(compilers: Compilers, plan: Plan, codes: Sequence[str | bytes], weights: bytes) -> Executable:
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    buffer = cl.Buffer(compilers.session.context, flags, hostbuf=weights)
    return Executable(compilers.session, plan, compilers.build(codes), buffer)
