"""What a backend declares and implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from litemux.graph.ir import Array, Graph, Op
from litemux.plugin.options import Options
from litemux.plugin.runner import Runner

API_VERSION = 1


@dataclass(frozen=True)
class Device:
    name: str
    kind: str = "accelerator"  # or "gpu", "cpu"


class Cache(Protocol):
    """Bytes by kind and key. `get` returns None for a missing or damaged entry; `put` never raises."""

    def get(self, kind: str, key: Sequence[str]) -> bytes | None: ...

    def put(self, kind: str, key: Sequence[str], value: bytes) -> None: ...


class Context(NamedTuple):
    """What the core lends to `Backend.compile`."""

    cache: Cache
    run_reference: Callable[[Graph, Sequence[Array]], Sequence[Array]]
    progress: Callable[[str], None]


class Backend(ABC):
    name: ClassVar[str]
    api_version: ClassVar[int] = API_VERSION
    Options: ClassVar[type[Options]] = Options

    # True: the core resolves every shape, folds constants and inlines composites before `claim`, and
    # compiles again for each new input shape. False: the runner gets inputs of any shape.
    static_shapes: ClassVar[bool] = False
    # Whether `auto` may try this backend. A third party's also needs the user's leave.
    auto: ClassVar[bool] = False
    # False: once `probe` has run, a forked child cannot use the device.
    survives_fork: ClassVar[bool] = True
    # True: the core builds, calls and closes each runner on one thread of its own.
    bound_to_thread: ClassVar[bool] = False
    # Set by the CPU backends, which take what others refuse: the lowest rank is asked first.
    fallback_rank: ClassVar[int | None] = None
    # The stock `Interpreter`'s settings that this backend serves (an op resolver, "load_delegate" or a
    # delegate's file name), each with the options to do so.
    stands_in_for: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # What the conformance suite allows: one float op's distance, and a quantized op's extra steps.
    tolerance: ClassVar[float] = 1e-5
    tolerance_steps: ClassVar[int] = 0

    # The custom ops that this backend runs by itself.
    custom_ops: ClassVar[frozenset[str]] = frozenset()
    # The hardware that a model with such an op was compiled for, if no other can run it.
    compiled_for: ClassVar[str | None] = None
    # True: `compile` is also offered the custom ops that nobody has declared.
    takes_unknown_ops: ClassVar[bool] = False

    @abstractmethod
    def probe(self, options: Any) -> Sequence[Device]:
        """List the usable devices, the one that `compile` takes first, or raise `Unavailable`."""

    def claim(self, graph: Graph, options: Any) -> Mapping[Op, str]:
        """Return the ops that this backend refuses, each with its reason."""
        return {}

    @abstractmethod
    def compile(self, graph: Graph, options: Any, context: Context) -> Runner: ...

    def pool(self, options: Any, flops: int) -> tuple[Any, Sequence[Any]]:
        """Return the options for the runner of a lone call, and for each runner of overlapping calls."""
        return options, [options]

    def fingerprint(self) -> str:
        """Name the installed runtime, drivers and devices without starting them, for cache keys."""
        return ""

    def keeps_arithmetic(self, options: Any) -> bool:
        """Whether these options compute in the model's own precision, as `auto` requires."""
        return True

    def trial_options(self, options: Any) -> Any:
        """Return options that build sooner and compute alike, for `auto` to measure."""
        return options

    def variants(self, options: Any, flops: int) -> Sequence[Mapping[str, Any]]:
        """Return the changes of options among which `auto` picks a CPU backend's fastest, likeliest first."""
        return [{}]
