"""One choice of backend, compiled for one set of input shapes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from litemux.engine.chain import Chain
from litemux.engine.job import Choice, Job, Shapes
from litemux.engine.layout import Step, lay_out
from litemux.engine.pool import Pool, ThreadBoundPool, run
from litemux.errors import CompileError, LitemuxError, Unavailable
from litemux.plugin import Array, Resettable, Runner, Signatures, Staging
from litemux.registry import probe, registry

if TYPE_CHECKING:
    from litemux.report import Placement

_POOL_BYTES = 2 << 30  # each runner of a pool holds its own copy of the weights
_MUCH_MORE = 256
NUMPY = "numpy"


class Plan:
    """Knows where each op goes. `start` builds the runners."""

    pool: Pool

    def __init__(self, job: Job, choice: Choice, shapes: Shapes) -> None:
        if shapes != job.shapes:  # what was measured holds for the file's shapes alone
            choice = replace(choice, variant={}, rewrite=False)
        self.options = choice.options.model_copy(update=choice.variant)
        self.job, self.choice, self.shapes = job, replace(choice, options=self.options), shapes
        self.last_used = 0
        self.has_run = False
        _require_custom_ops(job, choice)
        self.device = choice.device or probe(choice.backend, self.options)[0].name
        with _blaming(choice):
            self.layout = layout = lay_out(job, choice, shapes, self.device)
        self.pools: list[Pool] = []
        # For each step: the backend that runs it, and the ops that its native delegate was seen to leave.
        self._runs_on = [
            NUMPY if step.role == NUMPY else self.host(step).backend.name for step in layout.steps
        ]
        self._left: list[Any] = [{} for _ in layout.steps]
        self._check_placement()

    @property
    def direct(self) -> bool:
        """Whether one runner takes the model's inputs and returns its outputs."""
        ends = [(step.inputs, step.outputs) for step in self.layout.steps]
        return ends == [(list(range(len(self.shapes))), self.layout.outputs)]

    def host(self, step: Step) -> Choice:
        return self.job.fallbacks[0] if step.role == "cpu" else self.choice

    def start(self) -> Self:
        job, choice = self.job, self.choice
        if choice.device and probe(choice.backend, self.options)[0].name != choice.device:
            raise Unavailable(
                f"{choice.device}, on which it was measured, is gone", "run `litemux cache clear`"
            )
        most = max(2, _POOL_BYTES // len(job.source.data))
        limit = 1 if job.stateful else job.settings.max_concurrency or most
        with ExitStack() as undo:
            for index, step in enumerate(self.layout.steps):
                self.pools.append(self._start_step(index, step, limit))
                undo.callback(self.pools[-1].close)
            self._check_placement()
            undo.pop_all()
        if self.direct:
            self.pool = self.pools[0]
        else:
            self.pool = Pool(partial(Chain, self.layout), self.pools, [None], limit)
            self.pool.batches = any(pool.batches for pool in self.pools)
        self._stages = bool(self.shapes) and not job.stateful and isinstance(self.pool.first, Staging)
        return self

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        self.has_run = True
        return self.pool.call(run, inputs)

    def run_signature(self, call: tuple[str, Mapping[str, Array]]) -> Mapping[str, Array]:
        if not isinstance(self.pool.first, Signatures):
            raise CompileError(f"{self.choice.backend.name} cannot run signatures that share state")
        self.has_run = True
        return dict(self.pool.call(lambda runner, _: runner.run_signature(*call)))

    def staged_inputs(self, _: None) -> Sequence[Array] | None:
        return self.pool.call(lambda runner, _: runner.staged_inputs()) if self._stages else None

    def staged_batch(self, items: int) -> Sequence[Array] | None:
        return self.pool.call(lambda runner, _: runner.staged_batch(items)) if self._stages else None

    def begin(self, arrays: tuple[Sequence[Array], Sequence[Array]]) -> bool:
        return self._stages and self.pool.call(lambda runner, _: runner.begin(*arrays))

    def reset(self) -> bool:
        """Clear the state, if every runner that has some can do so."""
        steps = zip(self.layout.steps, self.pools, strict=True)
        pools = [pool for step, pool in steps if step.graph.stateful or self.layout.whole]
        if not all(isinstance(pool.first, Resettable) for pool in pools):
            return False
        for pool in pools:
            pool.call(lambda runner, _: runner.reset())
        self.has_run = False
        return True

    def close(self) -> None:
        self.pool.close()

    def placements(self) -> "list[Placement]":
        from litemux.report import Placement

        backend = self.choice.backend.name
        kernels = registry().fallbacks[-1].name
        found: dict[int, tuple[str, str | None]] = {}
        for step, runs_on, left in zip(self.layout.steps, self._runs_on, self._left, strict=True):
            for position, (sources, reason) in enumerate(step.ops):
                place = (kernels, reason or left[position]) if position in left else (runs_on, reason)
                # Part of a composite on the CPU is worth more of a mention than the rest on the device.
                found.update((source, place) for source in sources if place[1] or source not in found)
        folded = backend, "folded away when the model was loaded"
        return [Placement(i, op, *found.get(i, folded)) for i, op in enumerate(self.job.entry.op_types)]

    def _start_step(self, index: int, step: Step, limit: int) -> Pool:
        if step.role == NUMPY:
            return Pool(lambda _: _numpy_runner(self.job, step), None, [None], limit)
        *others, last = self.job.fallbacks if step.role == "cpu" else [self.host(step)]
        for choice in () if step.is_awkward else others:
            try:
                return self._start_on(choice, index, step, limit)
            except CompileError:
                continue
        return self._start_on(last, index, step, limit)

    def _start_on(self, choice: Choice, index: int, step: Step, limit: int) -> Pool:
        backend, context = choice.backend, self.job.context

        def build(options: Any) -> Runner:
            with _blaming(choice):
                return backend.compile(step.graph, options, context)

        flops = step.flops * (growth(self.job, self.shapes) if self.layout.whole else 1)
        alone, crowd = backend.pool(choice.options, flops)
        pool = (ThreadBoundPool if backend.bound_to_thread else Pool)(build, alone, crowd, limit)
        self._runs_on[index] = backend.name
        self._left[index] = getattr(pool.first, "left_on_cpu", {})
        if step.role == "backend":
            own = getattr(pool.first, "device", None)
            self.device, self.options = own if isinstance(own, str) else self.device, alone
        return pool

    def _check_placement(self) -> None:
        name, settings = self.choice.backend.name, self.job.settings
        if self.choice.on_cpu and not (settings.strict and len(settings.backends) == 1):
            return
        placements = self.placements()
        elsewhere = [op for op in placements if op.backend != name]
        refused = [op for op in elsewhere if op.backend != NUMPY]
        if not self.choice.on_cpu and refused and all(op.reason for op in placements):
            raise CompileError(f"{name} can take no op of this model: {_list(elsewhere)}")
        if settings.strict and (left := refused if self.choice.on_cpu else elsewhere):
            raise CompileError(f"strict=True, but {name} leaves {len(left)} op(s) to the CPU: {_list(left)}")


def growth(job: Job, shapes: Shapes) -> int:
    """A factor on the work. It has two values, since each costs a runner with a copy of the weights."""
    ratio = sum(map(math.prod, shapes)) // max(1, sum(map(math.prod, job.shapes)))
    return 1 if ratio < 4 else _MUCH_MORE


def _numpy_runner(job: Job, step: Step) -> Runner:
    from litemux.custom_ops import NumpyRunner
    from litemux.graph.reader import read

    # The cached bytes of these few ops are much quicker to read than the whole model.
    return NumpyRunner(read(step.graph.to_tflite()).graphs[0], job.numpy_ops)


def _require_custom_ops(job: Job, choice: Choice) -> None:
    if choice.backend.takes_unknown_ops or not job.entry.custom_ops:
        return
    served = choice.backend.custom_ops.union(job.numpy_ops, job.fallbacks[0].backend.custom_ops)
    missing = [name for name in job.entry.custom_ops if name not in served]
    for owner in registry().by_name.values():
        if owner.compiled_for and owner.custom_ops.intersection(missing):
            raise CompileError(
                f"{job.source.name} is compiled for {owner.compiled_for}, so it needs the backend "
                f"{owner.name!r}. For {choice.backend.name}, use the model as it was before compiling."
            )
    if missing:
        advice = f"Supply each as a numpy function: load(..., custom_ops={{{missing[0]!r}: function}})"
        if any(name.startswith("Flex") for name in missing):
            advice += ". Flex ops are TensorFlow's own: to do without, convert again without SELECT_TF_OPS"
        raise CompileError(f"{job.source.name} needs custom ops: {', '.join(map(repr, missing))}. {advice}.")


def _list(ops: "Sequence[Placement]", most: int = 8) -> str:
    firsts = {(op.op, op.reason): op for op in reversed(ops)}.values()
    shown = sorted(firsts, key=lambda op: op.index)[:most]
    more = "; ..." if len(ops) > len(shown) else ""
    return "; ".join(f"op {op.index} {op.op!r}: {op.reason}" for op in shown) + more


@contextmanager
def _blaming(choice: Choice) -> Iterator[None]:
    try:
        yield
    except LitemuxError:
        raise
    except Exception as error:
        raise CompileError(f"{choice.backend.name} failed to compile the model: {error!r}") from error
