"""Runs a whole model in one launch, whose work-groups wait for each other between the steps."""

import weakref
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from litemux.plugin import Array, errands
from litemux_gpu_cl.compiler.plan import ALL_ARRIVED, GATE_STRIDE, STALL_WORD
from litemux_gpu_cl.runtime.devices import Session
from litemux_gpu_cl.runtime.executable import Executable, clear
from litemux_gpu_cl.runtime.host_memory import HostBlock, Lender
from litemux_gpu_cl.runtime.inbox import Inbox
from litemux_gpu_cl.runtime.launches import Launches

# Large outputs are handed over in the block that the kernel wrote, while few enough blocks are out.
SMALLEST_LOAN, MOST_LOANS = 16 * 1024, 4
_INBOX, _OUTBOX, _STAMPS, _RESCUE = 2, 3, 6, 7


class Stalled(Exception):
    """Some work-groups waited in vain for others, so the run's outputs are void."""


class _Turns:
    """A chain's kernels, bound once for each of two sets of gates, as each run closes those of the next."""

    def __init__(self, executable: Executable, queue: cl.CommandQueue, arena: cl.Buffer) -> None:
        plan, self._queue = executable.plan, queue
        self.sizes = (plan.chain_groups * plan.threads,), (plan.threads,)
        # Twice the room that the gates need, as a stalled work-group opens that many from its own on.
        nbytes = 2 * 4 * GATE_STRIDE * plan.levels
        self._gates = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, nbytes) for _ in range(2)]
        self.close_gates()
        self._now, self._next = (
            [
                executable.kernel(
                    program, name, arena, executable.weights, None, None, *gates, None, np.int32(0)
                )
                for program, name in plan.chain_kernels
            ]
            for gates in (self._gates, self._gates[::-1])
        )
        self._boxes_now: Sequence[cl.Buffer | None] = None, None
        self._boxes_next: Sequence[cl.Buffer | None] = None, None

    def take(self, *boxes: cl.Buffer) -> list[cl.Kernel]:
        kernels, had = self._now, self._boxes_now
        if boxes[0] is not had[0] or boxes[1] is not had[1]:
            self._boxes_now = None, None  # should Ctrl-C come between
            for kernel in kernels:
                kernel.set_arg(_INBOX, boxes[0])
                kernel.set_arg(_OUTBOX, boxes[1])
        self._now, self._boxes_now, self._next, self._boxes_next = (
            self._next,
            self._boxes_next,
            kernels,
            boxes,
        )
        return kernels

    def set_for_all(self, position: int, buffer: cl.Buffer) -> None:
        for kernel in (*self._now, *self._next):
            kernel.set_arg(position, buffer)

    def close_gates(self) -> None:
        for gates in self._gates:
            clear(self._queue, gates)


class _Staged(NamedTuple):
    inbox: Inbox
    arrays: list[weakref.ref[Array]]


# A launch's inbox and outbox, and its outputs: in that outbox if it is lent, or else arrays to copy them to.
_Launch = tuple[Inbox, HostBlock, list[Array]]


