"""Lays a product's weights out as local memory will hold them, so that staging is one straight copy."""

import numpy as np

from litemux_gpu_cl.compiler.nodes import Constant, DType, Matmul
from litemux_gpu_cl.kernels.matmul_tiling import MatmulTiling


def pack(anchor: Matmul, element: DType, t: MatmulTiling, lanes: int) -> Constant:
    right = anchor.inputs[1]
    assert isinstance(right, Constant)
    weights = right.data.astype(element if element.kind == "f" else right.dtype, copy=False)
    groups, columns, depth = weights.shape
    widths = [(0, 0), (0, -columns % t.columns), (0, -depth % (4 * t.depth // weights.itemsize))]
    words = np.ascontiguousarray(np.pad(weights, widths, constant_values=anchor.right_zero)).view(np.int32)
    chunks = words.shape[2] // t.depth
    if t.on_tensor_cores and not t.passes:
        # A thread gets two columns from each block of eight. In this order, they make up whole vectors.
        workers, vectors = t.columns // t.worker_columns, t.worker_columns // (4 * lanes)
        words = words.reshape(-1, workers, vectors, 4, lanes // 2, 2, chunks * t.depth).transpose(
            0, 2, 4, 1, 3, 5, 6
        )
    tiles = words.reshape(groups, -1, t.columns, chunks, t.depth // 4, 4).transpose(0, 1, 3, 5, 4, 2)
    planes = tiles.reshape(-1, t.depth // 4 * t.columns)
    return Constant(np.pad(planes, [(0, 0), (0, t.right_plane - planes.shape[1])]))
