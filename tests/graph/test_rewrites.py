import numpy as np
import pytest

from litemux.graph.reader import read
from litemux.graph.reference import run_reference
from litemux.graph.rewrites import optimize, optimize_for_cpu
from litemux.graph.shapes import resolve
from litemux.testing import Builder, distance, oracle, random_graph

TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def rewritten(b, *outputs, optimize=optimize):
    """The types of the ops that are left, once the results are seen to be the same."""
    graph = b.graph(*outputs)
    result = optimize(resolve(graph))
    assert [t.name for t in result.outputs] == [t.name for t in outputs]
    for tensor, found, expected in zip(
        outputs, oracle(result, b.inputs), oracle(graph, b.inputs), strict=True
    ):
        assert distance(found, expected) <= (0 if tensor.quantization else 1e-5)
    return [op.type for op in result.ops]


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_keep_their_results(seed):
    b, outputs = random_graph(seed)
    assert rewritten(b, *outputs)
    assert rewritten(b, *outputs, optimize=optimize_for_cpu)


def test_no_ops_and_dead_ops_go():
    b = Builder()
    x = b.input((1, 4, 4, 2))
    b.op("EXP", x)
    x = b.op("RESHAPE", b.op("RESHAPE", b.op("MUL", x, 1.0), [32]), x.shape)
    x = b.op("RESIZE_BILINEAR", b.op("PAD", x, [[0, 0]] * 4), [4, 4])
    assert rewritten(b, b.op("TANH", x)) == ["TANH"]


def test_ops_that_only_look_idle_stay():
    b = Builder()
    x = b.input((3, 3))
    outputs = (
        b.op("STRIDED_SLICE", x, [0, 0], [0, 0], [1, -1], begin_mask=3, end_mask=3),
        b.op("TRANSPOSE", x, [1, 0]),
        b.op("ADD", x, 0.0, fused_activation_function="RELU"),
        b.op("MUL", x, np.ones((2, 3, 3), np.float32)),
    )
    assert rewritten(b, *outputs) == ["STRIDED_SLICE", "TRANSPOSE", "ADD", "MUL"]


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize(
    ("stride", "amounts", "folds"),
    [(1, [1, 1], True), (2, [0, 1], True), (2, [1, 1], False), (1, [2, 0], False), (1, [1, 2], False)],
)
def test_padding_folds_only_where_same_expresses_it(dtype, stride, amounts, folds):
    b = Builder()
    padded = b.op("PAD", b.input((1, 8, 6, 3), dtype), [[0, 0], amounts, amounts, [0, 0]])
    assert (
        rewritten(b, b.depthwise(padded, 3, stride, padding="VALID")) == ["PAD", "DEPTHWISE_CONV_2D"][folds:]
    )


@pytest.mark.parametrize("layer", [Builder.conv, Builder.depthwise, Builder.dense])
def test_batch_norm_and_activation_fold_into_a_layer(layer):
    b = Builder()
    y = layer(b, b.input((1, 5, 5, 3)), 3)
    y = b.op("SUB", b.op("MUL", b.random([3]), y), b.random([3]))
    y = b.op("RELU6", b.op("DIV", y, 0.5))
    assert len(rewritten(b, y)) == 1
    assert optimize(resolve(b.graph(y))).ops[0].sources == (0, 1, 2, 3, 4)


def test_layer_is_kept_when_shared_quantized_or_activated():
    b = Builder()
    shared = b.conv(b.input((1, 4, 4, 4)), 4)
    clipped = b.conv(shared, 4, activation="RELU")
    quantized = b.conv(b.input((1, 4, 4, 4), "int8"), 4)
    per_column = b.op("MUL", b.conv(shared, 4), b.random([4, 1]))
    outputs = b.op("RELU", shared), b.op("ADD", clipped, -1.0), b.op("RELU", quantized), per_column
    assert len(rewritten(b, *outputs)) == len(b.ops)


BETWEEN_TRANSPOSES = {
    "silu": lambda b, x: b.op("MUL", x, b.op("LOGISTIC", x)),
    "constant": lambda b, x: b.op("ADD", x, b.random([3, 1, 1], x.dtype)),
    "gate": lambda b, x: b.op("MUL", b.input((2, 3, 1, 1), x.dtype), x),
    "pad": lambda b, x: b.op("PAD", x, [[0, 0], [1, 0], [0, 2], [3, 1]]),
    "concatenation": lambda b, x: b.op("CONCATENATION", x, x, axis=-3),
    "slice": lambda b, x: b.op("SLICE", x, [0, 1, 2, 0], [1, 2, -1, 3]),
    "strided": lambda b, x: b.op(
        "STRIDED_SLICE", x, [0, 1, 2, 1], [2, 2, 4, 0], [1, 1, 1, 2], begin_mask=2, end_mask=8
    ),
    "split": lambda b, x: b.multi_op("SPLIT", 2, -1, x, num_splits=2)[1],
    "split_v": lambda b, x: b.multi_op("SPLIT_V", 2, x, [1, 2], 1, num_splits=2)[1],
}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("between", BETWEEN_TRANSPOSES)
def test_transposes_cancel(between, dtype):
    b = Builder()
    x = BETWEEN_TRANSPOSES[between](b, b.op("TRANSPOSE", b.input((2, 5, 6, 3), dtype), TO_FIRST))
    assert "TRANSPOSE" not in rewritten(b, b.conv(b.op("TRANSPOSE", x, TO_LAST), 2))


