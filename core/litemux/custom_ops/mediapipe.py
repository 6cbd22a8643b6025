"""MediaPipe's seven custom ops. All tensors are float32, and images are NHWC."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from litemux.custom_ops.runner import CustomOp
from litemux.graph.ir import ACTIVATION_RANGES, Array, Shape

Options = dict[str, Any]
Pair = tuple[int, int]  # height, width

_LARGEST_WINDOW = 1024  # each pixel of which takes a pass over the image


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"it needs {what}")


def _pair(options: Options, height: str, width: str) -> Pair:
    _require(min(options[height], options[width]) > 0, f"a positive {height} and {width}")
    return options[height], options[width]


def _strides(options: Options) -> Pair:
    return _pair(options, "stride_h", "stride_w")


def _window(options: Options) -> Pair:
    window = _pair(options, "filter_height", "filter_width")
    _require(math.prod(window) <= _LARGEST_WINDOW, f"a window of at most {_LARGEST_WINDOW:,} pixels")
    return window


def _output_size(options: Options) -> Pair:
    return _pair(options, "output_height", "output_width")


def _taps(canvas: Array, window: Shape, strides: Pair, size: Shape) -> Iterator[Array]:
    """For each place in a window, in row order, a view of the `size` pixels that it meets."""
    for a, b in np.ndindex(*window):
        yield canvas[:, a :: strides[0], b :: strides[1]][:, : size[0], : size[1]]


def _reach(size: Shape, window: Shape, strides: Pair) -> list[int]:
    """The height and width that `size` windows cover."""
    return [(n - 1) * s + k for n, k, s in zip(size, window, strides, strict=True)]


def transposed_convolution_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    (batch, height, width, depth), (channels, kh, kw, kernel_depth), bias = shapes
    _require(kernel_depth == depth and bias == (channels,), "weights and a bias that match its input")
    size = _reach((height, width), (kh, kw), _strides(options))
    if options["padding"] == "SAME":
        axes = zip(size, (height, width), (kh, kw), _strides(options), strict=True)
        size = [full - max(0, k - 1 - (n - 1) % s) for full, n, k, s in axes]
    return [(batch, *size, channels)]


def transposed_convolution(inputs: list[Array], options: Options) -> Array:
    x, weights, bias = inputs
    ((batch, height, width, channels),) = transposed_convolution_shapes([a.shape for a in inputs], options)
    window, strides = weights.shape[1:3], _strides(options)
    full = _reach(x.shape[1:3], window, strides)
    canvas = np.empty((batch, *full, channels), np.float32)
    canvas[:] = bias
    kernels = weights.reshape(channels, -1, x.shape[3]).transpose(1, 2, 0)
    for tap, kernel in zip(_taps(canvas, window, strides, x.shape[1:3]), kernels, strict=True):
        tap += (x.reshape(-1, x.shape[3]) @ kernel).reshape(tap.shape)
    top, left = (full[0] - height) // 2, (full[1] - width) // 2
    return canvas[:, top : top + height, left : left + width]


def pooling_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    ((batch, height, width, channels),) = shapes
    axes = zip((height, width), _window(options), _strides(options), strict=True)
    size = [(n - (1 if options["padding"] == "SAME" else k)) // s + 1 for n, k, s in axes]
    return [(batch, *size, channels)] * 2


def max_pooling_with_argmax(inputs: list[Array], options: Options) -> list[Array]:
    (x,) = inputs
    shape = pooling_shapes([x.shape], options)[0]
    window, strides = _window(options), _strides(options)
    excess = np.maximum(np.subtract(_reach(shape[1:3], window, strides), x.shape[1:3]), 0)
    padded = np.pad(x, [(0, 0), *((e // 2, e - e // 2) for e in excess), (0, 0)], constant_values=-np.inf)
    values, indices = np.full(shape, -np.inf, np.float32), np.full(shape, 0.1, np.float32)
    for place, tap in enumerate(_taps(padded, window, strides, shape[1:3])):
        indices = np.where(tap > values, np.float32(place + 0.1), indices)  # 0.1 survives truncation
        np.fmax(values, tap, out=values)
    return [values.clip(*ACTIVATION_RANGES[options["fused_activation_function"]]), indices]


def unpooling_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    (batch, height, width, channels), indices = shapes
    _require(indices == shapes[0] and all(_strides(options)), "one index for each value")
    kh, kw = _window(options)
    return [(batch, height * kh, width * kw, channels)]


def max_unpooling(inputs: list[Array], options: Options) -> Array:
    values, indices = inputs
    (shape,) = unpooling_shapes([values.shape, indices.shape], options)
    (kh, kw), (sh, sw) = _window(options), _strides(options)
    n, i, j, c = np.ix_(*map(np.arange, values.shape))
    a, b = np.divmod(np.nan_to_num(indices).clip(-1, 2**30).astype(np.int64), kw)
    rows = i * sh + a - max(0, (values.shape[1] - 1) * (sh - kh)) // 2
    columns = j * sw + b - max(0, (values.shape[2] - 1) * (sw - kw)) // 2
    # MediaPipe checks no bounds here. We drop what falls outside its window or the output.
    inside = (a >= 0) & (a < kh) & (rows >= 0) & (rows < shape[1]) & (columns >= 0) & (columns < shape[2])
    out = np.zeros(math.prod(shape), np.float32)
    out[(((n * shape[1] + rows) * shape[2] + columns) * shape[3] + c)[inside]] = values[inside]
    return out.reshape(shape)


def _sample(images: Array, u: Array, v: Array) -> Array:
    """Bilinear samples at columns `u` and rows `v`, both [N, H, W]. Pixels outside count as 0."""
    batch, height, width, channels = images.shape
    pixels = images.reshape(-1, channels)
    first = np.arange(batch).reshape(-1, 1, 1) * (height * width)
    out = np.zeros((*u.shape, channels), np.float32)
    columns = _neighbours(u, width)
    for row, row_weight in _neighbours(v, height):
        for column, column_weight in columns:
            out += pixels.take(first + row * width + column, axis=0) * (row_weight * column_weight)[..., None]
    return out


def _neighbours(position: Array, size: int) -> list[tuple[Array, Array]]:
    """The index and weight of the pixels on either side."""
    position = np.fmin(np.fmax(position, -1), size)  # also takes NaN outside
    low = np.floor(position)
    sides = ((low, 1 - (position - low)), (low + 1, position - low))
    return [
        (at.clip(0, size - 1).astype(np.intp), weight * ((at >= 0) & (at < size))) for at, weight in sides
    ]


def resampler_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    (batch, _, _, channels), (warp_batch, height, width, two) = shapes
    _require(warp_batch == batch and two == 2, "a warp of shape [N, H, W, 2]")
    return [(batch, height, width, channels)]


def resampler(inputs: list[Array], options: Options) -> Array:
    images, warp = inputs
    return _sample(images, warp[..., 0], warp[..., 1])


def transform_tensor_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    (batch, _, _, channels), matrix = shapes
    _require(batch == 1 and math.prod(matrix) == 16, "one image and one 4x4 matrix")
    return [(1, *_output_size(options), channels)]


def transform_tensor(inputs: list[Array], options: Options) -> Array:
    image, matrix = inputs
    i, j = np.indices(_output_size(options), np.float32, sparse=True)
    half = np.float32(0.5)
    u, v = (
        (m[0] * j + m[1] * i + (m[3] + ((m[0] * half + m[1] * half) - half)))[None]
        for m in matrix.reshape(4, 4)[:2]
    )
    inside = (u >= 0) & (u <= image.shape[2] - 1) & (v >= 0) & (v <= image.shape[1] - 1)
    return _sample(image, np.where(inside, u, -1), v)


def transform_landmarks_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    (batch, _, dimensions), matrix = shapes
    _require(
        batch == 1 and dimensions in (2, 3) and math.prod(matrix) == 16, "[1, K, 2 or 3] and a 4x4 matrix"
    )
    return shapes[:1]


def transform_landmarks(inputs: list[Array], options: Options) -> Array:
    points, matrix = inputs[0].copy(), inputs[1].reshape(4, 4)
    points[..., :2] = points[..., :2] @ matrix[:2, :2].T + matrix[:2, 3]
    return points


def landmarks_to_matrix_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    (points,) = shapes
    used = [*options["subset_idxs"], options["left_rotation_idx"], options["right_rotation_idx"]]
    in_range = all(isinstance(index, int) and 0 <= index < math.prod(points) // 3 for index in used)
    _require(len(used) > 2 and in_range and math.prod(points) % 3 == 0, "indices of its 3-D points")
    numbers = (
        *_output_size(options),
        *(options[k] for k in ("scale_x", "scale_y", "target_rotation_radians")),
    )
    _require(all(map(math.isfinite, numbers)), "finite options")
    return [(1, 4, 4)]


def landmarks_to_matrix(inputs: list[Array], options: Options) -> Array:
    points = inputs[0].reshape(-1, 3)[:, :2]
    dx, dy = (points[options["right_rotation_idx"]] - points[options["left_rotation_idx"]]).tolist()
    angle = options["target_rotation_radians"] - math.atan2(dy, dx)
    undo = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    rotated = points[list(options["subset_idxs"])] @ undo
    low, high = rotated.min(axis=0), rotated.max(axis=0)
    size = np.array(_output_size(options)[::-1])
    linear = undo * ((high - low) * (options["scale_x"], options["scale_y"]) / size)
    matrix = np.eye(4, dtype=np.float32)
    matrix[:2, :2] = linear
    matrix[:2, 3] = (undo @ (low + high) - linear @ size) / 2
    return matrix[None]


# Version 1 of the last three has other maths.
MEDIAPIPE_OPS = {
    name: CustomOp(function, shapes, {version}, "float32")
    for name, function, shapes, version in [
        ("Convolution2DTransposeBias", transposed_convolution, transposed_convolution_shapes, 1),
        ("MaxPoolingWithArgmax2D", max_pooling_with_argmax, pooling_shapes, 1),
        ("MaxUnpooling2D", max_unpooling, unpooling_shapes, 1),
        ("Resampler", resampler, resampler_shapes, 1),
        ("TransformTensorBilinear", transform_tensor, transform_tensor_shapes, 2),
        ("TransformLandmarks", transform_landmarks, transform_landmarks_shapes, 2),
        ("Landmarks2TransformMatrix", landmarks_to_matrix, landmarks_to_matrix_shapes, 2),
    ]
}
