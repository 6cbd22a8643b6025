"""Uses the memory of large results again once they are dropped, as fresh pages cost as much as the copy."""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from litemux.plugin import Array

SMALLEST_BYTES = 4 << 20
MOST_SPARES = 2  # a loop holds one batch's results while it asks for the next
_IS_LINUX = hasattr(mmap, "MADV_HUGEPAGE")


class SpareMemory:
    """For the batches of one output. The system takes spare pages back whenever it needs them."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
        self._shape, self._dtype = shape, dtype
        self._spares: deque[mmap.mmap] = deque(maxlen=MOST_SPARES)

    def empty(self, items: int) -> Array:
        shape = (items, *self._shape)
        count = math.prod(shape)
        if _IS_LINUX and (nbytes := count * self._dtype.itemsize) >= SMALLEST_BYTES:
            with suppress(OSError):  # numpy will manage, or raise the usual MemoryError
                block = self._take(nbytes)
                loan = np.frombuffer(block, self._dtype, count)  # which each of its views keeps alive
                weakref.finalize(loan, _keep, weakref.ref(self._spares), block).atexit = False
                return loan.reshape(shape)
        return np.empty(shape, self._dtype)

    def _take(self, nbytes: int) -> mmap.mmap:
        while self._spares:
            if nbytes <= len(block := self._spares.pop()) <= 2 * nbytes:
                return block
        block = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
        block.madvise(mmap.MADV_HUGEPAGE)
        return block


def _keep(spares: "weakref.ref[deque[mmap.mmap]]", block: mmap.mmap) -> None:
    if (kept := spares()) is not None:
        with suppress(OSError):
            block.madvise(mmap.MADV_FREE)
            kept.append(block)
