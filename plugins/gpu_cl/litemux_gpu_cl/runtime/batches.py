"""Runs large batches in chunks on several queues, so that staging, transfers and kernels overlap."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from litemux.plugin import Array, errands
from litemux.plugin.errands import Errand
from litemux_gpu_cl.compiler.plan import Plan, Slot
from litemux_gpu_cl.compiler.target import Target
from litemux_gpu_cl.runtime.devices import Session
from litemux_gpu_cl.runtime.executable import Executable
from litemux_gpu_cl.runtime.host_memory import HostBlock, Lender, is_pinned
from litemux_gpu_cl.runtime.launches import Copy, Launches, copy_items

# One thread copies about a tenth of what the bus carries.
MOST_LANES, MOST_THREADS, SMALLEST_PIECE, LARGEST_PIECE = 8, 12, 1 << 20, 8 << 20
MOST_ITEMS, CHUNK_TRANSFER_BYTES, CHUNK_ARENA_BYTES = 1024, 64 << 20, 1 << 30
MANY_LAUNCHES = 64  # with which the host takes longer to launch a chunk than to copy it, unless it is doubled
MEMORY_SHARE = 4


def chunk_capacity(single: Plan, target: Target) -> int:
    """How many items a batched plan should take: a power of two that keeps memory bounded."""
    arena_bytes = min(CHUNK_ARENA_BYTES, target.buffer_bytes // 2, target.memory_bytes // MEMORY_SHARE // 2)
    transferred = single.inbox_bytes + single.outbox_bytes
    transfer_bytes = CHUNK_TRANSFER_BYTES * (2 if len(single.calls) > MANY_LAUNCHES else 1)
    items = min(MOST_ITEMS, transfer_bytes // transferred, arena_bytes // single.arena_bytes)
    return 1 << max(items.bit_length() - 1, 0)


class BatchMemory:
    """Pinned arrays for the inputs of batches of one size."""

    def __init__(self, session: Session, slots: Sequence[Slot], items: int) -> None:
        self.items, first = items, slots[0].offset
        # The layout is that of one item's inbox, stretched.
        self._slots = [replace(slot, offset=(slot.offset - first) * items) for slot in slots]
        nbytes = self._slots[-1].offset + items * slots[-1].item_bytes
        self._blocks = Lender(partial(HostBlock, session, session.queue(), nbytes), MOST_LANES)

    def lend(self) -> list[Array] | None:
        if not (block := self._blocks.free_block()):
            return None
        memory = block.lend()
        return [slot.view(memory, self.items) for slot in self._slots]


class Lanes:
    """Chunks take turns on a few lanes, each with a queue and buffers of its own.

    Threads only copy, in large pieces, and the caller makes every call to the driver: threads that take
    turns at the GIL and at the driver's lock lose more than they gain.
    """

    def __init__(self, executable: Executable, flush_every: int | None) -> None:
        self._executable, self._flush_every = executable, flush_every
        plan, target = executable.plan, executable.session.target
        fitting = target.memory_bytes // MEMORY_SHARE // (plan.arena_bytes + plan.outbox_bytes)
        self._most = max(1, min(MOST_LANES, fitting))
        self._lanes: list[Launches] = []

    def run(self, inputs: Sequence[Any], out: Sequence[Any], items: int) -> None:
        capacity, in_place = self._executable.plan.items, all(map(is_pinned, inputs))
        # A small batch goes faster in smaller chunks, whose staging starts sooner and overlaps.
        size = min(capacity, max(items // (2 * self._most), capacity if in_place else capacity // 4, 1))
        chunks = [range(start, min(start + size, items)) for start in range(0, items, size)]
        while len(self._lanes) < min(self._most, len(chunks)):
            self._lanes.append(
                Launches(self._executable, self._executable.session.queue(), self._flush_every)
            )
        lanes, ahead = self._lanes, len(self._lanes) // 2
        copies: list[list[Errand]] = [[] for _ in lanes]
        try:
            # At each turn one chunk is collected, one starts to be staged, and an earlier one is submitted.
            for turn in range(len(chunks) + len(lanes)):
                lane = turn % len(lanes)
                if (done := turn - len(lanes)) >= 0:
                    _start(copies[lane], lanes[lane].collect(out, chunks[done]), len(chunks) - done)
                if turn < len(chunks):
                    _start(copies[lane], lanes[lane].stage(inputs, chunks[turn], in_place), turn + 1)
                if 0 <= (ready := turn - ahead) < len(chunks):
                    _finish(copies[ready % len(lanes)])
                    lanes[ready % len(lanes)].submit(inputs, out, chunks[ready], in_place)
            for started in copies:
                _finish(started)
        finally:
            errands.settle([copy for started in copies for copy in started])


def _start(started: list[Errand], copies: Sequence[Copy], from_end: int) -> None:
    """The device waits for the copies at either end of a batch, so those are spread over more threads."""
    for target, source in copies:
        if target.nbytes < SMALLEST_PIECE // 2:
            copy_items(target, source)
            continue
        piece_bytes = min(max(from_end * target.nbytes // MOST_THREADS, SMALLEST_PIECE), LARGEST_PIECE)
        step = -(-len(target) // -(-target.nbytes // piece_bytes))
        for at in range(0, len(target), step):
            errands.start(started, copy_items, target[at : at + step], source[at : at + step])


def _finish(copies: list[Errand]) -> None:
    while copies:
        copies[-1].result()
        copies.pop()
