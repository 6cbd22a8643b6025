"""Hold single ops on a backend to their bounds, many to a model, as a load can be slow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import litemux
from litemux.errors import CompileError, ConfigError, LitemuxError, Unavailable
from litemux.graph.ir import Array, Graph, Tensor
from litemux.graph.oracle import op_gaps
from litemux.registry import registry

Status = Literal["passed", "refused", "failed"]


@dataclass(frozen=True)
class Trial:
    """A graph whose last op is on trial, with its inputs' values and the oracle's outputs."""

    graph: Graph
    values: dict[Tensor, Array]


def run_trials(trials: Sequence[Trial], backend: Any, **settings: Any) -> Iterator[tuple[Status, str]]:
    """Yield a verdict and its reason for each trial. Those that do not pass together are run again alone.

    The trials share no tensor but constants. `settings` go to `load`.
    """
    try:
        verdicts = _run_together(trials, backend, settings)
    except (Unavailable, ConfigError):
        raise
    except Exception as error:  # whatever a backend on trial raises is a finding
        if len(trials) == 1:
            reason = str(error) if isinstance(error, LitemuxError) else repr(error)
            yield "refused" if isinstance(error, CompileError) else "failed", reason
        else:
            yield from run_trials(trials[: len(trials) // 2], backend, **settings)
            yield from run_trials(trials[len(trials) // 2 :], backend, **settings)
        return
    for trial, (status, reason) in zip(trials, verdicts, strict=True):
        if status == "passed" or len(trials) == 1:
            yield status, reason
            continue
        (alone,) = run_trials([trial], backend, **settings)
        yield ("failed", f"only beside other ops, {reason}") if status == "failed" != alone[0] else alone


def _run_together(
    trials: Sequence[Trial], backend: Any, settings: dict[str, Any]
) -> list[tuple[Status, str]]:
    graph = Graph(
        [tensor for trial in trials for tensor in trial.graph.inputs],
        [tensor for trial in trials for tensor in trial.graph.outputs],
        [op for trial in trials for op in trial.graph.ops],
    )
    with litemux.load(graph.with_distinct_names().to_tflite(), backend, **settings) as model:
        outputs = model.run(*(trial.values[tensor] for trial in trials for tensor in trial.graph.inputs))
        report = model.report
    found = dict(zip(graph.outputs, outputs, strict=True))
    placements = dict(zip(graph.ops, report.ops, strict=True))
    declared = registry().get(report.backend)
    verdicts: list[tuple[Status, str]] = []
    for trial in trials:
        op = trial.graph.ops[-1]
        gaps = op_gaps(
            op, trial.values, [found[t] for t in op.outputs], declared.tolerance, declared.tolerance_steps
        )
        if placements[op].backend != report.backend:
            verdicts.append(("refused", placements[op].reason or ""))
        elif wrong := [str(gap) for gap in gaps if not gap.ok]:
            verdicts.append(("failed", "; ".join(wrong)))
        else:
            verdicts.append(("passed", ""))
    return verdicts
