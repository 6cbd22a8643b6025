"""The typed graph that the reader makes and that rewrites, backends and the writer share."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point).

    `scale` (float32) and `zero_point` (int64) have one element, or one per index of `axis`. With a
    `block_size` they have the tensor's shape with its last axis divided by that size.
    """

    scale: Array
    zero_point: Array
    axis: int = 0
    block_size: int = 0


@dataclass(eq=False)
class Tensor:
    """A value in a graph. `data` holds a constant: dense, in `shape`, with int4 widened to int8."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Op:
    """One operator.

    `type` is the schema's name ("CONV_2D") or a custom op's own. `options` holds every field of the
    schema's options table in snake case, with enums by name and vectors as tuples. An omitted optional
    input is None. `sources` are the indices of the file's ops that this one stands for.
    """

    type: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    is_custom: bool = False
    version: int = 1
    sources: tuple[int, ...] = ()


@dataclass(eq=False)
class Graph:
    """Ops in execution order. A graph is never changed once a backend has seen it."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]

    def to_tflite(self) -> bytes:
        from litemux.graph.writer import write

        return write(self)

    @cached_property
    def digest(self) -> str:
        """Names the graph's content, for cache keys."""
        return xxhash.xxh3_128_hexdigest(self.to_tflite())
