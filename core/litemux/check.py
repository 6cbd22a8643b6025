"""Hold a model on each backend to the oracle, and name the first op that diverges."""

import bisect
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from litemux.arrays import fit_all
from litemux.custom_ops import resolve_custom_ops
from litemux.errors import CompileError, DeviceError, InputError, LitemuxError, Unavailable, unknown
from litemux.graph.ir import Array, Graph, Op, Tensor
from litemux.graph.oracle import Gap, model_bounds, model_gaps, oracle
from litemux.graph.shapes import resolve
from litemux.inventory import backends as installed_backends
from litemux.loading import load, open_model
from litemux.registry import registry
from litemux.report import Report
from litemux.testing.trials import Trial, run_trials

progress = logging.getLogger("litemux.progress")

LOOSE_BOUND = 0.1  # above this, a whole-model bound proves little
_PACK = 64  # ops that share a model when checked one by one


@dataclass(frozen=True)
class Verdict:
    """`distance` and `bound` are those of the output that comes closest to its bound, or passes it most."""

    backend: str
    status: Literal["ok", "mismatch", "unverified", "skipped"]
    distance: float | None = None
    bound: float | None = None
    first_divergence: str | None = None
    detail: str = ""


def check(
    model: Any,
    backends: Sequence[Any] | None = None,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    signature: str | None = None,
    config: Any = None,
    custom_ops: Mapping[str, Any] | None = None,
) -> list[Verdict]:
    """Give a verdict for each of `backends`, by default all that are usable. `inputs` default to noise."""
    source = open_model(model, config=config)
    if signature is not None and signature not in source.signatures:
        raise InputError(unknown("signature", signature, source.signatures))
    entry = source.entries[0] if signature is None else source.signatures[signature]
    if inputs is None:
        rng = np.random.default_rng(0)
        inputs = [spec.sample(rng) for spec in entry.inputs]
    arrays = fit_all(entry.inputs, [inputs] if isinstance(inputs, Mapping) else inputs)
    checker = _Checker(source.parsed.graphs[entry.subgraph], arrays, config, custom_ops)
    if backends is None:
        backends = [backend.name for backend in installed_backends() if backend.available]
    return [checker.verdict(model, entry.name, backend) for backend in backends]


def _name(backend: Any) -> str:
    if isinstance(backend, Mapping):
        return str(backend.get("name"))
    owners = (found.name for found in registry().listed if type(backend) is found.Options)
    return next(owners, str(backend))


class _Checker:
    def __init__(self, graph: Graph, inputs: Sequence[Array], config: Any, custom_ops: Any) -> None:
        self.graph = graph
        self.inputs = inputs
        self.settings = {"config": config, "custom_ops": custom_ops}
        self.custom_ops = resolve_custom_ops({**registry().custom_ops, **(custom_ops or {})})
        self.truths: dict[Graph, tuple[list[Array], list[float]]] = {}

    def verdict(self, model: Any, signature: str | None, backend: Any) -> Verdict:
        progress.info("checking %s", _name(backend))
        try:
            found, report = self.run(model, backend, signature)
        except (Unavailable, CompileError) as error:
            return Verdict(_name(backend), "skipped", detail=str(error))
        except DeviceError as error:
            return Verdict(_name(backend), "mismatch", detail=str(error))
        try:
            worst = self.worst_gap(self.graph, found)
        except LitemuxError as error:
            return Verdict(report.backend, "unverified", detail=f"it ran, but the oracle cannot: {error}")
        verdict = Verdict(report.backend, "ok", worst.found, worst.bound)
        if worst.ok and max(self.truths[self.graph][1], default=0) <= LOOSE_BOUND:
            return verdict
        if divergence := next(self.op_by_op(backend, report), None):
            op, detail = divergence
            return replace(verdict, status="mismatch", first_divergence=op.label, detail=detail)
        if worst.ok:
            return replace(verdict, detail="its bound is loose, so each op was also checked alone")
        culprit = self.first_bad_prefix(backend)
        detail = f"{worst}, though each op is right alone"
        return replace(
            verdict, status="mismatch", first_divergence=culprit.label if culprit else None, detail=detail
        )

    def run(self, model: Any, backend: Any, signature: str | None = None) -> tuple[list[Array], Report]:
        with load(model, backend, signature=signature, **self.settings) as loaded:
            return list(loaded.run(*self.inputs)), loaded.report

    def worst_gap(self, graph: Graph, found: Sequence[Array]) -> Gap:
        if graph not in self.truths:
            expected = oracle(graph, self.inputs, self.custom_ops)
            self.truths[graph] = expected, model_bounds(graph, self.inputs, expected, self.custom_ops)
        gaps = model_gaps(graph, found, *self.truths[graph])
        return max(gaps, key=lambda gap: gap.found / gap.bound, default=Gap(0, 0))

    @cached_property
    def static(self) -> Graph:
        return resolve(self.graph, [array.shape for array in self.inputs], self.custom_ops)

    @cached_property
    def visible_ops(self) -> list[Op]:
        """The ops whose results can be handed out and compared."""
        opaque = {t for t in self.static.tensors() if t.dtype.kind == "V" or (t.bits and t.data is None)}
        ops = (op for op in self.static.ops if op.outputs and not op.stateful)
        return [op for op in ops if opaque.isdisjoint((*op.operands, *op.outputs))]

    @cached_property
    def values(self) -> dict[Tensor, Array]:
        """What the oracle computes for each of their tensors."""
        alone = Graph.of(self.visible_ops)
        everything = Graph(self.static.inputs, [*alone.inputs, *alone.outputs], self.static.ops)
        return dict(zip(everything.outputs, oracle(everything, self.inputs, self.custom_ops), strict=True))

    def op_by_op(self, backend: Any, report: Report) -> Iterator[tuple[Op, str]]:
        """Feed each of the backend's ops with the oracle's inputs, and yield those that miss their bound."""
        ops = [op for op in self.visible_ops if report.ops[op.sources[0]].backend == report.backend]
        for start in range(0, len(ops), _PACK):
            progress.info("checking %s op by op: %d of %d", report.backend, start, len(ops))
            pack = ops[start : start + _PACK]
            verdicts = run_trials([self.trial(op) for op in pack], backend, **self.settings)
            for op, (status, reason) in zip(pack, verdicts, strict=True):
                if status == "failed":
                    yield op, reason

    def trial(self, op: Op) -> Trial:
        ends = (tensor for tensor in (*op.operands, *op.outputs) if tensor.data is None)
        own = {t: replace(t, shape=self.values[t].shape, shape_signature=None, dynamic=False) for t in ends}
        return Trial(Graph.of([op.on(own)]), {new: self.values[old] for old, new in own.items()})

    def first_bad_prefix(self, backend: Any) -> Op | None:
        """Find by bisection where an error arises that takes several ops, as in a wrong fusion."""

        def diverges(op: Op) -> bool:
            prefix = Graph(self.static.inputs, op.outputs, self.static.ops).pruned()
            try:
                return not self.worst_gap(prefix, self.run(prefix.to_tflite(), backend)[0]).ok
            except CompileError:  # the backend takes none of these ops
                return False

        position = bisect.bisect_left(self.visible_ops, True, key=diverges)
        return self.visible_ops[position] if position < len(self.visible_ops) else None
