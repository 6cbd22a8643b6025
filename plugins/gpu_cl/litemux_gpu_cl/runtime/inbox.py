"""The host memory from which a single launch reads its inputs while they are still being copied there."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from litemux.plugin import Array, errands
from litemux_gpu_cl.compiler.memory import ALIGNMENT
from litemux_gpu_cl.compiler.plan import ALL_ARRIVED, Plan, Slot
from litemux_gpu_cl.runtime.host_memory import HostBlock

# The GPU fetches one piece of an input while the next is copied.
PIECE_BYTES = 64 * 1024


class Inbox:
    def __init__(self, plan: Plan, block: HostBlock) -> None:
        self.block = block
        self._slots = plan.inputs
        self._pieces = [_pieces(slot, block.memory.data) for slot in plan.inputs]

    def fill(self, inputs: Sequence[Array]) -> None:
        lines_arrived = self.block.words
        for array, slot, pieces in zip(inputs, self._slots, self._pieces, strict=True):
            if errands.is_large(array.nbytes):
                errands.copy(slot.view(self.block.memory), array, partial(self._note_arrival, slot))
                continue
            # Memoryviews copy without giving up the GIL, so no other thread keeps the GPU waiting.
            source = array.reshape(-1).view(np.uint8).data
            for target, part, end in pieces:
                target[:] = source[part]
                lines_arrived[0] = end
        lines_arrived[0] = ALL_ARRIVED

    def _note_arrival(self, slot: Slot, nbytes: int) -> None:
        self.block.words[0] = (slot.offset + nbytes) // ALIGNMENT


def _pieces(slot: Slot, inbox: memoryview) -> list[tuple[memoryview, slice, int]]:
    """For each piece: its place in the inbox, its bytes of the input, and the lines filled so far."""
    parts = [
        slice(at, min(at + PIECE_BYTES, slot.item_bytes)) for at in range(0, slot.item_bytes, PIECE_BYTES)
    ]
    return [(inbox[slot.offset :][part], part, (slot.offset + part.stop) // ALIGNMENT) for part in parts]
