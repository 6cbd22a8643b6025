"""Calls that go beyond host arrays for one item: batches, arrays to fill, and arrays on a device."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from litemux.arrays import batch_shape, check_target, fill, on_device
from litemux.engine.plan import Plan
from litemux.errors import InputError
from litemux.graph.ir import Array
from litemux.specs import TensorSpec


def run_in_place(plan: Plan, call: tuple[Sequence[Any], Sequence[Any], int | None]) -> list[Any] | None:
    """Fill the targets with no detour through the host, if the plan's runner can. `count` is a batch's."""
    inputs, targets, count = call
    runner: Any = plan.pool.first
    arrays = [array for array in (*inputs, *targets) if array is not None]
    if not hasattr(runner, "run_on_device") or not all(
        runner.is_device_array(array) or (isinstance(array, np.ndarray) and array.flags.c_contiguous)
        for array in arrays
    ):
        return None
    out, views = [], []
    for spec, shape, target in zip(plan.job.entry.outputs, plan.layout.output_shapes, targets, strict=True):
        full = shape if count is None else batch_shape(count, shape)
        out.append(np.empty(full, spec.dtype) if target is None else target)
        check_target(out[-1], full)
        views.append(
            out[-1] if on_device(out[-1]) else out[-1].reshape(shape if count is None else (count, *shape))
        )
    plan.has_run = True
    plan.pool.call(lambda runner, _: runner.run_on_device(inputs, views, count))
    return out


def as_batch(column: Array | Sequence[Array]) -> Array:
    stacked = np.asarray(column)
    return stacked.reshape(batch_shape(len(stacked), stacked.shape[1:]))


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
