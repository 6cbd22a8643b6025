"""Run the table of cases on a backend: did it run each op itself, and is the result right?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from litemux.graph.oracle import oracle
from litemux.testing.cases import CASES, Case
from litemux.testing.trials import Status, Trial, run_trials


@dataclass(frozen=True)
class Result:
    case: Case
    status: Status
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.status}: {self.case.name}" + (f": {self.detail}" if self.detail else "")


def run_suite(backend: Any, cases: Sequence[Case] = CASES, *, pack: int = 32) -> Iterator[Result]:
    """Yield a result for each case. `backend` is a name, a mapping or options, as for `litemux.load`.

    `pack` cases share one model, as a load can be slow. Those that do not pass there are run again alone.
    """
    for start in range(0, len(cases), pack):
        some = cases[start : start + pack]
        for case, verdict in zip(some, run_trials([_trial(case) for case in some], backend), strict=True):
            yield Result(case, *verdict)


def assert_conforms(backend: Any, cases: Sequence[Case] = CASES, *, may_refuse: bool = False) -> list[Result]:
    """Raise `AssertionError` unless each case passes. With `may_refuse`, one at least must still pass."""
    results = list(run_suite(backend, cases))
    allowed = ("passed", "refused") if may_refuse else ("passed",)
    if wrong := [str(result) for result in results if result.status not in allowed]:
        raise AssertionError(f"{len(wrong)} of {len(results)} cases did not pass:\n" + "\n".join(wrong))
    if not any(result.status == "passed" for result in results):
        raise AssertionError(f"the backend ran none of the {len(results)} cases")
    return results


def _trial(case: Case) -> Trial:
    builder = case.build()
    graph = builder.graph(*builder.ops[-1].outputs)
    expected = oracle(graph, builder.inputs)
    return Trial(graph, builder.samples | dict(zip(graph.outputs, expected, strict=True)))
