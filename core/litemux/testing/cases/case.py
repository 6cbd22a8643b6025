"""The vocabulary in which the table is written."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from litemux.graph.ir import Shape, Tensor
from litemux.testing.builder import Builder

# Sets of element types. 8-bit and 16-bit integers are quantized.
F = "float32"
Q = "int8 uint8"
FQ = "float32 int8 uint8"
F8 = "float32 int8"
FI = "float32 int32"
FL = "float32 int32 int64"
ALL = "float32 int8 uint8 int32 int64 bool"


@dataclass(frozen=True)
class Case:
    """`add` puts the op under test last in a builder, on inputs of its own."""

    name: str
    op: str
    add: Callable[[Builder], object]

    def build(self) -> Builder:
        builder = Builder(zlib.crc32(self.name.encode()))
        self.add(builder)
        return builder


class X:
    """A random operand: an input, or a constant. It has the row's type unless it names its own."""

    def __init__(self, *shape: int, dtype: str | None = None, const: bool = False, **values: float) -> None:
        self.shape, self.dtype, self.const, self.values = shape, dtype, const, values

    def add(self, builder: Builder, row_dtype: str) -> Tensor:
        dtype = self.dtype or row_dtype
        values: dict[str, Any] = (
            {"low": -40, "high": 50} if dtype in ("int32", "int64") else {}
        ) | self.values
        return (builder.random if self.const else builder.input)(self.shape, dtype, **values)

    def __repr__(self) -> str:
        span = f"{self.values['low']}..{self.values['high']}" if "low" in self.values else ""
        return f"{'const' * self.const}{self.dtype or ''}<{'x'.join(map(str, self.shape))}>{span}"


def _name(op: str, dtype: str, operands: tuple[Any, ...], settings: dict[str, Any]) -> str:
    shown = [
        f"{o.dtype}{o.tolist() if o.ndim < 3 else o.shape}" if isinstance(o, np.ndarray) else o
        for o in operands
    ]
    parts = [op, dtype, *shown, *(f"{key}={value}" for key, value in settings.items())]
    return "-".join(str(part).replace(" ", "") for part in parts).replace("fused_activation_function=", "")


def row(op: str, dtypes: str, /, *operands: Any, outputs: int = 1, **settings: Any) -> list[Case]:
    """One case for each type. `operands` and `settings` are as for `Builder.op`."""

    def case(dtype: str) -> Case:
        def add(builder: Builder) -> None:
            inputs = [o.add(builder, dtype) if isinstance(o, X) else o for o in operands]
            builder.multi_op(op, outputs, *inputs, **settings)

        return Case(_name(op, dtype, operands, settings), op, add)

    return [case(dtype) for dtype in dtypes.split()]


def layer(op: str, dtypes: str, shape: Shape, weights_shape: Shape, **settings: Any) -> list[Case]:
    """One case for each type. `settings` are as for `Builder.layer`; strides are 1 unless given."""
    strides: dict[str, Any] = {} if op == "FULLY_CONNECTED" else {"stride_h": 1, "stride_w": 1}

    def case(dtype: str) -> Case:
        def add(builder: Builder) -> None:
            builder.layer(op, builder.input(shape, dtype), weights_shape, **(strides | settings))

        return Case(_name(op, dtype, (X(*shape), X(*weights_shape)), settings), op, add)

    return [case(dtype) for dtype in dtypes.split()]


def strides(height: int, width: int) -> dict[str, Any]:
    return {"stride_h": height, "stride_w": width}


def window(height: int, width: int) -> dict[str, Any]:
    return {"filter_height": height, "filter_width": width}


def fused(activation: str) -> dict[str, Any]:
    return {"fused_activation_function": activation}
