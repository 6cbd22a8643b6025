"""Keep one entry point running: a plan for each input shape, and the next backend when one fails."""

import ctypes
import itertools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from litemux.engine.job import Choice, Job, Shapes
from litemux.engine.plan import Plan, growth
from litemux.engine.pool import Columns, item, run_items
from litemux.errors import ClosedError, CompileError, CustomOpError, DeviceError, InputError, Unavailable
from litemux.graph.ir import Array
from litemux.plugin.options import stored_values
from litemux.source import Entry

if TYPE_CHECKING:
    from litemux.report import Report

log = logging.getLogger(__name__)
Result = TypeVar("Result")

MAX_PLANS = 8
BACKEND_FAULTS = (Unavailable, CompileError, DeviceError)

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine:
    """Serves with the first of `choices` that can. `passed_over` has pairs of a backend and the reason."""

    def __init__(
        self,
        job: Job,
        choices: Sequence[Choice],
        passed_over: Sequence[tuple[str, str]] = (),
        trials: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.job = job
        self._choices = list(choices)
        self._passed_over = list(passed_over)
        self._trials = tuple(trials)
        # By input shapes; a plan that takes any shape is also found by its size class.
        self._plans: dict[Shapes | int, Plan] = {}
        self._clock = itertools.count(1)
        self._lock = threading.RLock()
        self._closed = False
        _engines.add(self)
        if choices[0].device:  # left unstarted, so that children forked from here can still use the device
            with suppress(*BACKEND_FAULTS):
                self.latest = Plan(job, choices[0], job.shapes)
                return
        self.plan(job.shapes)

    def call(self, shapes: Shapes, action: Callable[[Plan, Any], Result], argument: Any = None) -> Result:
        """Return `action(plan, argument)` for the plan of those input shapes."""
        while True:
            choice = self._choices[0]
            try:
                plan = self._plans.get(shapes) or self._find(shapes)
                plan.last_used = next(self._clock)
                return action(plan, argument)
            except ClosedError:
                if self._closed:
                    raise
            except CustomOpError:
                raise
            except BACKEND_FAULTS as error:
                with self._lock:
                    if choice is self._choices[0]:
                        return self._move_on(error, shapes, action, argument)

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        shapes = (inputs[0].shape,) if len(inputs) == 1 else tuple([array.shape for array in inputs])
        return self.call(shapes, Plan.run, inputs)

    def run_items(self, columns: Columns, count: int) -> Columns:
        shapes = tuple(array.shape for array in item(columns, 0))
        return self.call(shapes, lambda plan, batch: plan.pool.call(run_items, batch), (columns, count))

    def run_signature(self, entry: Entry, inputs: Sequence[Array]) -> list[Array]:
        """Call another signature, which lives in this one's runner because they share state."""
        named = {spec.name: array for spec, array in zip(entry.inputs, inputs, strict=True)}
        outputs = self.call(self.job.shapes, Plan.run_signature, (entry.name, named))
        return [outputs[spec.name] for spec in entry.outputs]

    def plan(self, shapes: Shapes) -> Plan:
        return self.call(shapes, lambda plan, _: plan)

    def report(self) -> "Report":
        from litemux.report import PassedOver, Report, Trial

        plan, cache = self.latest, self.job.cache
        return Report(
            backend=plan.choice.backend.name,
            device=plan.device,
            options=stored_values(plan.options),
            ops=tuple(plan.placements()),
            partitions=sum(step.role == "backend" for step in plan.layout.steps),
            rewritten=plan.choice.rewrite,
            stateful=self.job.stateful,
            passed_over=tuple(itertools.starmap(PassedOver, self._passed_over)),
            trials=tuple(Trial(**trial) for trial in self._trials),
            cache_hits=dict(cache.hits),
            cache_misses=dict(cache.misses),
        )

    def reset(self) -> None:
        with self._lock:
            if self.job.stateful and not all(plan.reset() for plan in set(self._plans.values())):
                self._drop_plans()

    def close(self) -> None:
        self._closed = True
        with self._lock:
            self._drop_plans()

    def _find(self, shapes: Shapes) -> Plan:
        measured = self._choices[0].variant and shapes == self.job.shapes and not self.job.stateful
        key = shapes if measured else self._size_class(shapes)
        if plan := self._plans.get(key):
            return plan
        with self._lock:
            if self._closed:
                raise ClosedError("the model is closed")
            if plan := self._plans.get(shapes) or self._plans.get(key):
                return plan
            if self._holds_state:
                raise InputError("the model has state, so its input shapes can change only after reset()")
            if self.job.stateful:
                self._drop_plans()
            return self._adopt(Plan(self.job, self._choices[0], shapes).start())

    def _size_class(self, shapes: Shapes) -> int:
        """Much larger inputs deserve more CPU threads than the file's own shapes do."""
        return growth(self.job, shapes) if self._choices[0].on_cpu and not self.job.stateful else 1

    @property
    def _holds_state(self) -> bool:
        return self.job.stateful and any(plan.has_run for plan in self._plans.values())

    def _adopt(self, plan: Plan) -> Plan:
        plan.last_used = next(self._clock)
        self.latest = self._plans[plan.shapes] = plan
        if plan.layout.whole:
            self._plans[self._size_class(plan.shapes)] = plan
        static = [plan for plan in self._plans.values() if not plan.layout.whole]
        if len(static) > MAX_PLANS:
            self._plans.pop(min(static, key=lambda plan: plan.last_used).shapes).close()
        return plan

    def _move_on(
        self, error: Exception, shapes: Shapes, action: Callable[[Plan, Any], Result], argument: Any
    ) -> Result:
        """Switch only once another backend has served this very call, since its input may be to blame."""
        if len(self._choices) == 1 or self._closed:
            raise error
        if self._holds_state:
            raise DeviceError(f"{error}. The model has state, so no other backend can take over.") from error
        when = "failed at run time: " * bool(self._plans)
        failures = [(self._choices[0].backend.name, f"{when}{error}")]
        for choice in self._choices[1:]:
            plan = None
            try:
                plan = Plan(self.job, choice, shapes).start()
                result = action(plan, argument)
            except BaseException as other:
                if plan:
                    plan.close()
                if not isinstance(other, BACKEND_FAULTS):
                    raise
                failures.append((choice.backend.name, str(other)))
                continue
            if when:
                log.warning("%s takes over from %s: %s", choice.backend.name, failures[0][0], error)
            self._choices = self._choices[len(failures) :]
            self._passed_over += failures
            self._drop_plans()
            self._adopt(plan)
            return result
        if when or len({reason for _, reason in failures}) == 1:
            raise error
        reasons = "".join(f"\n  {backend}: {reason}" for backend, reason in failures)
        kind = Unavailable if isinstance(error, Unavailable) else CompileError
        raise kind(f"no backend can serve {self.job.source.name}:{reasons}") from error

    def _drop_plans(self) -> None:
        plans, self._plans = self._plans, {}
        for plan in set(plans.values()):
            plan.close()

    def _after_fork(self) -> None:
        """The parent's runners count on threads and drivers that are gone: even freeing them may hang."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._plans))
        self._plans = {}
        self._lock = threading.RLock()


def _after_fork() -> None:
    for engine in _engines:
        engine._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
