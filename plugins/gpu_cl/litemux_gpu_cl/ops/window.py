"""The sliding window of convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litemux.plugin import Array
from litemux_gpu_cl.compiler.index import Coordinates, Index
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


def sweeps(o: Operation, taps: tuple[int, ...]) -> list[Sweep]:
    """The sweep along each spatial axis that an op's options and shapes describe."""

    def along(axis: int, letter: str) -> Sweep:
        stride, dilation = o.options[f"stride_{letter}"], o.options.get(f"dilation_{letter}_factor", 1)
        outputs = o.output.shape[axis]
        reach = (outputs - 1) * stride + (taps[axis - 1] - 1) * dilation + 1
        return Sweep(outputs, taps[axis - 1], stride, dilation, max(reach - o.tensor(0).shape[axis], 0) // 2)

    return [along(axis, letter) for axis, letter in enumerate("dhw"[-len(taps) :], 1)]


def windows(image: Node, axes: Sequence[Sweep], fill: float) -> Node:
    """View (n, y, x, c) as (n, output y, output x, tap y, tap x, c), and likewise for more axes."""

    def locate(n: Index, *at: Index) -> Coordinates:
        moves = zip(axes, at, at[len(axes) :], strict=False)
        return n, *(i * s.stride + tap * s.dilation - s.before for s, i, tap in moves), at[-1]

    shape = (image.shape[0], *(s.outputs for s in axes), *(s.taps for s in axes), image.shape[-1])
    return view(image, shape, locate, fill)