@pytest.mark.parametrize(("axes", "left"), [([2, -1], 0), ([1], 0), ([0, 2], 1), ([0, 1, 2, 3], 0)])
def test_transposes_sink_through_reductions(axes, left):
    b = Builder()
    x = b.op("TRANSPOSE", b.input((2, 5, 6, 3)), TO_FIRST)
    assert rewritten(b, b.op("MEAN", x, axes)).count("TRANSPOSE") == left


def test_transpose_is_not_multiplied():
    b = Builder()
    x = b.op("TRANSPOSE", b.input((2, 5, 6, 3)), TO_FIRST)
    assert rewritten(b, b.op("TANH", x), b.op("EXP", x)) == ["TRANSPOSE", "TANH", "EXP"]


@pytest.mark.parametrize("name", ["yolox_nano_float16", "yolox_nano_dynamic_range"])
def test_converter_s_transposes_cancel_in_a_real_model(test_data, name):
    graph = read((test_data / f"models/{name}.tflite").read_bytes()).graphs[0]
    result = optimize(resolve(graph))
    assert sum(op.type == "TRANSPOSE" for op in result.ops) <= 8
    x = Builder().random(graph.inputs[0].shape, low=0, high=255).data
    np.testing.assert_equal(*(run_reference(g, [x], kernels="builtin") for g in (result, graph)))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("phases", "slices_left"),
    [("00 10 01 11", 0), ("00 01 10 11", 0), ("00 11 01 10", 4), ("00 01 10 10", 4)],
)
def test_slices_that_cover_a_grid_in_order_become_one_transpose(dtype, phases, slices_left):
    b = Builder()
    x = b.input((1, 3, 8, 6), dtype)
    starts = [[0, 0, int(y), int(z)] for y, z in phases.split()]
    joined = b.op(
        "CONCATENATION", *(b.op("STRIDED_SLICE", x, at, x.shape, [1, 1, 2, 2]) for at in starts), axis=1
    )
    types = rewritten(b, b.conv(b.op("TRANSPOSE", joined, TO_LAST), 4))
    assert (types.count("STRIDED_SLICE"), types.count("TRANSPOSE")) == (slices_left, 1)


def test_transposes_cancel_across_flattened_heads():
    b = Builder()
    heads = [b.op("RESHAPE", b.op("TRANSPOSE", b.input((1, n, 3, 5)), TO_FIRST), [1, 5, -1]) for n in (2, 4)]
    joined = b.op("TRANSPOSE", b.op("CONCATENATION", *heads, axis=2), [0, 2, 1])
    assert "TRANSPOSE" not in rewritten(b, joined)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("resize", "options", "steps"),
    [
        ("RESIZE_BILINEAR", {}, ["RESIZE_BILINEAR"]),
        ("RESIZE_NEAREST_NEIGHBOR", {"align_corners": True}, ["RESIZE_NEAREST_NEIGHBOR"]),
        ("RESIZE_NEAREST_NEIGHBOR", {}, ["CONCATENATION", "RESHAPE"] * 2),
        ("RESIZE_NEAREST_NEIGHBOR", {"half_pixel_centers": True}, ["CONCATENATION", "RESHAPE"] * 2),
    ],
)
def test_channels_are_mixed_before_an_upsampling(resize, options, steps, side):
    b = Builder()
    parts = b.op(resize, b.input((2, 3, 5, 16)), [6, 10], **options), b.input((2, 6, 10, 7))
    mixed = b.conv(b.op("CONCATENATION", *parts[::side], axis=-1), 8, activation="RELU")
    assert rewritten(b, mixed, optimize=optimize_for_cpu) == ["CONV_2D", *steps, "CONV_2D", "ADD"]


@pytest.mark.parametrize(("kernel", "is_rewritten"), [((2, 3), True), ((3, 3), False)])
@pytest.mark.parametrize("bias", [False, True])
def test_a_transposed_convolution_without_overlap_becomes_pointwise(kernel, is_rewritten, bias):
    b = Builder()
    inputs = [[2, 8, 15, 3], b.random((3, *kernel, 6)), b.input((2, 4, 5, 6)), *[b.random((3,))] * bias]
    options = {"stride_h": 2, "stride_w": 3, "padding": "SAME", "fused_activation_function": "RELU"}
    types = rewritten(b, b.op("TRANSPOSE_CONV", *inputs, **options), optimize=optimize_for_cpu)
    assert types[0] == ("CONV_2D" if is_rewritten else "TRANSPOSE_CONV")


def test_mediapipes_transposed_convolution_becomes_pointwise_unless_the_user_gave_their_own():
    b, name = Builder(), "Convolution2DTransposeBias"
    inputs = b.input((1, 4, 6, 6)), b.random((1, 2, 2, 6)), b.random((1,))
    y = b.op(name, *inputs, stride_h=2, stride_w=2, padding="SAME")
    assert rewritten(b, y, optimize=optimize_for_cpu)[0] == "CONV_2D"
    assert rewritten(b, y, optimize=lambda graph: optimize_for_cpu(graph, [name])) == [name]


def test_an_output_is_not_copied_from_the_op_that_could_make_it():
    b = Builder()
    x = b.op("TANH", b.input((2, 3)))
    first, second = (b.op("MUL", x, 1.0) for _ in range(2))
    assert rewritten(b, first, second, b.op("EXP", x)) == ["TANH", "RESHAPE", "EXP"]
