"""Runs large batches in chunks on several queues, so that staging, transfers and kernels overlap."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from litemux_gpu_cl.compiler.plan import Plan
from litemux_gpu_cl.compiler.target import Target
from litemux_gpu_cl.runtime.executable import Executable
from litemux_gpu_cl.runtime.launches import Launches

# One thread copies about an eighth of what the bus carries.
MOST_LANES = 10
MOST_ITEMS, CHUNK_TRANSFER_BYTES, CHUNK_ARENA_BYTES = 1024, 64 << 20, 1 << 30
MEMORY_SHARE = 4


def chunk_capacity(single: Plan, target: Target) -> int:
    """How many items a batched plan should take: a power of two that keeps memory bounded."""
    arena_bytes = min(CHUNK_ARENA_BYTES, target.buffer_bytes // 2, target.memory_bytes // MEMORY_SHARE // 2)
    transferred = single.inbox_bytes + single.outbox_bytes
    items = min(MOST_ITEMS, CHUNK_TRANSFER_BYTES // transferred, arena_bytes // single.arena_bytes)
    return 1 << max(items.bit_length() - 1, 0)


class Lanes:
    """Each lane is a thread with a queue and buffers of its own, made when a batch first needs it."""

    def __init__(self, executable: Executable, flush_every: int | None) -> None:
        self._executable, self._flush_every = executable, flush_every
        plan, target = executable.plan, executable.session.target
        fitting = target.memory_bytes // MEMORY_SHARE // (plan.arena_bytes + plan.outbox_bytes)
        self._most = max(1, min(MOST_LANES, fitting, os.cpu_count() or 1))
        self._lanes: list[Launches] = []
        self._threads = ThreadPoolExecutor(self._most, "litemux-batch")

    def run(self, inputs: Sequence[Any], out: Sequence[Any], items: int) -> None:
        capacity = self._executable.plan.items
        # A batch of a few chunks' worth goes faster in smaller chunks that keep every lane busy.
        size = min(capacity, max(-(-items // self._most), capacity // 4, 1))
        starts = iter(range(0, items, size))
        while len(self._lanes) < min(self._most, -(-items // size)):
            self._lanes.append(
                Launches(self._executable, self._executable.session.queue(), self._flush_every)
            )

        def drain(lane: Launches) -> None:
            for start in starts:
                lane.run_items(inputs, out, range(start, min(start + size, items)))

        helpers = [self._threads.submit(drain, lane) for lane in self._lanes[1 : -(-items // size)]]
        try:
            drain(self._lanes[0])
        finally:
            # After an error or Ctrl-C, no lane may start another chunk or still be writing to `out`.
            for _ in starts:
                pass
            wait(helpers)
        for helper in helpers:
            helper.result()

    def close(self) -> None:
        self._threads.shutdown()
