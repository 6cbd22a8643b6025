"""What shortens a program's first load."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_HEAP_PER_MODEL_BYTE = 9  # the file, its weights unpacked and packed again, and the activations
_LARGEST_HEAP_BLOCK = 30 << 20  # glibc's adapting ends at 32 MiB


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so collecting meanwhile would only cost time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this pair ages them, which spares the next collection their visit
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()


def prepare_heap(model_bytes: int) -> None:
    """Page faults are most of a load on the CPU, and numpy asks for huge pages, which have far fewer.

    Once glibc has seen a block freed, it takes smaller ones from its heap, and keeps twice that size there.
    """
    import numpy as np

    block = min(_HEAP_PER_MODEL_BYTE * model_bytes // 2, _LARGEST_HEAP_BLOCK)
    np.empty(block + (1 << 20), np.uint8)
    _ = np.empty(block, np.uint8), np.empty(block, np.uint8)
