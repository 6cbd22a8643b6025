"""Fit the caller's values to a model: convert where the meaning is certain, and refuse the rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from litemux.errors import InputError
from litemux.graph.ir import Array, Shape
from litemux.specs import TensorSpec, position


def on_device(value: object) -> bool:
    """Arrays in device memory copy themselves with `get` and `set`, as pyopencl's and CuPy's do."""
    return hasattr(value, "get") and hasattr(value, "set")


def download(spec: TensorSpec, value: Any, shape: Shape) -> Any:
    """Take what `fit` or `fit_batch` returned to the host."""
    if not on_device(value):
        return value
    with _through_host(value):
        return value.get().astype(spec.dtype, order="C", copy=False).reshape(shape)


def exact(specs: Sequence[TensorSpec], values: Sequence[Any]) -> bool:
    """Whether the values need nothing done to them. Every call pays for this."""
    if len(values) != len(specs):
        return False
    for index, value in enumerate(values):
        spec = specs[index]
        if not (
            type(value) is np.ndarray
            and value.shape == spec.shape
            and value.dtype == spec.dtype
            and value.flags.c_contiguous
        ):
            return False
    return True


def in_order(specs: Sequence[TensorSpec], values: Sequence[Any]) -> Sequence[Any]:
    """Take one value per input, or one mapping of them by name."""
    if len(values) == 1 and isinstance(values[0], Mapping):
        found = {position(specs, name, "input"): value for name, value in values[0].items()}
        if missing := [str(spec) for index, spec in enumerate(specs) if index not in found]:
            raise InputError(f"inputs are missing: {', '.join(missing)}; got {list(values[0])}")
        return [found[index] for index in range(len(specs))]
    if len(values) != len(specs):
        came = ", ".join(map(_describe, values)) or "none"
        raise InputError(
            f"the model takes {len(specs)} input(s): {', '.join(map(str, specs))}; got {len(values)}: {came}"
        )
    return values


def fit_all(specs: Sequence[TensorSpec], values: Sequence[Any]) -> Sequence[Array]:
    """Return the host arrays of one item."""
    if exact(specs, values):
        return values
    return [download(spec, *fit(spec, x)) for spec, x in zip(specs, in_order(specs, values), strict=True)]


def fit(spec: TensorSpec, value: Any) -> tuple[Any, Shape]:
    """Return a C-contiguous array of the input's type, or a device array as it is, and its full shape."""
    array = _typed(spec, value)
    for shape in (array.shape, (1, *array.shape)):
        if _allows(spec, shape):
            return _shaped(array, shape), shape
    hint = ""
    if sorted(size for size in array.shape if size != 1) == sorted(size for size in spec.shape if size != 1):
        hint = ": its axes are not the model's (channels first or last?)"
    elif spec.shape[:1] == (1,) and array.shape[1:] == spec.shape[1:]:
        hint = ": for several items use run_batch"
    raise _mismatch(spec, array, hint)


def fit_batch(spec: TensorSpec, value: Any) -> tuple[Any, Shape]:
    """Return N items, stacked or listed, and the shape of one."""
    if isinstance(value, list | tuple) and value and all(isinstance(item, np.ndarray) for item in value):
        items = [fit_all((spec,), (item,))[0] for item in value]
        if len(shapes := {item.shape for item in items}) > 1:
            raise InputError(f"the items for {spec} differ in shape, {sorted(shapes)}: use map")
        return items, items[0].shape
    array = _typed(spec, value)
    for shape in ((1, *array.shape[1:]), array.shape[1:]):
        if array.shape and _allows(spec, shape):
            return _shaped(array, (array.shape[0], *shape)), shape
    batch = ", ".join(map(str, ("N", *batch_shape(0, spec.shape)[1:])))
    raise _mismatch(spec, array, f": a batch has the shape [{batch}]")


def batch_shape(count: int, shape: Shape) -> Shape:
    return (count, *(shape[1:] if shape[:1] == (1,) else shape))


