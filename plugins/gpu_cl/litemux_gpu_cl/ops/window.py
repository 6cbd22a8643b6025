"""The sliding window of convolutions and pools."""

from dataclasses import dataclass

import numpy as np

from litemux.plugin import Array
from litemux_gpu_cl.compiler.lowering import Operation
from litemux_gpu_cl.compiler.nodes import Node
from litemux_gpu_cl.compiler.tensors import view


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis. The first tap of output 0 is at `-before`."""

    outputs: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def taps_inside(self, length: int) -> Array:
        """For each output, how many taps are not padding."""
        at = (
            np.arange(self.outputs)[:, None] * self.stride
            + np.arange(self.taps) * self.dilation
            - self.before
        )
        return np.asarray(((at >= 0) & (at < length)).sum(1))


def sweeps(o: Operation, taps: tuple[int, ...]) -> tuple[Sweep, Sweep]:
    """The vertical and horizontal sweep that an op's options and shapes describe."""

    def along(axis: int, letter: str) -> Sweep:
        stride, dilation = o.options[f"stride_{letter}"], o.options.get(f"dilation_{letter}_factor", 1)
        outputs = o.output.shape[axis]
        reach = (outputs - 1) * stride + (taps[axis - 1] - 1) * dilation + 1
        return Sweep(outputs, taps[axis - 1], stride, dilation, max(reach - o.tensor(0).shape[axis], 0) // 2)

    return along(1, "h"), along(2, "w")


def windows(image: Node, down: Sweep, across: Sweep, fill: float) -> Node:
    """View (n, y, x, c) as (n, output y, output x, tap y, tap x, c)."""
    batch, _, _, channels = image.shape
    return view(
        image,
        (batch, down.outputs, across.outputs, down.taps, across.taps, channels),
        lambda n, y, x, i, j, c: (
            n,
            y * down.stride + i * down.dilation - down.before,
            x * across.stride + j * across.dilation - across.before,
            c,
        ),
        fill,
    )
