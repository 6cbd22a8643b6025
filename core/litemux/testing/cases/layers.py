"""Convolutions, matrix products, pooling and resizing."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from litemux.graph.ir import constant
from litemux.testing.builder import Builder
from litemux.testing.cases.case import F8, FQ, Case, F, X, fused, layer, row, strides, window

CONV, DEPTHWISE, DENSE, TRANSPOSED = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"
IMAGE = X(2, 9, 11, 5)
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
RESIZE_MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def _sparse_convolution(builder: Builder) -> None:
    """Weights compressed along their last axis, as the converter stores pruned layers."""
    dense = builder.rng.uniform(-1, 1, (6, 1, 1, 8)).astype(np.float32)
    dense[np.abs(dense) < 0.6] = 0
    segments, indices = np.cumsum([0, *np.count_nonzero(dense, axis=3).ravel()]), np.nonzero(dense)[3]
    kind = tflite.SparseIndexVector.Int32Vector
    last = tflite.DimensionMetadataT(tflite.DimensionType.SPARSE_CSR, 0, kind, None, kind)
    last.arraySegments, last.arrayIndices = (tflite.Int32VectorT(v.tolist()) for v in (segments, indices))
    levels = [*(tflite.DimensionMetadataT(denseSize=size) for size in dense.shape[:3]), last]
    stored = tflite.SparsityParametersT([0, 1, 2, 3], None, levels), dense[dense != 0].view(np.uint8)
    weights = builder.op("DENSIFY", replace(constant("weights", dense), sparse=stored), shape=dense.shape)
    builder.op(CONV, builder.input((1, 4, 5, 8)), weights, builder.random([6]), **strides(1, 1))


ROWS = [
    layer(CONV, FQ, (1, 8, 8, 16), (24, 1, 1, 16)),
    layer(CONV, FQ, (2, 9, 11, 3), (7, 3, 3, 3), **strides(2, 2), activation="RELU6"),
    layer(CONV, FQ, (1, 10, 7, 5), (6, 2, 3, 5), **strides(3, 1), padding="VALID", activation="RELU"),
    layer(CONV, F8, (1, 12, 13, 4), (8, 3, 3, 4), dilation_h_factor=2, dilation_w_factor=3),
    layer(CONV, F8, (2, 6, 5, 12), (9, 3, 3, 4), activation="RELU_N1_TO_1"),  # three groups
    layer(CONV, F8, (1, 7, 7, 8), (8, 1, 1, 8), **strides(2, 2)),
    layer(CONV, F8, (1, 3, 3, 130), (33, 3, 3, 130), padding="VALID"),
    layer(CONV, F, (1, 2, 3, 1), (1, 5, 5, 1)),
    layer(CONV, F, (1, 5, 6, 8), (4, 3, 3, 8), weights="float16"),
    layer(CONV, "int8", (1, 5, 6, 8), (5, 3, 3, 8), per_channel=False),
    layer(CONV, "int8", (1, 5, 6, 8), (6, 3, 3, 8), weights="int4"),
    *(layer(CONV, F, (2, 5, 6, 8), (5, 3, 3, 8), weights="int8", per_channel=flag) for flag in (True, False)),
    row(CONV, F, IMAGE, X(4, 3, 2, 5), X(4), **strides(1, 2)),
    [Case("DENSIFY-float32", "DENSIFY", _sparse_convolution)],
    layer(DEPTHWISE, FQ, (1, 9, 9, 16), (1, 3, 3, 16), depth_multiplier=1, activation="RELU6"),
    layer(DEPTHWISE, FQ, (2, 10, 7, 3), (1, 5, 3, 6), depth_multiplier=2, **strides(2, 1)),
    layer(
        DEPTHWISE,
        F8,
        (1, 11, 12, 5),
        (1, 3, 2, 5),
        depth_multiplier=1,
        dilation_h_factor=3,
        dilation_w_factor=2,
    ),
    layer(DEPTHWISE, F8, (1, 8, 9, 1), (1, 4, 4, 8), depth_multiplier=8, **strides(2, 2), padding="VALID"),
    layer(DEPTHWISE, "int8", (1, 5, 5, 7), (1, 3, 3, 7), depth_multiplier=1, per_channel=False),
    layer(DEPTHWISE, F, (2, 5, 5, 8), (1, 3, 3, 8), depth_multiplier=1, weights="int8"),
    layer(TRANSPOSED, FQ, (1, 4, 5, 6), (5, 3, 3, 6), **strides(2, 2), output_size=(8, 10)),
    layer(TRANSPOSED, F8, (2, 4, 3, 3), (4, 2, 4, 3), **strides(2, 3), padding="VALID", output_size=(8, 10)),
    layer(TRANSPOSED, F8, (1, 4, 4, 8), (3, 4, 4, 8), **strides(2, 2), output_size=(7, 7), activation="RELU"),
    layer(TRANSPOSED, F, (1, 3, 3, 4), (4, 1, 2, 4), **strides(3, 1), output_size=(9, 3), bias=False),
    layer(DENSE, FQ, (1, 300), (37, 300)),
    layer(DENSE, FQ, (5, 19), (8, 19), activation="RELU", per_channel=False),
    layer(DENSE, F8, (2, 3, 16), (10, 16), keep_num_dims=True, bias=False, activation="RELU6"),
    layer(DENSE, F8, (2, 3, 2, 4), (5, 12), activation="RELU_N1_TO_1"),
    layer(DENSE, F, (3, 64), (12, 64), weights="int8", per_channel=False),
    layer(DENSE, F, (3, 64), (12, 64), weights="int8", asymmetric_quantize_inputs=True),
    layer(DENSE, F8, (3, 64), (12, 64), weights="int4"),
    layer(DENSE, F, (3, 128), (16, 128), weights="int4", block_size=32),
    row(DENSE, F, X(4, 9), X(6, 9), None),
    row("BATCH_MATMUL", F8, X(2, 5, 19), X(2, 19, 7, low=-0.4, high=0.4)),
    row("BATCH_MATMUL", F, X(3, 8, 5), X(8, 6, const=True), adj_x=True),
    row("BATCH_MATMUL", F8, X(2, 1, 4, 9), X(3, 5, 9, low=-0.5, high=0.6), adj_y=True),
    row("BATCH_MATMUL", F, X(6, 3), X(2, 1, 2, 4, 6), adj_x=True, adj_y=True),
    *(row(op, FQ, IMAGE, **window(3, 3), **strides(2, 2)) for op in POOLS),
    *(
        row(
            op,
            F8,
            X(2, 9, 11, 5, low=-4, high=1.5),
            **window(2, 4),
            **strides(3, 1),
            padding="VALID",
            **fused("RELU_N1_TO_1"),
        )
        for op in POOLS
    ),
    *(row(op, FQ, X(1, 7, 7, 24), **window(7, 7), **strides(1, 1), padding="VALID") for op in POOLS),
    *(row(op, F, X(1, 3, 4, 8), **window(5, 6), **strides(1, 1), **fused("RELU6")) for op in POOLS),
    *(
        row(op, dtypes, X(2, 5, 7, 3), size, **mode)
        for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for mode in RESIZE_MODES
        for dtypes, size in ((FQ, [13, 14]), (F, [3, 1]))
    ),
    row("RESIZE_NEAREST_NEIGHBOR", F, X(1, 4, 6, 4), [7, 4], align_corners=True, half_pixel_centers=True),
]
