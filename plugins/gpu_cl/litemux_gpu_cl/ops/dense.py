"""Fully connected layers and batched matrix products."""

import math

import numpy as np

from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import Node
from litemux_gpu_cl.compiler.tensors import broadcast, reshape, transpose
from litemux_gpu_cl.ops.convolution import WEIGHTED
from litemux_gpu_cl.ops.products import Product


@lowers("FULLY_CONNECTED", types=WEIGHTED + ", also block-wise")
def fully_connected(o: Operation) -> Node:
    if o.options.get("weights_format", "DEFAULT") != "DEFAULT":
        raise Refusal("shuffled weights are not supported")
    columns, depth = o.tensor(1).shape
    layout = o.tensor(1).quantization
    asymmetric = o.options.get("asymmetric_quantize_inputs") or (layout and layout.block_size)
    product = Product(o, rows=o.tensor(0).size // depth, symmetric=not asymmetric)
    sums = product.multiply(
        reshape(product.data, (1, -1, depth)), reshape(product.weights, (1, columns, depth))
    )
    return product.finish(sums, "as_double")


@lowers("BATCH_MATMUL", types="float32, int8; dynamic-range weights")
def batch_matmul(o: Operation) -> Node:
    if o.options["adj_x"] and o.tensor(0).dtype != o.tensor(1).dtype:
        raise Refusal("a transposed input with dynamic-range weights is not supported")
    rows = math.prod(o.tensor(0).shape[:-1])
    product = Product(o, rows=rows, symmetric=not o.options.get("asymmetric_quantize_inputs"))
    left = _swap(product.data) if o.options["adj_x"] else product.data
    right = product.weights if o.options["adj_y"] else _swap(product.weights)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    depth = left.shape[-1]
    if math.prod(right.shape[:-2]) == 1:
        left, right = reshape(left, (1, -1, depth)), reshape(right, (1, -1, depth))
    else:
        left, right = (
            reshape(broadcast(n, batch + n.shape[-2:]), (-1, *n.shape[-2:])) for n in (left, right)
        )
    return product.finish(product.multiply(left, right))


def _swap(node: Node) -> Node:
    *leading, rows, columns = range(len(node.shape))
    return transpose(node, (*leading, columns, rows))
