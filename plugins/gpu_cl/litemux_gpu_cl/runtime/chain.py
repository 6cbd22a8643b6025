"""Runs a whole model in one launch, which reads its inputs from host memory and writes its outputs there."""

from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from litemux.plugin import Array
from litemux_gpu_cl.compiler.memory import ALIGNMENT
from litemux_gpu_cl.compiler.plan import ALL_ARRIVED, GATE_STRIDE, STALL_WORD, Slot
from litemux_gpu_cl.runtime.executable import Executable, clear
from litemux_gpu_cl.runtime.host_memory import HostBlock

# Large outputs are handed over in the block that the kernel wrote, while few enough blocks are out.
SMALLEST_LOAN, MOST_LOANS = 16 * 1024, 4
# The GPU fetches one piece of an input while the next is copied.
PIECE_BYTES = 64 * 1024
_OUTBOX, _STAMPS = 3, 6
_STALL_BYTE = 4 * STALL_WORD


class Stalled(Exception):
    """Some work-groups waited in vain for others, so the run's outputs are void."""


class Chain:
    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.plan = plan = executable.plan
        self._session = session = executable.session
        self._queue = queue = session.queue()
        self._arena = executable.new_arena(queue)
        self._inbox = self._new_box(plan.inbox_bytes)
        inbox = self._inbox.memory.data
        self._lines_arrived = inbox[:4].cast("i")
        self._pieces = [_pieces(slot, inbox) for slot in plan.inputs]
        self._outbox = self._new_box(plan.outbox_bytes)
        self._outputs = [slot.view(self._outbox.memory) for slot in plan.outputs]
        self._loans: list[HostBlock] = []
        # Twice the room that the gates need, as a stalled work-group opens that many from its own on.
        nbytes = 2 * 4 * GATE_STRIDE * plan.levels
        self._gates = [cl.Buffer(session.context, cl.mem_flags.READ_WRITE, nbytes) for _ in range(2)]
        self._close_gates()
        self._sizes = (plan.chain_groups * plan.threads,), (plan.threads,)
        self._kernels, self._next_kernels = self._bind(self._gates), self._bind(self._gates[::-1])

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        if self.plan.outbox_bytes >= SMALLEST_LOAN and (block := self._free_loan()):
            self._launch(inputs, block)
            memory = block.lend()
            outputs = [slot.view(memory) for slot in self.plan.outputs]
        else:
            self._launch(inputs, self._outbox)
            outputs = [output.copy() for output in self._outputs]
        if faults := len(self.plan.faults):
            self.executable.raise_faults(outputs[-faults:])
            del outputs[-faults:]
        return outputs

    def measure(self, inputs: Sequence[Array], runs: int) -> tuple[list[Array], Array]:
        """Return the outputs and each step's median seconds after the level before. This is its last use."""
        stamps = np.zeros((runs, 1 + len(self.plan.calls)), np.uint32)
        buffer = cl.Buffer(self._session.context, cl.mem_flags.READ_WRITE, stamps[0].nbytes)
        for kernel in (*self._kernels, *self._next_kernels):
            kernel.set_arg(_STAMPS, buffer)
        for row in stamps:
            cl.enqueue_copy(self._queue, buffer, row)
            outputs = self.run(inputs)
            cl.enqueue_copy(self._queue, row, buffer)
        # The first stamp is the start of the launch, which stands for the end of level -1.
        levels = np.array([-1, *(call.level for call in self.plan.calls)])
        ends = np.stack([stamps[:, levels == level].max(1, initial=0) for level in range(-1, levels[-1])], 1)
        return outputs, np.median((stamps[:, 1:] - ends[:, levels[1:]]).view(np.int32), 0) * 1e-9

    def _bind(self, gates: Sequence[cl.Buffer]) -> list[cl.Kernel]:
        kernels = [cl.Kernel(program, "chain") for program in self.executable.programs]
        buffers = self._arena, self.executable.weights, self._inbox.buffer, self._outbox.buffer, *gates, None
        for kernel in kernels:
            for position, buffer in enumerate(buffers):
                kernel.set_arg(position, buffer)
        return kernels

    def _launch(self, inputs: Sequence[Array], outbox: HostBlock) -> None:
        queue, kernels, arrived = self._queue, self._kernels, self._lines_arrived
        self._kernels, self._next_kernels = self._next_kernels, kernels
        for kernel in kernels:
            kernel.set_arg(_OUTBOX, outbox.buffer)
        arrived[0] = 0
        with self._session.chain_lock:
            try:
                cl.enqueue_nd_range_kernel(queue, kernels[0], *self._sizes)
                queue.flush()
                for array, pieces in zip(inputs, self._pieces, strict=True):
                    # Memoryviews copy without giving up the GIL, so no other thread keeps the GPU waiting.
                    source = array.reshape(-1).view(np.uint8).data
                    for target, part, end in pieces:
                        target[:] = source[part]
                        arrived[0] = end
                arrived[0] = ALL_ARRIVED
                for kernel in kernels[1:]:
                    cl.enqueue_nd_range_kernel(queue, kernel, *self._sizes)
                queue.finish()
                if outbox.memory[_STALL_BYTE] or self._inbox.memory[_STALL_BYTE]:
                    raise Stalled
            except BaseException:
                arrived[0] = ALL_ARRIVED
                self._close_gates()
                queue.finish()
                outbox.memory[_STALL_BYTE] = self._inbox.memory[_STALL_BYTE] = 0
                raise

    def _close_gates(self) -> None:
        for gates in self._gates:
            clear(self._queue, gates)

    def _new_box(self, nbytes: int) -> HostBlock:
        block = HostBlock(self._session, self._queue, nbytes, shared=True)
        block.memory[_STALL_BYTE] = 0
        return block

    def _free_loan(self) -> HostBlock | None:
        for block in self._loans:
            if not block.is_lent:
                return block
        if len(self._loans) == MOST_LOANS:
            return None
        self._loans.append(self._new_box(self.plan.outbox_bytes))
        return self._loans[-1]


def _pieces(slot: Slot, inbox: memoryview) -> list[tuple[memoryview, slice, int]]:
    """For each piece: its place in the inbox, its bytes of the input, and the lines filled so far."""
    parts = [
        slice(at, min(at + PIECE_BYTES, slot.item_bytes)) for at in range(0, slot.item_bytes, PIECE_BYTES)
    ]
    return [(inbox[slot.offset :][part], part, (slot.offset + part.stop) // ALIGNMENT) for part in parts]