class Chain:
    """The launch reads its inputs from host memory and writes its outputs there."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.plan = plan = executable.plan
        self._session = session = executable.session
        self._queue = queue = session.queue()
        self._arena = executable.new_arena(queue)
        self._inbox = Inbox(plan, _new_box(session, queue, plan.inbox_bytes))
        self._outbox = _new_box(session, queue, plan.outbox_bytes)
        self._outputs = [slot.view(self._outbox.memory) for slot in plan.outputs]
        self._loans = Lender(partial(_new_box, session, queue, plan.outbox_bytes), MOST_LOANS)
        self._staged: dict[int, _Staged] = {}  # by the identity of the first input
        self._begun: _Launch | None = None
        self._turns = _Turns(executable, queue, self._arena)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        staged = self._staged_inbox(inputs)
        launch, self._begun = self._begun, None
        if not (launch and launch[0] is staged):
            launch = self._launch(staged, None) if staged else self._launch(self._inbox, inputs)
        inbox, outbox, outputs = launch
        try:
            self._queue.finish()
            if outbox.words[STALL_WORD] or inbox.block.words[STALL_WORD]:
                raise Stalled
        except BaseException:
            self._recover(inbox, outbox)
            raise
        if (turnstile := self._session.turnstile).unfinished is self._queue:
            turnstile.unfinished = None
        if outbox is self._outbox:
            for output, written in zip(outputs, self._outputs, strict=True):
                errands.copy(output, written)
        if faults := len(self.plan.faults):
            self.executable.raise_faults(outputs[-faults:])
            del outputs[-faults:]
        return outputs

    def staged_inputs(self) -> list[Array]:
        """Return arrays that lie in an inbox of their own, so that `run` need not copy them."""
        inbox = Inbox(self.plan, _new_box(self._session, self._queue, self.plan.inbox_bytes))
        inbox.block.words[0] = ALL_ARRIVED
        memory = inbox.block.lend()
        arrays = [slot.view(memory) for slot in self.plan.inputs]
        self._staged[id(arrays[0])] = _Staged(inbox, list(map(weakref.ref, arrays)))
        weakref.finalize(arrays[0], self._staged.pop, id(arrays[0])).atexit = False
        return arrays

    def begin(self, staged: Sequence[Array], inputs: Sequence[Array]) -> bool:
        self._begun = None
        if inbox := self._staged_inbox(staged):
            self._begun = self._launch(inbox, inputs)
        return inbox is not None

    def measure(self, inputs: Sequence[Array], runs: int) -> tuple[list[Array], Array]:
        """Return the outputs and each step's median seconds after the level before. This is its last use."""
        stamps = np.zeros((runs, 1 + len(self.plan.calls)), np.uint32)
        buffer = cl.Buffer(self._session.context, cl.mem_flags.READ_WRITE, stamps[0].nbytes)
        self._turns.set_for_all(_STAMPS, buffer)
        for row in stamps:
            cl.enqueue_copy(self._queue, buffer, row)
            outputs = self.run(inputs)
            cl.enqueue_copy(self._queue, row, buffer)
        # The first stamp is the start of the launch, which stands for the end of level -1.
        levels = np.array([-1, *(call.level for call in self.plan.calls)])
        ends = np.stack([stamps[:, levels == level].max(1, initial=0) for level in range(-1, levels[-1])], 1)
        return outputs, np.median((stamps[:, 1:] - ends[:, levels[1:]]).view(np.int32), 0) * 1e-9

    def _launch(self, inbox: Inbox, inputs: Sequence[Array] | None) -> _Launch:
        """Start a run, and copy any `inputs` to the inbox meanwhile."""
        loan = self._loans.free_block() if self.plan.outbox_bytes >= SMALLEST_LOAN else None
        queue, turns, turnstile = self._queue, self._turns, self._session.turnstile
        outbox = loan or self._outbox
        with turnstile.lock:
            if unfinished := turnstile.unfinished:
                turnstile.unfinished = None
                unfinished.finish()
            try:
                turnstile.unfinished = queue
                first, *others = turns.take(inbox.block.buffer, outbox.buffer)
                if inputs is not None:
                    inbox.block.words[0] = 0
                cl.enqueue_nd_range_kernel(queue, first, *turns.sizes)
                if inputs is not None:
                    queue.flush()
                    inbox.fill(inputs)
                for kernel in others:
                    cl.enqueue_nd_range_kernel(queue, kernel, *turns.sizes)
            except BaseException:
                self._recover(inbox, outbox)
                raise
        # From here on the host would only wait, so it does all that needs no result.
        if not loan:
            return inbox, outbox, list(map(np.empty_like, self._outputs))
        memory = loan.lend()
        return inbox, outbox, [slot.view(memory) for slot in self.plan.outputs]

    def _recover(self, inbox: Inbox, outbox: HostBlock) -> None:
        inbox.block.words[0] = ALL_ARRIVED
        self._turns.close_gates()
        self._queue.finish()
        outbox.words[STALL_WORD] = inbox.block.words[STALL_WORD] = 0

    def _staged_inbox(self, inputs: Sequence[Array]) -> Inbox | None:
        staged = self._staged.get(id(inputs[0])) if self._staged else None
        if staged and all(known() is array for known, array in zip(staged.arrays, inputs, strict=True)):
            return staged.inbox
        return None


def _new_box(session: Session, queue: cl.CommandQueue, nbytes: int) -> HostBlock:
    block = HostBlock(session, queue, nbytes, shared=True)
    block.memory[:] = 0
    return block


class QueuedChain(Launches):
    """The launch has its boxes on the device. As nobody waits to see a stall, a rescue always follows."""

    def __init__(self, executable: Executable, queue: cl.CommandQueue) -> None:
        super().__init__(executable, queue)
        self._inbox = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.plan.inbox_bytes)
        clear(queue, self._outbox)
        cl.enqueue_copy(queue, self._inbox, np.array([ALL_ARRIVED, 0], np.int32))
        self._turns = _Turns(executable, queue, self._arena)

    def _launch(self, count: int) -> None:
        kernels, (everyone, one_group) = self._turns.take(self._inbox, self._outbox), self._turns.sizes
        try:
            for rescue, size in enumerate((everyone, one_group)):
                for kernel in kernels:
                    kernel.set_arg(_RESCUE, np.int32(rescue))
                    cl.enqueue_nd_range_kernel(self._queue, kernel, size, one_group)
        except BaseException:
            self._turns.close_gates()
            raise