def targets(specs: Sequence[TensorSpec], out: Any) -> list[Any]:
    """Return the array to fill for each output, or None where the caller gave none."""
    found: list[Any] = [None] * len(specs)
    if isinstance(out, Mapping):
        for name, array in out.items():
            found[position(specs, name, "output")] = array
    elif out is not None:
        found = [out] if hasattr(out, "dtype") or not hasattr(out, "__len__") else list(out)
    if len(found) != len(specs):
        raise InputError(f"out needs {len(specs)} array(s): {', '.join(map(str, specs))}; got {len(found)}")
    for spec, array in zip(specs, found, strict=True):
        if array is None or (on_device(array) and _converts_on_device(spec, array)):
            continue
        dtype = np.dtype(object) if spec.dtype.kind == "S" else spec.dtype
        if not isinstance(array, np.ndarray) or array.dtype != dtype or not array.flags.writeable:
            raise InputError(f"out needs a writable array for {spec}, got {_describe(array)}")
    return found


def check_target(target: Any, shape: Shape) -> None:
    if shape not in (target.shape, (1, *target.shape)):
        raise InputError(f"out has {_describe(target)} for a result of shape {list(shape)}")


def fill(target: Any, result: Array) -> Any:
    if target is None:
        return result
    check_target(target, result.shape)
    if on_device(target):
        with _through_host(target):
            target.set(result.astype(target.dtype, copy=False).reshape(target.shape))
    else:
        np.copyto(target, result.reshape(target.shape))
    return target


@contextmanager
def _through_host(array: Any) -> Iterator[None]:
    try:
        yield
    except (AssertionError, RuntimeError) as error:  # pyopencl's ways to refuse strides
        raise InputError(
            f"this call copies the device array {_describe(array)} through the host, "
            f"for which it must be C-contiguous: {error}"
        ) from error


def _allows(spec: TensorSpec, shape: Shape) -> bool:
    return shape == spec.shape or (
        len(shape) == len(spec.shape_signature)
        and all(
            size == want or want < 0 < size for size, want in zip(shape, spec.shape_signature, strict=True)
        )
    )


def _shaped(array: Any, shape: Shape) -> Any:
    return array if on_device(array) else array.reshape(shape)


def _converts_on_device(spec: TensorSpec, array: Any) -> bool:
    return bool(array.dtype == spec.dtype or array.dtype.kind == spec.dtype.kind == "f")


def _typed(spec: TensorSpec, value: Any) -> Any:
    if on_device(value):
        if not _converts_on_device(spec, value):
            raise _mismatch(spec, value)
        return value
    try:
        # A fixed-width array would drop the trailing zero bytes of a string.
        array = np.asarray(value, object if spec.dtype.kind == "S" else None)
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        raise _mismatch(spec, value, f", which is no array: {error}") from error
    have, want = array.dtype.kind, spec.dtype.kind
    if want == "S" and all(isinstance(text, str | bytes) for text in array.flat):
        texts = [text.encode() if isinstance(text, str) else text for text in array.flat]
        return np.array(texts, object).reshape(array.shape)
    if have in "iu" and want in "iu":
        limits = np.iinfo(spec.dtype)
        if array.size and not np.can_cast(array.dtype, spec.dtype):
            low, high = int(array.min()), int(array.max())
            if low < limits.min or high > limits.max:
                raise _mismatch(spec, array, f" with values from {low} to {high}, which do not fit")
    elif have in "iu" and want == "f":
        hint = ": scale it to the range that the model was trained on, as in x.astype(np.float32) / 255"
        raise _mismatch(spec, array, hint)
    elif have == "f" and spec.quantization:
        raise _mismatch(spec, array, ": the input is quantized, so pass model.inputs[i].quantize(x)")
    elif have != want:
        raise _mismatch(spec, array if have != "O" else value)
    if array.dtype == spec.dtype:
        return np.asarray(array, order="C")
    try:
        with np.errstate(over="raise"):
            return array.astype(spec.dtype, order="C")
    except FloatingPointError:
        raise _mismatch(spec, array, " with values too large for that type") from None


def _mismatch(spec: TensorSpec, value: Any, hint: str = "") -> InputError:
    return InputError(f"the model expects the input {spec}, got {_describe(value)}{hint}")


def _describe(value: Any) -> str:
    shaped = hasattr(value, "dtype") and hasattr(value, "shape")
    return f"{value.dtype}{list(value.shape)}" if shaped else type(value).__name__
