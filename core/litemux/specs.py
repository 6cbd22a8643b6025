"""A model's inputs and outputs as the caller sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from litemux.errors import InputError, UnknownName, unknown
from litemux.graph.ir import Array, Shape, Tensor


class Scaling(NamedTuple):
    """real = scale * (stored - zero_point): a float and an int, or arrays that broadcast per channel."""

    scale: Any
    zero_point: Any


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Scaling | None = None
    shape_signature: Shape = field(default=(), repr=False)  # -1 where a dimension may change
    tensor_name: str = field(default="", repr=False)
    index: int = field(default=-1, repr=False)  # of the tensor in the file's subgraph

    @classmethod
    def of(cls, tensor: Tensor, name: str) -> Self:
        scaling = None
        if (q := tensor.quantization) and tensor.dtype.kind in "iu":
            shape = (-1,) + (1,) * (len(tensor.shape) - q.axis - 1)
            parts = (
                part.item() if part.size == 1 else part.reshape(shape) for part in (q.scale, q.zero_point)
            )
            scaling = Scaling(*parts)
        signature = tensor.shape_signature or tensor.shape
        return cls(name, tensor.shape, tensor.dtype, scaling, signature, tensor.name, tensor.index)

    def resized(self, shape: Shape) -> Self:
        """The same tensor with another shape. A dimension that could change still can."""
        free = self.shape_signature if len(self.shape_signature) == len(shape) else shape
        signature = tuple(-1 if old < 0 else new for old, new in zip(free, shape, strict=True))
        return replace(self, shape=shape, shape_signature=signature)

    def quantize(self, values: ArrayLike) -> Array:
        """Turn real numbers into this tensor's type, rounding half away from zero and saturating."""
        if self.dtype.kind not in "iu":
            return np.asarray(values, self.dtype)
        scale, zero_point = self.quantization or (1.0, 0)
        with np.errstate(over="ignore"):
            steps = np.asarray(np.asarray(values) / np.asarray(scale, np.float32), np.float64)
        if np.isnan(steps).any():
            raise InputError(f"NaN cannot be quantized for {self.name!r}")
        limits = np.iinfo(self.dtype)
        highest = min(limits.max, 2**63 - 1024)  # the largest int64 that a float holds
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + zero_point
        return np.asarray(np.clip(rounded, limits.min, highest), self.dtype)

    def dequantize(self, values: Array) -> Array:
        """Return the real numbers that quantized values stand for. Other values stay as they are."""
        if self.quantization is None:
            return values
        scale, zero_point = self.quantization
        return np.asarray((values.astype(np.float64) - zero_point) * scale, np.float32)

    def sample(self, rng: "np.random.Generator") -> Array:
        """Make up a value: noise, but zeros for integers that may be indices."""
        if self.dtype.kind == "S":
            return np.full(self.shape, b"text")
        if self.dtype.kind == "b":
            return np.asarray(rng.random(self.shape) < 0.5)
        if self.dtype.kind not in "iu":
            return np.asarray(rng.random(self.shape, np.float32), self.dtype)
        if self.quantization is None and self.dtype.itemsize > 1:
            return np.zeros(self.shape, self.dtype)
        limits = np.iinfo(self.dtype)
        return np.asarray(rng.integers(limits.min, limits.max, self.shape, self.dtype, endpoint=True))

    def __str__(self) -> str:
        shape = ", ".join("?" if size < 0 else str(size) for size in self.shape_signature or self.shape)
        return f"{self.name!r} {'string' if self.dtype.kind == 'S' else self.dtype}[{shape}]"


def position(specs: Sequence[TensorSpec], name: object, what: str) -> int:
    """Find an input or output by its name, or else by its tensor's."""
    found = [i for i, spec in enumerate(specs) if spec.name == name]
    found = found or [i for i, spec in enumerate(specs) if spec.tensor_name == name]
    if not found:
        raise UnknownName(unknown(what, name, [spec.name for spec in specs]))
    if len({specs[i].index for i in found}) > 1:
        raise UnknownName(f"several {what}s are named {name!r}: use their positions")
    return found[0]


class Outputs:
    """The arrays of one call, by position or by name. `index` is the item's place in a stream."""

    __slots__ = ("_arrays", "_specs", "index")

    def __init__(self, arrays: Sequence[Any], specs: Sequence[TensorSpec], index: int | None = None) -> None:
        self._arrays = arrays
        self._specs = specs
        self.index = index

    def __getitem__(self, key: int | slice | str) -> Any:
        return self._arrays[position(self._specs, key, "output") if isinstance(key, str) else key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.keys()

    def keys(self) -> list[str]:
        return [spec.name for spec in self._specs]

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self.keys(), self._arrays, strict=True))

    def dequantized(self) -> "Outputs":
        """The same outputs, with float32 in place of each quantized one."""
        pairs = zip(self._specs, self._arrays, strict=True)
        arrays = [spec.dequantize(array) for spec, array in pairs]
        return Outputs(arrays, [replace(spec, quantization=None) for spec in self._specs], self.index)

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name!r}: {a.dtype}{list(a.shape)}' for name, a in self.items())})"
