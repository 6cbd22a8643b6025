"""MediaPipe's ops that warp pictures and landmarks."""

import numpy as np

from litemux_gpu_cl.compiler.emitter import Cursor
from litemux_gpu_cl.compiler.index import ZERO, Coordinates
from litemux_gpu_cl.compiler.lowering import Operation, Refusal, lowers
from litemux_gpu_cl.compiler.nodes import FLOAT32, Constant, Map, Node
from litemux_gpu_cl.compiler.tensors import apply, concatenate, positions, reduce, reshape, take
from litemux_gpu_cl.ops import quantization as q
from litemux_gpu_cl.ops.resize import Between, blend


@lowers("Resampler", types=q.FLOAT)
def resample(o: Operation) -> Node:
    q.require_float(o.tensor(0))
    return _sample(o, take(o.input(1), 3, 0, 1), take(o.input(1), 3, 1, 2))


@lowers("TransformTensorBilinear", types=q.FLOAT)
def transform_tensor(o: Operation) -> Node:
    _require_version_2(o)
    _, height, width, _ = o.tensor(0).shape
    rows, columns = (
        reshape(positions(size), shape)
        for size, shape in zip(o.output.shape[1:3], [(1, -1, 1, 1), (-1, 1)], strict=True)
    )
    centres = [apply("{0} + 0.5f", node, dtype=FLOAT32) for node in (columns, rows)]
    u, v = (apply("{0} - 0.5f", node) for node in _transform(o.input(1), *centres))
    inside = f"{{1}} >= 0.0f && {{1}} <= {width - 1} && {{2}} >= 0.0f && {{2}} <= {height - 1}"
    return apply(inside + " ? {0} : 0.0f", _sample(o, u, v), u, v)


@lowers("TransformLandmarks", types=q.FLOAT)
def transform_landmarks(o: Operation) -> Node:
    _require_version_2(o)
    points = o.input(0)
    x, y, *rest = (take(points, -1, axis, axis + 1) for axis in range(points.shape[-1]))
    return concatenate([*_transform(o.input(1), x, y), *rest], -1)


@lowers("Landmarks2TransformMatrix", types=q.FLOAT)
def landmarks_to_matrix(o: Operation) -> Node:
    _require_version_2(o)
    options, points = o.options, reshape(o.input(0), (-1, 3))
    subset = [int(index) for index in options["subset_idxs"]]
    if not all(
        0 <= i < points.shape[0]
        for i in [*subset, options["left_rotation_idx"], options["right_rotation_idx"]]
    ):
        raise Refusal("a landmark index is out of range")
    chosen = Constant(np.array(subset, np.int32))

    def coordinate(axis: int) -> Node:
        def compute(cursor: Cursor, at: Coordinates) -> str:
            return cursor.read(
                points, (cursor.index(cursor.read(chosen, at), 0, points.shape[0]), ZERO + axis)
            )

        return Map(chosen.shape, FLOAT32, [points], compute=compute)

    left, right = (_elements(points, 3 * options[f"{side}_rotation_idx"], 2) for side in ("left", "right"))
    angle = apply(
        "{0} - atan2({4} - {2}, {3} - {1})", float(options["target_rotation_radians"]), *left, *right
    )
    cos, sin = apply("cos({0})", angle), apply("sin({0})", angle)
    x, y = coordinate(0), coordinate(1)
    turned = [
        reshape(apply(s, x, y, cos, sin), (1, -1)) for s in ("{0} * {2} - {1} * {3}", "{0} * {3} + {1} * {2}")
    ]
    ends = reduce(concatenate([*turned, *(apply("-{0}", node) for node in turned)], 0), [1], "max")
    most_x, most_y, negated_x, negated_y = _elements(ends, 0, 4)
    width, height = options["output_width"], options["output_height"]
    wide = apply("({0} + {1}) * {2}", most_x, negated_x, options["scale_x"] / width)
    tall = apply("({0} + {1}) * {2}", most_y, negated_y, options["scale_y"] / height)
    # The corner of the crop, in the turned frame.
    corner_x = apply("({0} - {1} - {2} * {3}) * 0.5f", most_x, negated_x, wide, float(width))
    corner_y = apply("({0} - {1} - {2} * {3}) * 0.5f", most_y, negated_y, tall, float(height))
    rows = [
        ("{0} * {2}", "{1} * {3}", "0.0f", "{0} * {4} + {1} * {5}"),
        ("-{1} * {2}", "{0} * {3}", "0.0f", "{0} * {5} - {1} * {4}"),
    ]
    upper = [apply(snippet, cos, sin, wide, tall, corner_x, corner_y) for row in rows for snippet in row]
    return concatenate([*upper, Constant(np.eye(4, dtype=np.float32)[2:].ravel())], 0)


def _require_version_2(o: Operation) -> None:
    q.require_float(o.tensor(0))
    if o.op.version != 2:
        raise Refusal("only version 2 of this op is supported")


def _elements(node: Node, start: int, count: int) -> list[Node]:
    return [take(reshape(node, (-1,)), 0, i, i + 1) for i in range(start, start + count)]


def _transform(matrix: Node, x: Node, y: Node) -> list[Node]:
    return [apply("{0} * {4} + {1} * {5} + {3}", *_elements(matrix, 4 * row, 4), x, y) for row in (0, 1)]


def _sample(o: Operation, columns: Node, rows: Node) -> Node:
    """Sample input 0 at positions of shape (n, y, x, 1)."""
    image = o.input(0)

    def neighbours(cursor: Cursor, at: Coordinates) -> tuple[Between, Between]:
        def along(node: Node, length: int) -> Between:
            position = cursor.let(FLOAT32, f"clamp({cursor.read(node, (*at[:3], ZERO))}, -2.0f, {length}.0f)")
            low = cursor.index(f"floor({position})", -2, length + 1)
            weight = cursor.let(FLOAT32, f"{position} - floor({position})")
            return Between(low, low + 1, cursor.let(FLOAT32, f"1.0f - {weight}"), weight)

        return along(rows, image.shape[1]), along(columns, image.shape[2])

    return blend(image, [columns, rows], o.output.shape, FLOAT32, neighbours)
