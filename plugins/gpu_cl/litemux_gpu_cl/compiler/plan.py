"""A compiled model as the runtime and the cache see it."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
from pydantic import TypeAdapter

from litemux.plugin import Array

ALL_ARRIVED = 1 << 29  # in place of a count of inbox lines
STALL_WORD = 1  # of either box; word 0 of the inbox counts its filled lines
GATE_STRIDE = 32  # words, so that each gate has a cache line of its own
LINKS_IN_A_KERNEL = 256  # as a compiler's time grows much faster than a function's length


@dataclass(frozen=True)
class Slot:
    """Where the items of one input or output lie, one after the other."""

    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def item_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def view(self, memory: Array, items: int | None = None) -> Array:
        shape = self.shape if items is None else (items, *self.shape)
        return np.ndarray(shape, self.dtype, memory, self.offset)


@dataclass(frozen=True)
class Grid:
    """A step has `ceil(items * work / work_per_tile) * copies` tiles, those of the first items first."""

    work: int
    work_per_tile: int
    copies: int = 1

    def tiles(self, items: int) -> int:
        return -(-items * self.work // self.work_per_tile) * self.copies


@dataclass(frozen=True)
class Call:
    """One step: a launch of its own, or a link of a chain, in which the steps of one level overlap."""

    program: int
    function: int
    offsets: list[int]
    grid: Grid
    level: int
    layer: int
    name: str
    ops: tuple[int, ...]
    bytes_moved: int
    flops: int


@dataclass(frozen=True)
class Plan:
    """Inputs arrive in the inbox and outputs leave through the outbox.

    A chain reads each input from the inbox, and other plans from the arena, at its entry of
    `input_offsets`. Each of `faults` is the message for one last output that must be zero.
    """

    items: int
    threads: int
    chain_groups: int  # 0 if each step is a launch
    arena_bytes: int
    live_bytes: int  # of the largest set of tensors that are alive together
    inbox_bytes: int
    outbox_bytes: int
    inputs: list[Slot]
    input_offsets: list[int]
    outputs: list[Slot]
    faults: list[str]
    calls: list[Call]

    @property
    def programs(self) -> int:
        return max(call.program for call in self.calls) + 1

    @property
    def chain_kernels(self) -> list[tuple[int, str]]:
        """The program and name of each launch of a chain."""
        links = Counter(call.program for call in self.calls)
        return [(p, f"chain{n}") for p, count in links.items() for n in range(-(-count // LINKS_IN_A_KERNEL))]

    @property
    def levels(self) -> int:
        return self.calls[-1].level + 1

    def to_json(self) -> bytes:
        return _adapter().dump_json(self)

    @staticmethod
    def from_json(text: bytes) -> "Plan":
        return _adapter().validate_json(text)


@dataclass(frozen=True)
class Artifact:
    plan: Plan
    sources: list[str]
    weights: bytes


@cache
def _adapter() -> TypeAdapter[Plan]:
    return TypeAdapter(Plan)
