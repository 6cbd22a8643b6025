"""Run the table of cases on a backend: did it run each op itself, and is the result right?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import litemux
from litemux.errors import CompileError, LitemuxError, Unavailable
from litemux.graph.ir import Array, Graph, Tensor
from litemux.graph.oracle import op_gaps, oracle
from litemux.testing.cases import CASES, Case


@dataclass(frozen=True)
class Result:
    case: Case
    status: Literal["passed", "refused", "failed"]
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.status}: {self.case.name}" + (f": {self.detail}" if self.detail else "")


def run_suite(backend: Any, cases: Sequence[Case] = CASES, *, pack: int = 32) -> Iterator[Result]:
    """Yield a result for each case. `backend` is a name, a mapping or options, as for `litemux.load`.

    `pack` cases share one model, as a load can be slow. Those that do not pass there are run again alone.
    """
    for start in range(0, len(cases), pack):
        yield from _run_pack(backend, [_Trial.of(case) for case in cases[start : start + pack]])


def assert_conforms(backend: Any, cases: Sequence[Case] = CASES, *, may_refuse: bool = False) -> list[Result]:
    """Raise `AssertionError` unless each case passes. With `may_refuse`, one at least must still pass."""
    results = list(run_suite(backend, cases))
    allowed = ("passed", "refused") if may_refuse else ("passed",)
    if wrong := [str(result) for result in results if result.status not in allowed]:
        raise AssertionError(f"{len(wrong)} of {len(results)} cases did not pass:\n" + "\n".join(wrong))
    if not any(result.status == "passed" for result in results):
        raise AssertionError(f"the backend ran none of the {len(results)} cases")
    return results


@dataclass(frozen=True)
class _Trial:
    """A case's graph, with the values of its inputs and of its outputs on the oracle."""

    case: Case
    graph: Graph
    values: dict[Tensor, Array]

    @classmethod
    def of(cls, case: Case) -> "_Trial":
        builder = case.build()
        graph = builder.graph(*builder.ops[-1].outputs)
        expected = oracle(graph, builder.inputs)
        return cls(case, graph, builder.samples | dict(zip(graph.outputs, expected, strict=True)))


def _run_pack(backend: Any, trials: Sequence[_Trial]) -> Iterator[Result]:
    try:
        results = _run_together(backend, trials)
    except Unavailable:
        raise
    except Exception as error:  # whatever a backend under test raises is a finding
        if len(trials) == 1:
            detail = str(error) if isinstance(error, LitemuxError) else repr(error)
            yield Result(trials[0].case, "refused" if isinstance(error, CompileError) else "failed", detail)
        else:
            yield from _run_pack(backend, trials[: len(trials) // 2])
            yield from _run_pack(backend, trials[len(trials) // 2 :])
        return
    for trial, result in zip(trials, results, strict=True):
        if result.status == "passed" or len(trials) == 1:
            yield result
            continue
        (alone,) = _run_pack(backend, [trial])
        if result.status == "failed" and alone.status != "failed":
            alone = Result(trial.case, "failed", f"only beside other cases, {result.detail}")
        yield alone


def _run_together(backend: Any, trials: Sequence[_Trial]) -> list[Result]:
    graph = Graph(
        [tensor for trial in trials for tensor in trial.graph.inputs],
        [tensor for trial in trials for tensor in trial.graph.outputs],
        [op for trial in trials for op in trial.graph.ops],
    )
    for number, tensor in enumerate(graph.inputs):
        tensor.name = f"input_{number}"
    for number, tensor in enumerate(graph.outputs):
        tensor.name = f"output_{number}"
    with litemux.load(graph.to_tflite(), backend) as model:
        outputs = model.run(*(trial.values[tensor] for trial in trials for tensor in trial.graph.inputs))
        report = model.report
    found = dict(zip(graph.outputs, outputs, strict=True))
    placements = dict(zip(graph.ops, report.ops, strict=True))
    tolerance = 1e-5, 0
    results = []
    for trial in trials:
        op = trial.graph.ops[-1]
        gaps = op_gaps(op, trial.values, [found[tensor] for tensor in op.outputs], *tolerance)
        if placements[op].backend != report.backend:
            results.append(Result(trial.case, "refused", placements[op].reason or ""))
        elif wrong := [str(gap) for gap in gaps if not gap.ok]:
            results.append(Result(trial.case, "failed", "; ".join(wrong)))
        else:
            results.append(Result(trial.case, "passed"))
    return results
