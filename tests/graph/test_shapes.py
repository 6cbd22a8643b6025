import numpy as np
import pytest

from litemux.errors import InputError
from litemux.graph.reader import read
from litemux.graph.shapes import resolve
from litemux.testing import Builder, oracle


def types(graph):
    return [op.type for op in graph.ops]


def test_stale_and_missing_shapes_are_replaced_in_a_copy():
    b = Builder()
    y = b.conv(b.input((1, 8, 8, 3)), 4, 3, 2)
    z = b.op("SLICE", y, [0, 1, 1, 0], [1, -1, -1, 2])
    y.shape, z.shape = (), (9, 9)
    assert [op.outputs[0].shape for op in resolve(b.graph(z)).ops] == [(1, 4, 4, 4), (1, 3, 3, 2)]
    assert (y.shape, z.shape) == ((), (9, 9))


def test_shape_chain_folds_for_each_input_shape():
    b = Builder()
    x = b.op("TANH", b.input((2, 3, 4)))
    rows = b.op("STRIDED_SLICE", b.op("SHAPE", x), [1], [2], [1], shrink_axis_mask=1)
    graph = b.graph(b.op("RESHAPE", x, b.op("PACK", rows, -1, values_count=2), shape=(3, 8)))
    static = resolve(graph, [(2, 5, 4)])
    assert types(static) == ["TANH", "RESHAPE"]
    assert (static.outputs[0].shape, static.outputs[0].dynamic) == ((5, 8), False)


def test_shapes_that_do_not_fit_are_the_caller_s_fault():
    b = Builder()
    graph = b.graph(b.op("RESHAPE", b.input((1, 6)), [2, 3]))
    with pytest.raises(InputError, match=r"\[\[1, 7\]\].*op 0 \(RESHAPE\)"):
        resolve(graph, [(1, 7)])


def test_only_shapes_that_depend_on_values_are_dynamic():
    b = Builder()
    x = b.input((4, 3))
    tiled = b.op("NEG", b.op("TILE", x, b.input((2,), "int32")))
    window = b.op("NEG", b.op("SLICE", x, b.input((2,), "int32"), [2, 3]))
    static = resolve(b.graph(tiled, window, b.op("ABS", x)))
    assert [tensor.dynamic for tensor in static.outputs] == [True, False, False]
    assert static.outputs[1].shape == (2, 3)


def test_constants_fold_unless_they_would_grow_large():
    b = Builder()
    small, large = (b.op("FILL", [size, size], 2.0) for size in (4, 4096))
    static = resolve(
        b.graph(b.op("ADD", b.input((4,)), b.op("SQRT", small)), b.op("MUL", b.input((1,)), large))
    )
    assert types(static) == ["FILL", "ADD", "MUL"]
    np.testing.assert_allclose(static.ops[1].inputs[1].data, np.full((4, 4), 2**0.5))


def test_constant_output_keeps_an_op_and_its_name():
    b = Builder()
    shape = b.op("SHAPE", b.input((2, 3)))
    static = resolve(b.graph(shape))
    assert [(op.outputs, op.sources) for op in static.ops] == [(static.outputs, (0,))]
    assert static.outputs[0].name == shape.name
    assert oracle(static, b.inputs)[0].tolist() == [2, 3]


def test_random_numbers_are_not_folded():
    b = Builder()
    assert types(resolve(b.graph(b.op("RANDOM_UNIFORM", [3], dtype="float32")))) == ["RANDOM_UNIFORM"]


def test_composite_is_inlined_under_its_own_index(test_data):
    graph = read((test_data / "models/aeq_sdpa_composite.tflite").read_bytes()).graphs[0]
    static = resolve(graph)
    assert "STABLEHLO_COMPOSITE" not in types(static)
    assert static.ops[types(static).index("SOFTMAX")].sources == (types(graph).index("STABLEHLO_COMPOSITE"),)
    x = Builder().random(graph.inputs[0].shape).data
    np.testing.assert_equal(oracle(static, [x]), oracle(graph, [x]))
