"""What is to be run, and one way of running it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from litemux.cache import DiskCache, code_version
from litemux.config import Settings
from litemux.graph.ir import Array, Graph, Shape
from litemux.plugin import Backend, Context, Options
from litemux.plugin.options import stored_values
from litemux.registry import registry
from litemux.source import Entry, Source

if TYPE_CHECKING:
    from litemux.custom_ops import CustomOp

Shapes = tuple[Shape, ...]

progress = logging.getLogger("litemux.progress").info


@dataclass(frozen=True, eq=False)
class Choice:
    """A backend with its options. `auto` adds what it measured to be best for the file's own shapes."""

    backend: Backend
    options: Options
    variant: Mapping[str, Any] = field(default_factory=dict)
    rewrite: bool = False
    device: str | None = None  # known from a trial, so that the driver need not start before the first call

    @property
    def on_cpu(self) -> bool:
        return self.backend.fallback_rank is not None

    @property
    def key(self) -> str:
        backend = self.backend
        code = code_version(type(backend).__module__)
        return repr((backend.name, code, backend.fingerprint(), stored_values(self.options)))


@dataclass(frozen=True, eq=False)
class Job:
    source: Source
    entry: Entry
    settings: Settings
    cache: DiskCache
    given_ops: Mapping[str, Any]

    @property
    def graph(self) -> Graph:
        return self.source.parsed.graphs[self.entry.subgraph]

    @property
    def shapes(self) -> Shapes:
        return tuple(spec.shape for spec in self.entry.inputs)

    @property
    def shares_state(self) -> bool:
        """Whether several signatures must live in one runner."""
        return len(self.source.entries) > 1 and any(entry.stateful for entry in self.source.entries)

    @property
    def stateful(self) -> bool:
        return self.entry.stateful or self.shares_state

    @cached_property
    def numpy_ops(self) -> "dict[str, CustomOp]":
        if not self.entry.custom_ops:
            return {}
        from litemux.custom_ops import resolve_custom_ops

        return resolve_custom_ops({**registry().custom_ops, **self.given_ops})

    @cached_property
    def fallbacks(self) -> list[Choice]:
        """The CPU backends, those that the user listed first."""
        listed = [wish.name for wish in self.settings.backends]
        ranked = registry().fallbacks
        ranked = sorted(ranked, key=lambda b: listed.index(b.name) if b.name in listed else len(listed))
        return [self.choose(backend) for backend in ranked]

    @property
    def key(self) -> tuple[str, ...]:
        served = [(name, name in self.given_ops, name in self.numpy_ops) for name in self.entry.custom_ops]
        return (*self.source.key, str(self.entry.subgraph), repr(served))

    @property
    def has_foreign_shapes(self) -> bool:
        """Whether shapes come from a function outside litemux, which can change with no trace in a key."""
        foreign = {**registry().custom_ops, **self.given_ops}
        return any(getattr(foreign.get(name), "shapes", None) for name in self.entry.custom_ops)

    @property
    def context(self) -> Context:
        return Context(self.cache, self.run_reference, progress)

    def choose(self, backend: Backend, options: Options | None = None) -> Choice:
        return Choice(backend, self.settings.options_for(backend, options))

    def run_reference(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        from litemux.graph.reference import run_reference

        return run_reference(graph, inputs, self.numpy_ops)

    def resolve(self, shapes: Shapes) -> Graph:
        from litemux.graph.shapes import resolve

        return resolve(self.graph, shapes, self.numpy_ops)
