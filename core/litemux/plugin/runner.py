"""What a compiled model must do, and what it may do besides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from litemux.graph.ir import Array


class Runner(Protocol):
    """A compiled graph, called by one thread at a time.

    It may also have these attributes:

    - `concurrency: int`: the runner is shared, and that many threads may call it at once;
    - `batches_are_ready: bool`: false as long as `run_batch` would first have to build something;
    - `device: str`: the report's name for the device, in place of the one from `probe`;
    - `left_on_cpu: Mapping[int, str]`: the ops, by position in the graph, that a native delegate left to
      its runtime's own kernels, each with the reason.
    """

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Take C-contiguous arrays of the graph's types, in its order; return new arrays.

        Raise `InputError` if the values or shapes are at fault, `DeviceError` if the device is.
        """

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


@runtime_checkable
class Staging(Protocol):
    def staged_inputs(self) -> Sequence[Array] | None:
        """Return new arrays, one for each input, that `run` reads where they are. None if it has none."""

    def staged_batch(self, items: int) -> Sequence[Array] | None:
        """The same for `run_batch`: stacks of `items`, of which it may be given only the first rows."""

    def begin(self, staged: Sequence[Array], inputs: Sequence[Array]) -> bool:
        """Copy `inputs` to those arrays and start on them, or return False and do neither.

        If the next call is `run(staged)`, the arrays have not changed, and it only has to wait.
        """


@runtime_checkable
class Resettable(Protocol):
    def reset(self) -> None:
        """Clear the model's state. A runner without this is built anew."""


@runtime_checkable
class Signatures(Protocol):
    """Needed only by a model whose signatures share state. Otherwise each is compiled as its own graph."""

    def run_signature(self, name: str, inputs: Mapping[str, Array]) -> Mapping[str, Array]: ...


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
