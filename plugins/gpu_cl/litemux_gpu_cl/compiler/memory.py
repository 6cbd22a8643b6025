"""Places tensors in one buffer so that those alive at the same time do not overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ALIGNMENT = 128


class Lifetime(NamedTuple):
    nbytes: int
    first: int
    last: int


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def peak(lifetimes: Sequence[Lifetime]) -> int:
    """The size of the largest set of live tensors, which no placement can beat."""
    live = np.zeros(max((lifetime.last for lifetime in lifetimes), default=0) + 1, np.int64)
    for nbytes, first, last in lifetimes:
        live[first : last + 1] += aligned(nbytes)
    return int(live.max())


def place(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Return each tensor's offset and the size of the buffer."""
    if not lifetimes:
        return [], 0
    sizes = np.array([aligned(lifetime.nbytes) for lifetime in lifetimes])
    first, last = np.array([lifetime[1:] for lifetime in lifetimes]).T
    # No single greedy order is best for every network.
    orders = np.lexsort((first, -sizes)), np.lexsort((-first, -sizes)), np.lexsort((-sizes, first))
    offsets = min(
        (_first_fit(order, sizes, first, last) for order in orders), key=lambda o: (o + sizes).max()
    )
    return offsets.tolist(), int((offsets + sizes).max())


Integers = np.typing.NDArray[np.int64]


def _first_fit(order: Integers, sizes: Integers, first: Integers, last: Integers) -> Integers:
    offsets = np.full(len(sizes), -1)
    for tensor in order:
        others = np.flatnonzero((offsets >= 0) & (first <= last[tensor]) & (last >= first[tensor]))
        offset = 0
        for other in others[np.argsort(offsets[others])]:
            if offsets[other] - offset >= sizes[tensor]:
                break
            offset = max(offset, offsets[other] + sizes[other])
        offsets[tensor] = offset
    return offsets
