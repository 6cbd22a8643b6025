"""What a backend declares and implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict

from litemux.graph.ir import Array, Graph, Op
from litemux.plugin.runner import Runner

API_VERSION = 1


class Options(BaseModel):
    """Base of a backend's options: frozen, and unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Device:
    name: str
    kind: str = "accelerator"  # or "gpu", "cpu"


class Cache(Protocol):
    """Bytes by kind and key. `get` returns None for a missing or damaged entry; `put` never raises."""

    def get(self, kind: str, key: Sequence[str]) -> bytes | None: ...

    def put(self, kind: str, key: Sequence[str], value: bytes) -> None: ...


@dataclass(frozen=True)
class Context:
    """What the core lends to `Backend.compile`."""

    cache: Cache
    run_reference: Callable[[Graph, Sequence[Array]], Sequence[Array]]
    progress: Callable[[str], None]


class Backend(ABC):
    name: ClassVar[str]
    api_version: ClassVar[int] = API_VERSION
    Options: ClassVar[type[Options]] = Options

    # True: the core resolves every shape, folds constants and inlines composites before `claim`, and
    # compiles again for each new input shape.
    static_shapes: ClassVar[bool] = False
    # Whether `auto` may try this backend without being told to.
    auto: ClassVar[bool] = False
    survives_fork: ClassVar[bool] = True

    @abstractmethod
    def probe(self, options: Any) -> Sequence[Device]:
        """List the usable devices, the one that `compile` takes first, or raise `Unavailable`."""

    def claim(self, graph: Graph, options: Any) -> Mapping[Op, str]:
        """Return the ops that this backend refuses, each with its reason."""
        return {}

    @abstractmethod
    def compile(self, graph: Graph, options: Any, context: Context) -> Runner: ...
