"""Dense, depthwise and transposed convolutions."""

import math
from collections.abc import Sequence

from litemux.plugin import Tensor
from litemux_gpu_cl.compiler.lowering import Operation, lowers
from litemux_gpu_cl.compiler.nodes import Node
from litemux_gpu_cl.compiler.tensors import pad_axis, reshape, strided, transpose, view
from litemux_gpu_cl.ops.products import Product
from litemux_gpu_cl.ops.quantization import FLOAT, require_float
from litemux_gpu_cl.ops.window import Sweep, sweeps, windows

WEIGHTED = "float32, int8, uint8; dynamic-range and int4 weights"


@lowers("CONV_2D", types=WEIGHTED)
def conv(o: Operation) -> Node:
    product = Product(o, rows=o.tensor(0).shape[0], symmetric=_has_one_scale(o.tensor(1)))
    return product.finish(_convolve(product, product.weights, sweeps(o, product.weights.shape[1:3])))


@lowers("CONV_3D", types=FLOAT)
def conv_3d(o: Operation) -> Node:
    require_float(o.tensor(1))
    product = Product(o)
    weights = transpose(product.weights, (4, 0, 1, 2, 3))
    return product.finish(_convolve(product, weights, sweeps(o, weights.shape[1:4])))


@lowers("DEPTHWISE_CONV_2D", types=WEIGHTED)
def depthwise_conv(o: Operation) -> Node:
    product = Product(o, rows=o.tensor(0).shape[0])
    _, height, width, channels = product.weights.shape
    image, multiplier = product.data, channels // product.data.shape[3]
    if multiplier > 1:
        image = view(image, (*image.shape[:3], channels), lambda n, y, x, c: (n, y, x, c // multiplier))
    taps = windows(image, sweeps(o, (height, width)), product.data_zero)
    shape = (height * width, channels)
    sums = product.multiply_channels(reshape(taps, (-1, *shape)), reshape(product.weights, shape), width)
    # In the picture's shape, so that a kernel of its own can tell which pixels are neighbours.
    return product.finish(reshape(sums, o.output.shape))


@lowers("TRANSPOSE_CONV", types="float32, int8, uint8")
def transpose_conv(o: Operation) -> Node:
    product = Product(o, (2, 1, 3), rows=o.tensor(2).shape[0])

    def trim(axis: int, stride: int) -> int:
        # The padding is that of the forward convolution from this op's output.
        length, taps = o.output.shape[axis], product.weights.shape[axis]
        steps = -(-length // stride) if o.options["padding"] == "SAME" else (length - taps) // stride + 1
        return max((steps - 1) * stride + taps - length, 0) // 2

    return _spread(o, product, trim(1, o.options["stride_h"]), trim(2, o.options["stride_w"]))


@lowers("Convolution2DTransposeBias", types=FLOAT)
def mediapipe_transpose_conv(o: Operation) -> Node:
    product = Product(o)

    def trim(axis: int, stride: int) -> int:
        full = stride * (product.data.shape[axis] - 1) + product.weights.shape[axis]
        return (full - o.output.shape[axis]) // 2

    return _spread(o, product, trim(1, o.options["stride_h"]), trim(2, o.options["stride_w"]))


def _has_one_scale(weights: Tensor) -> bool:
    return weights.quantization is not None and weights.quantization.scale.size == 1


def _convolve(product: Product, weights: Node, axes: Sequence[Sweep]) -> Node:
    """Return sums of shape (pixels, output channels)."""
    outputs, *window, channels = weights.shape
    groups = product.data.shape[-1] // channels
    taps = math.prod(window)
    image = product.data
    if groups == 1 and taps > 1:
        # Whole vectors per tap spare each channel its own index arithmetic.
        image, weights = (
            pad_axis(image, -1, 4, product.data_zero),
            pad_axis(weights, -1, 4, product.weights_zero),
        )
    patches = reshape(windows(image, axes, product.data_zero), (-1, taps, groups, weights.shape[-1]))
    left = reshape(transpose(patches, (2, 0, 1, 3)), (groups, patches.shape[0], -1))
    sums = product.multiply(left, reshape(weights, (groups, outputs // groups, -1)))
    return reshape(transpose(sums, (1, 0, 2)), (-1, outputs))


def _spread(o: Operation, product: Product, top: int, left: int) -> Node:
    """A transposed convolution is an ordinary one that makes each stride x stride block as channels."""
    rise, run = o.options["stride_h"], o.options["stride_w"]
    weights = pad_axis(pad_axis(product.weights, 1, rise, product.weights_zero), 2, run, product.weights_zero)
    outputs, height, width, channels = weights.shape
    height, width = height // rise, width // run
    phases = transpose(reshape(weights, (outputs, height, rise, width, run, channels)), (2, 4, 0, 1, 3, 5))
    batch, rows, columns, _ = o.output.shape
    down = Sweep(-(-(rows + top) // rise), height, dilation=-1)
    across = Sweep(-(-(columns + left) // run), width, dilation=-1)
    sums = _convolve(product, reshape(phases, (-1, height, width, channels)), (down, across))
    blocks = product.finish(reshape(sums, (batch, down.outputs, across.outputs, rise, run, outputs)))
    image = reshape(transpose(blocks, (0, 1, 3, 2, 4, 5)), (batch, down.outputs * rise, -1, outputs))
    return strided(image, [range(batch), range(top, top + rows), range(left, left + columns), range(outputs)])
