"""How types and numbers are written in OpenCL C."""

import math

import numpy as np

from litemux_gpu_cl.compiler.nodes import DType

STORED_TYPES: dict[DType, str] = {
    np.dtype("float32"): "float",
    np.dtype("float16"): "ushort",
    np.dtype("bool"): "uchar",
    np.dtype("int8"): "char",
    np.dtype("uint8"): "uchar",
    np.dtype("int16"): "short",
    np.dtype("int32"): "int",
    np.dtype("int64"): "long",
    np.dtype("complex64"): "long",  # moved as its bits
}


def is_storable(dtype: DType) -> bool:
    return dtype in STORED_TYPES


def value_type(dtype: DType) -> str:
    """The C type in which values of this dtype are computed."""
    return "float" if dtype.kind == "f" else "long" if dtype.itemsize == 8 else "int"


def vector_type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"{scalar}{lanes}"


def literal(value: float, dtype: DType) -> str:
    if dtype.kind != "f":
        suffix = "L" * (dtype.itemsize == 8)
        # C has no negative literals, and the lowest integer's magnitude does not fit its type.
        return f"({int(value) + 1}{suffix} - 1)" if value < 0 else f"{int(value)}{suffix}"
    text = (
        f"{float(np.float32(abs(value)))!r}f"
        if math.isfinite(value)
        else "NAN"
        if value != value
        else "INFINITY"
    )
    return f"(-{text})" if math.copysign(1, value) < 0 else text
