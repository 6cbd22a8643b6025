"""A predictor for Ray Data's `map_batches`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from litemux.errors import InputError, unknown
from litemux.graph.ir import Array
from litemux.loading import load_with
from litemux.model import Model


class Predictor:
    """Adds a column for each of the model's outputs to a batch of rows.

    `model` and `settings` are what `litemux.load` takes, and the model then keeps to the CPUs that Ray gave
    the worker; or `model` is a `Model`, with its own settings. `inputs` and `outputs` name the columns, in
    the model's order; by default they bear the model's own names.
    """

    def __init__(
        self,
        model: Any,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(model, Model):
            cpus = _assigned_cpus()
            model = load_with(model, **settings, max_concurrency=cpus, common=cpus and {"num_threads": cpus})
        elif settings:
            raise InputError(f"a loaded Model takes no {', '.join(settings)}: give that to litemux.load")
        self.model: Model = model
        self._inputs = inputs or [spec.name for spec in model.inputs]
        self._outputs = outputs or [spec.name for spec in model.outputs]
        if len(set(self._outputs)) != len(model.outputs):
            raise InputError(f"`outputs` needs {len(model.outputs)} different names, not {self._outputs}")
        if model.stateful:
            raise InputError("the model has state, and Ray sends rows to its workers in no fixed order")

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        if missing := [name for name in self._inputs if name not in batch]:
            raise InputError(f"{unknown('column', missing[0], batch)}; name the columns with `inputs`")
        if taken := [name for name in self._outputs if name in batch]:
            raise InputError(f"the output {taken[0]!r} would replace a column; rename it with `outputs`")
        # Ray hands over a column of lists, or of arrays that it did not stack, as an array of objects.
        columns = (
            batch[name].tolist() if batch[name].dtype == object else batch[name] for name in self._inputs
        )
        return {**batch, **dict(zip(self._outputs, self.model.run_batch(*columns), strict=True))}


def _assigned_cpus() -> int | None:
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return None
    return max(1, math.ceil(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))
