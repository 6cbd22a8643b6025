"""The backend "auto": the fastest that gives the right answer, measured once per model and machine."""

import time
from dataclasses import replace
from typing import Any

from litemux.engine.job import Choice, Job
from litemux.errors import ConfigError, Unavailable
from litemux.plugin.cpus import allowed_cpus, cpu_count, cpu_model
from litemux.registry import probe, registry

_LOCK_SECONDS = 60
_DOUBTFUL_SECONDS = 900  # the life of a decision that is not lasting
# A driver takes most of a second to start, in which one core does about this much.
_FLOPS_WORTH_A_START, _FLOPS_OF_A_CALL = 4e10, 1e7


def decide(job: Job) -> tuple[list[Choice], list[tuple[str, str]], list[dict[str, Any]]]:
    """Return the choices from the best down, the backends passed over, and the measurements."""
    if owner := _owner(job):
        return [owner], [], []
    candidates, excluded = _candidates(job)
    machine = cpu_model(), allowed_cpus(), cpu_count()
    key = (*job.key, repr((machine, job.settings.strict)), *(choice.key for choice in candidates.values()))
    decision = _recall(job, key)
    if decision is None:
        from litemux.engine.trials import measure

        with job.cache.lock("auto", _LOCK_SECONDS):  # trials at the same time would spoil each other
            decision = _recall(job, key)
            if decision is None:
                decision = measure(job, list(candidates.values()))
                job.cache.put_json("auto", key, {**decision, "time": time.time()})
    choices = [replace(candidates[name], **tuned) for name, tuned in decision["ranking"]]
    return choices, decision["passed_over"] + excluded, decision["trials"]


def _recall(job: Job, key: tuple[str, ...]) -> Any:
    decision = job.cache.get_json("auto", key)
    fresh = decision and (decision["lasting"] or 0 <= time.time() - decision["time"] < _DOUBTFUL_SECONDS)
    return decision if fresh else None


def _owner(job: Job) -> Choice | None:
    """The backend for whose hardware the model was compiled."""
    needed = set(job.entry.custom_ops) - set(job.given_ops)
    for backend in registry().by_name.values():
        if backend.compiled_for and needed & backend.custom_ops:
            choice = job.choose(backend)
            try:
                probe(backend, choice.options)
            except Unavailable as error:
                reason = f"{job.source.name} is compiled for {backend.compiled_for}, but {error.reason}"
                raise Unavailable(reason, error.fix) from error
            return choice
    return None


def _candidates(job: Job) -> tuple[dict[str, Choice], list[tuple[str, str]]]:
    allowed = registry().built_in.union(wish.name for wish in job.settings.auto_allow)
    others = [backend for backend in registry().by_name.values() if backend.fallback_rank is None]
    candidates, excluded = {}, []
    for backend in (*registry().fallbacks, *others):
        if not backend.auto:
            if any(wish.name == backend.name for wish in job.settings.auto_allow):
                excluded.append((backend.name, "it does not offer itself to auto"))
        elif backend.name not in allowed:
            excluded.append((backend.name, "a third party's: list it in the config's auto.allow"))
        elif backend.fallback_rank is None and _is_brief(job):
            excluded.append((backend.name, "the work is done on the CPU before a device would have started"))
        elif not backend.keeps_arithmetic((choice := job.choose(backend)).options):
            excluded.append((backend.name, "its options change the model's arithmetic"))
        else:
            candidates[backend.name] = choice
    if not any(choice.on_cpu for choice in candidates.values()):
        raise ConfigError("auto needs a CPU backend, and none is installed: see `litemux backends`")
    return candidates, excluded


def _is_brief(job: Job) -> bool:
    is_fixed = all(-1 not in spec.shape_signature for spec in job.entry.inputs)
    return is_fixed and 0 < job.settings.runs * (job.entry.flops + _FLOPS_OF_A_CALL) < _FLOPS_WORTH_A_START
