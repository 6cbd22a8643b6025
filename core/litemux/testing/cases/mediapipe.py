"""MediaPipe's custom ops."""

from typing import Any

import numpy as np

from litemux.testing.cases.case import F, X, fused, row, strides, window

MATRIX = np.eye(4, dtype=np.float32)[None]
MATRIX[0, :2] = [[0.83, -0.41, 0, 1.7], [0.37, 1.13, 0, -1.9]]
REGION: dict[str, Any] = {
    "subset_idxs": [1, 4, 5, 9],
    "left_rotation_idx": 2,
    "right_rotation_idx": 7,
    "target_rotation_radians": 0.25,
    "output_height": 12,
    "output_width": 16,
    "scale_x": 1.5,
    "scale_y": 1.25,
}

ROWS = [
    *(
        row(
            "Convolution2DTransposeBias",
            F,
            X(*shape),
            X(3, *kernel, shape[3], const=True),
            X(3, const=True),
            padding=padding,
            **strides(*stride),
        )
        for shape, kernel, stride, padding in [
            ((1, 4, 6, 8), (2, 2), (2, 2), "SAME"),
            ((1, 5, 4, 3), (3, 3), (2, 2), "SAME"),
            ((2, 3, 4, 2), (4, 3), (3, 1), "VALID"),
        ]
    ),
    *(
        row("MaxPoolingWithArgmax2D", F, X(*shape, low=-4, high=1.5, step=0.5), outputs=2, **options)
        for shape, options in [
            ((1, 6, 8, 4), {"padding": "SAME", **window(2, 2), **strides(2, 2)}),
            ((1, 7, 5, 3), {"padding": "SAME", **window(3, 2), **strides(2, 1)}),
            ((2, 7, 8, 2), {"padding": "VALID", **window(2, 3), **strides(3, 2), **fused("RELU_N1_TO_1")}),
        ]
    ),
    *(
        row(
            "MaxUnpooling2D",
            F,
            X(*shape),
            X(*shape, low=0, high=h * w - 0.1),
            padding="SAME",
            **window(h, w),
            **strides(h, w),
        )
        for shape, h, w in [((1, 3, 4, 4), 2, 2), ((2, 3, 2, 3), 3, 2)]
    ),
    row("Resampler", F, X(1, 5, 6, 4), X(1, 5, 6, 2, low=-2, high=7)),
    row("Resampler", F, X(2, 4, 3, 3), X(2, 4, 3, 2, low=-1.5, high=4, step=0.5)),
    row("TransformTensorBilinear", F, X(1, 9, 8, 5), MATRIX, output_height=7, output_width=10),
    row(
        "TransformTensorBilinear",
        F,
        X(1, 8, 8, 4),
        X(1, 4, 4, low=0, high=1),
        output_height=6,
        output_width=6,
    ),
    *(row("TransformLandmarks", F, X(1, 11, dimensions), X(1, 4, 4)) for dimensions in (2, 3)),
    row("Landmarks2TransformMatrix", F, X(1, 10, 3, low=0, high=40), **REGION),
]
