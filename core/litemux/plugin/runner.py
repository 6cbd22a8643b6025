"""What a compiled model must do, and what it may do besides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from litemux.graph.ir import Array


class Runner(Protocol):
    """A compiled graph, called by one thread at a time."""

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Take C-contiguous arrays of the graph's types, in its order; return arrays for the caller to keep."""

    def close(self) -> None: ...


@runtime_checkable
class Batching(Protocol):
    def run_batch(self, inputs: Sequence[Array | Sequence[Array]]) -> Sequence[Array]:
        """Run N items. Each input is N arrays, stacked or listed; each output has the shape (N, *shape)."""


@runtime_checkable
class DeviceTensors(Protocol):
    def is_device_array(self, value: object) -> bool:
        """Whether `value` is an array in device memory. Such an array has a `shape` and a `dtype`."""

    def run_on_device(self, inputs: Sequence[Any], out: Sequence[Any], items: int | None) -> None:
        """Fill `out`. Any array may be on the host or the device; `items` is N for a batch."""


@dataclass(frozen=True)
class Timing:
    """One launch or op of a profile. `ops` are indices of the file's ops."""

    name: str
    ops: tuple[int, ...]
    seconds: float
    bytes_moved: int = 0
    flops: int = 0


@runtime_checkable
class Profiling(Protocol):
    def profile(self, inputs: Sequence[Array], runs: int) -> Sequence[Timing]:
        """Return the median time of each step, in execution order."""
