"""What ran where, and why."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Placement:
    """One op of the file. `reason` is None where the op simply runs on the model's backend."""

    index: int
    op: str
    backend: str
    reason: str | None = None


@dataclass(frozen=True)
class PassedOver:
    backend: str
    reason: str


@dataclass(frozen=True)
class Trial:
    """One measurement by `auto`."""

    backend: str
    options: Mapping[str, Any]
    rewritten: bool
    seconds: float
    device: str


@dataclass(frozen=True)
class Report:
    backend: str
    device: str
    options: Mapping[str, Any]
    ops: Sequence[Placement] = field(repr=False)
    partitions: int  # the pieces of the model that run on `backend`
    rewritten: bool  # `auto` measured the rewritten graph to be faster on the CPU
    stateful: bool
    passed_over: Sequence[PassedOver]
    trials: Sequence[Trial]
    cache_hits: Mapping[str, int]
    cache_misses: Mapping[str, int]

    def to_dict(self) -> dict[str, Any]:
        loaded: dict[str, Any] = json.loads(self.to_json())
        return loaded

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    def __str__(self) -> str:
        kinds = sorted({*self.cache_hits, *self.cache_misses})
        hits = {kind: self.cache_hits.get(kind, 0) for kind in kinds}
        cache = ", ".join(
            f"{kind} {hit}/{hit + self.cache_misses.get(kind, 0)}" for kind, hit in hits.items()
        )
        rows = [("backend", f"{self.backend} {_options(self.options)}"), ("device", self.device)]
        rows += [("partitions", str(self.partitions))] * (self.partitions > 1)
        rows += [("graph", "rewritten, which measured faster")] * self.rewritten
        rows += [("state", "the model has state, which reset() clears")] * self.stateful
        rows += (("passed over", f"{other.backend}: {other.reason}") for other in self.passed_over)
        for trial in self.trials:
            what = filter(None, (trial.backend, _options(trial.options), "rewritten" * trial.rewritten))
            rows.append(("measured", f"{trial.seconds * 1e3:.3f} ms  {' '.join(what)}"))
        rows.append(("cache hits", cache))
        return f"{table(rows)}\n\n{table([('ops', 'backend', 'types', 'reason'), *self._op_rows()])}"

    def _op_rows(self) -> list[tuple[str, ...]]:
        groups: dict[tuple[str, str], list[Placement]] = {}
        for op in self.ops:
            groups.setdefault((op.backend, op.reason or ""), []).append(op)
        return [
            (str(len(ops)), backend, _some([op.op for op in ops]), reason and f"{reason} [{_indices(ops)}]")
            for (backend, reason), ops in groups.items()
        ]


def plain(text: str) -> str:
    """Spell out control characters, so that a name from a model stays text in a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _options(options: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in options.items() if value not in (None, (), []))


def _indices(ops: Sequence[Placement]) -> str:
    return _some([f"#{op.index}" for op in ops])


def _some(names: Sequence[str], most: int = 3) -> str:
    distinct = dict.fromkeys(names)
    return ", ".join(itertools.islice(distinct, most)) + (", ..." if len(distinct) > most else "")
