"""Which Edge TPUs a model gets, and what each of them runs."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from litemux.plugin import Graph, Runner, Unavailable
from litemux.plugin.delegate.runner import DelegateRunner
from litemux_edgetpu.library import Tpu, list_tpus, open_delegate
from litemux_edgetpu.options import EdgeTpuOptions
from litemux_edgetpu.runners import Pipeline, Pool
from litemux_edgetpu.segments import split


def choose(options: EdgeTpuOptions) -> list[list[Tpu]]:
    """For each device that the options ask for, the Edge TPUs that would do."""
    tpus = list_tpus(options.library)
    if not tpus:
        raise Unavailable(
            "libedgetpu finds no Edge TPU",
            fix="plug one in; PCIe needs the apex driver, and a container needs the device passed in",
        )
    wanted: list[list[Tpu]] = []
    for name in [options.device] if isinstance(options.device, str) else options.device:
        wanted += [[tpu] for tpu in tpus] if name == "all" else [_matching(name, tpus)]
    return wanted


def _matching(name: str, tpus: list[Tpu]) -> list[Tpu]:
    kind, _, index = name.partition(":")
    found = [tpu for tpu in tpus if kind in ("", tpu.type)]
    if found := found[int(index) :][:1] if index else found:
        return found
    present = ", ".join(
        f"{tpu.type}:{[t.type for t in tpus[:n]].count(tpu.type)}" for n, tpu in enumerate(tpus)
    )
    raise Unavailable(f"there is no Edge TPU {name!r}", fix=f"set `device` to one of: {present}")


def open_runner(graph: Graph, options: EdgeTpuOptions) -> Runner:
    """Several devices take a segment each. If there are enough, they form a pool of such pipelines."""
    wanted = choose(options)
    if len(wanted) == 1 or graph.stateful:
        return _open_any(graph, wanted[0], options)[1]
    stages = split(graph)
    lanes = max(1, len(wanted) // len(stages))
    taken: list[Tpu] = []
    runners = []
    with ExitStack() as opened:
        for position, stage in enumerate(stages * lanes):
            candidates = sorted(wanted[position % len(wanted)], key=taken.count)
            tpu, runner = _open_any(stage, candidates, options)
            opened.callback(runner.close)
            taken.append(tpu)
            runners.append(runner)
        opened.pop_all()
    step = len(stages)
    return Pool([Pipeline(graph, stages, runners[n : n + step]) for n in range(0, len(runners), step)])


def _open_any(graph: Graph, tpus: Sequence[Tpu], options: EdgeTpuOptions) -> tuple[Tpu, DelegateRunner]:
    refusals = []
    for tpu in tpus:
        opener = partial(open_delegate, options.library, tpu, options.settings(), options.runtime)
        try:
            return tpu, DelegateRunner(graph, opener, options, device=str(tpu), share=tpu)
        except Unavailable as refusal:
            refusals.append(refusal)
    raise Unavailable("; ".join(refusal.reason for refusal in refusals), refusals[0].fix)
