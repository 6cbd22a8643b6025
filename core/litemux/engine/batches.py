"""Calls that go beyond host arrays for one item: batches, arrays to fill, and arrays on a device."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from litemux.arrays import batch_shape, check_target, fill, on_device
from litemux.engine.plan import Plan
from litemux.engine.pool import SMALLEST_BATCH, run_items
from litemux.errors import InputError
from litemux.graph.ir import Array
from litemux.specs import TensorSpec

Call = tuple[Sequence[Any], Sequence[Any], int | None]  # inputs, arrays to fill, and N for a batch


def run_in_place(plan: Plan, call: Call) -> list[Any] | None:
    """Fill the targets with no detour through the host, if the plan's runner can."""
    inputs, targets, count = call
    runner: Any = plan.pool.first
    arrays = [array for array in (*inputs, *targets) if array is not None]
    if not hasattr(runner, "run_on_device") or plan.job.stateful:
        return None
    if not all(runner.is_device_array(a) if on_device(a) else _is_dense(a) for a in arrays):
        return None
    out, views = [], []
    for spec, shape, target in zip(plan.job.entry.outputs, plan.layout.output_shapes, targets, strict=True):
        full = shape if count is None else batch_shape(count, shape)
        out.append(np.empty(full, spec.dtype) if target is None else target)
        check_target(out[-1], full)
        views.append(
            out[-1] if on_device(out[-1]) else out[-1].reshape(shape if count is None else (count, *shape))
        )
    plan.pool.call(lambda runner, _: runner.run_on_device(inputs, views, count))
    return out


def _is_dense(array: Array | list[Array]) -> bool:
    return isinstance(array, np.ndarray) and array.flags.c_contiguous


def run_at_once(plan: Plan, call: Call) -> list[Any] | None:
    """Hand a whole batch to the plan's runner, if it takes batches."""
    columns, targets, count = call
    if not (plan.direct and plan.pool.batches and count and count >= SMALLEST_BATCH) or plan.job.stateful:
        return None
    stacks = map(np.asarray, plan.pool.call(run_items, (columns, count)))
    pairs = zip(targets, stacks, strict=True)
    return [fill(target, array.reshape(batch_shape(count, array.shape[1:]))) for target, array in pairs]


def stack(
    specs: Sequence[TensorSpec], results: Iterable[Iterable[Array]], targets: Sequence[Any], count: int
) -> list[Any]:
    """Gather the items' results as they come, so that none is held twice."""
    stacks = [np.empty(batch_shape(0, spec.shape), spec.dtype) for spec in specs]
    for index, arrays in enumerate(results):
        for position, array in enumerate(arrays):
            shape = batch_shape(count, array.shape)
            if index == 0:
                target = targets[position]
                usable = isinstance(target, np.ndarray) and target.shape == shape
                stacks[position] = target if usable else np.empty(shape, array.dtype)
            if shape != stacks[position].shape:
                raise InputError(
                    f"the items differ in the shape of the output {specs[position].name!r}: use map"
                )
            stacks[position][index, ...] = array.reshape(shape[1:])
    return [
        array if array is target else fill(target, array)
        for target, array in zip(targets, stacks, strict=True)
    ]
