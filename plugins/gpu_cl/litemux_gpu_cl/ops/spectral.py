"""Fourier transforms, as products with their matrices. A complex value is its two floats in 64 bits."""

import numpy as np

from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import FLOAT32, Constant, Node
from litemux_gpu_cl.compiler.tensors import apply, matmul, reshape, take, transpose

# The matrix of a transform grows with the square of its length.
LONGEST_TRANSFORM = 2048
_PARTS = {
    "COMPLEX_ABS": "hypot(as_float2({0}).x, as_float2({0}).y)",
    "REAL": "as_float2({0}).x",
    "IMAG": "as_float2({0}).y",
}


@lowers("RFFT2D", types=f"float32; lengths up to {LONGEST_TRANSFORM}")
def real_fft(o: Operation) -> Node:
    height, width = o.integers(1, "length")
    if max(height, width) > LONGEST_TRANSFORM:
        raise Refusal(f"transforms longer than {LONGEST_TRANSFORM} are not supported")
    signal = reshape(o.input(0), (-1, *o.tensor(0).shape[-2:]))
    batch, rows, columns = signal.shape
    signal = take(take(signal, 1, 0, min(rows, height)), 2, 0, min(columns, width))
    rows, columns, bins = *signal.shape[1:], width // 2 + 1
    spectrum = matmul(reshape(signal, (1, -1, columns)), _matrix(bins, columns, width, real_input=True))
    if height > 1:
        lines = transpose(reshape(spectrum, (batch, rows, bins, 2)), (0, 2, 1, 3))
        spectrum = matmul(reshape(lines, (1, -1, 2 * rows)), _matrix(height, rows, height, real_input=False))
        spectrum = transpose(reshape(spectrum, (batch, bins, height, 2)), (0, 2, 1, 3))
    real, imaginary = (take(reshape(spectrum, (-1, 2)), 1, part, part + 1) for part in (0, 1))
    return apply("as_long((float2)({0}, {1}))", real, imaginary, dtype=o.output.dtype)


@lowers(*_PARTS, types="complex64")
def complex_part(o: Operation) -> Node:
    return apply(_PARTS[o.op.type], o.input(0), dtype=FLOAT32)


def _matrix(bins: int, samples: int, length: int, real_input: bool) -> Node:
    """(1, bins x part, samples [x part]), where a part is the real or the imaginary one."""
    angle = -2 * np.pi * (np.outer(np.arange(bins), np.arange(samples)) % length) / length
    cos, sin = np.cos(angle), np.sin(angle)
    blocks = np.array([[cos], [sin]] if real_input else [[cos, -sin], [sin, cos]], np.float32)
    return Constant(blocks.transpose(2, 0, 3, 1).reshape(1, 2 * bins, -1))
