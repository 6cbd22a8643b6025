import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite

import litemux
from litemux.errors import LitemuxError, ModelError
from litemux.graph import custom_options, limits
from litemux.graph.ir import Graph, Op, Quantization, Tensor, constant
from litemux.graph.reader import read
from litemux.testing import Builder, oracle
from litemux_xnnpack import Xnnpack


def damaged(damage):
    """A convolution and a ReLU, on the tensors: input, weights, bias, convolved, output."""
    b = Builder()
    model = tflite.ModelT.InitFromPackedBuf(b.tflite(b.op("RELU", b.conv(b.input((1, 4, 4, 3)), 2, 3))))
    damage(model, model.subgraphs[0])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


DAMAGES = {
    "refers to tensor 99": lambda m, g: setattr(g.operators[1], "inputs", [99]),
    "refers to tensor -1": lambda m, g: setattr(g, "outputs", [-1]),
    "refers to buffer 99": lambda m, g: setattr(g.tensors[1], "buffer", 99),
    "refers to op code 9": lambda m, g: setattr(g.operators[0], "opcodeIndex", 9),
    "refers to subgraph 0": lambda m, g: setattr(m, "subgraphs", []),
    "op code 9999 is unknown": lambda m, g: setattr(m.operatorCodes[0], "builtinCode", 9999),
    "before anything computes it": lambda m, g: setattr(g.operators[0], "inputs", [4, 1, 2]),  # a cycle
    "already has a value": lambda m, g: setattr(g.operators[1], "outputs", [1]),
    "nothing computes the output": lambda m, g: g.operators.pop(),
    "needs 288 bytes, but it has 216": lambda m, g: setattr(g.tensors[1], "shape", [2, 3, 3, 4]),
    "negative shape": lambda m, g: setattr(g.tensors[0], "shape", [1, -4, 4, 3]),
    "elements in a tensor": lambda m, g: setattr(g.tensors[0], "shape", [1, 1 << 20, 1 << 20, 3]),
    "size of an input": lambda m, g: setattr(g.tensors[0], "shape", [1, 1 << 14, 1 << 14, 3]),
    "rank of a tensor": lambda m, g: setattr(g.tensors[0], "shape", [1] * 17),
    "unknown type": lambda m, g: setattr(g.tensors[0], "type", 99),
    "stride_w of 0": lambda m, g: setattr(g.operators[0].builtinOptions, "strideW", 0),
    r"cannot have float32\[4, 3\]": lambda m, g: setattr(g.tensors[0], "shape", [4, 3]),
    "lacks input 0": lambda m, g: setattr(g.operators[1], "inputs", [-1]),
    "CONV_2D": lambda m, g: setattr(
        g.tensors[0], "shape", [1, 4, 4, 5]
    ),  # channels that contradict the weights
}


@pytest.mark.parametrize("message", DAMAGES)
def test_damage_is_named(message):
    with pytest.raises(LitemuxError, match=message):
        litemux.load(damaged(DAMAGES[message]), "cpu")


@pytest.mark.parametrize(
    ("op", "shape", "second", "output", "message"),
    [
        ("RESIZE_NEAREST_NEIGHBOR", (1, 2, 2, 1), np.int32([0, 3]), "uint8", "cannot resize"),
        ("MATRIX_SET_DIAG", (5, 7), np.uint8([1, 2]), "uint8", "on the diagonals"),
        ("STABLEHLO_MAXIMUM", (4,), np.uint8([1, 2]), "uint8", "differ in shape"),
        ("STABLEHLO_MAXIMUM", (2,), np.uint8([1, 2]), "bool", "mixes the types"),
        ("STABLEHLO_GATHER", (2,), np.int32([1]), "uint8", "slice size"),
        ("STABLEHLO_PAD", (2,), np.uint8([1]), "uint8", "paddings for each axis"),
        ("RESHAPE", (1,), np.int32([1] * 9), "uint8", "cannot list 9 axes"),
        ("TRANSPOSE", (2, 2), np.int32([0]), "uint8", "cannot list 1 axes"),
        ("READ_VARIABLE", (2,), np.uint8([1]), "uint8", "2 inputs"),
        ("ASSIGN_VARIABLE", (2,), np.uint8([1, 2]), "uint8", "1 outputs"),
    ],
)
def test_an_op_that_would_crash_litert_is_refused(op, shape, second, output, message):
    x, y = Tensor("x", shape, np.dtype(np.uint8)), Tensor("y", shape, np.dtype(output))
    with pytest.raises(ModelError, match=message):
        litemux.load(Graph([x], [y], [Op(op, [x, constant("second", second)], [y])]).to_tflite(), "cpu")


@pytest.mark.parametrize(("op", "operands"), [("LOG", 1), ("RSQRT", 1), ("SQRT", 1), ("SUB", 2)])
def test_16_bit_arithmetic_without_scales_is_refused(op, operands):
    x, y = (Tensor(name, (4,), np.dtype(np.int16)) for name in "xy")
    with pytest.raises(ModelError, match="scale"):
        litemux.load(Graph([x], [y], [Op(op, [x] * operands, [y])]).to_tflite(), "cpu")


@pytest.mark.parametrize(
    ("op", "dtype", "output", "scales"),
    [
        ("ADD", "int16", "int16", [0.5] * 4),
        ("ADD", "int16", "int16", [0]),
        ("LESS", "int16", "bool", [0.5] * 4),
        ("EQUAL", "int16", "bool", [0]),
        ("SQUARED_DIFFERENCE", "int8", "int8", [0.5] * 4),
        ("SQUARED_DIFFERENCE", "int8", "int8", [4096]),
    ],
)
def test_scales_on_which_litert_aborts_are_refused(op, dtype, output, scales):
    steps = Quantization(np.float32(scales), np.zeros(len(scales), np.int64), 0)
    x = Tensor("x", (4,), np.dtype(dtype), quantization=steps)
    y = Tensor("y", (4,), np.dtype(output), quantization=steps if output == dtype else None)
    with pytest.raises(ModelError, match="scale"):
        litemux.load(Graph([x], [y], [Op(op, [x, x], [y])]).to_tflite(), "cpu")


@pytest.mark.parametrize(
    "order", [constant("order", np.int32([])), Tensor("order", (0,), np.dtype(np.int32))]
)
def test_a_transpose_of_no_axes_is_refused(order):
    x, y = (Tensor(name, (), np.dtype(np.float32)) for name in "xy")
    inputs = [x, order] if order.data is None else [x]
    with pytest.raises(ModelError, match="no axes"):
        litemux.load(Graph(inputs, [y], [Op("TRANSPOSE", [x, order], [y])]).to_tflite(), "cpu")


def test_a_product_with_empty_quantized_weights_is_refused():
    x, y = (Tensor(name, (1, 1, 4), np.dtype(np.float32)) for name in "xy")
    weights = constant(
        "weights", np.ones((0, 4, 1), np.int8), Quantization(np.float32([1]), np.int64([0]), 0)
    )
    with pytest.raises(ModelError, match="by the empty int8"):
        litemux.load(Graph([x], [y], [Op("BATCH_MATMUL", [x, weights], [y])]).to_tflite(), "cpu")


def test_a_reshape_into_packed_elements_is_refused():
    x, y = Tensor("x", (8, 30), np.dtype(np.int8)), Tensor("y", (240,), np.dtype(np.int8), bits=4)
    reshape = Op("RESHAPE", [x, constant("shape", np.int32([240]))], [y])
    with pytest.raises(ModelError, match="number of bits"):
        litemux.load(Graph([x], [y], [reshape]).to_tflite(), "cpu")


def test_a_variable_that_changes_its_size_is_kept_from_xnnpack():
    handle = Tensor("handle", (), np.dtype([("resource", "i4")]))
    x, y = (Tensor(name, (64,), np.dtype(np.float32)) for name in "xy")
    ops = [
        Op("VAR_HANDLE", [], [handle], {"container": b"", "shared_name": b"v"}),
        Op("ASSIGN_VARIABLE", [handle, constant("one", np.float32([1]))], []),
        Op("ASSIGN_VARIABLE", [handle, x], []),
        Op("READ_VARIABLE", [handle], [y]),
    ]
    with litemux.load(Graph([x], [y], ops).to_tflite()) as model:
        np.testing.assert_array_equal(model.run(np.arange(64.0))[0], np.arange(64))
        assert model.report.backend == "cpu"


def test_a_product_whose_scales_are_too_far_apart_is_kept_from_xnnpack():
    b = Builder()
    x = b.input((1, 5, 5, 4), "int8")
    y = b.conv(b.op("ADD", x, x), 1, 3)
    y.quantization = replace(y.quantization, scale=np.float32([1e-8]))
    with litemux.load(b.tflite(y), "xnnpack") as model:
        assert model.run(*b.inputs)[0].shape == y.shape
        assert [op.backend for op in model.report.ops] == ["xnnpack", "cpu"]
        assert "too far apart" in model.report.ops[1].reason


def test_such_a_product_is_also_kept_from_xnnpack_as_a_devices_fallback():
    b = Builder()
    x = b.input((1, 5, 5, 4), "int8")
    y = b.conv(b.op("ADD", b.depthwise(x), x), 1, 3)
    y.quantization = replace(y.quantization, scale=np.float32([1e-8]))
    with litemux.load(b.tflite(y), {"name": "gpu_cl", "cpu_ops": ["ADD", "CONV_2D"]}) as model:
        assert model.run(*b.inputs)[0].shape == y.shape
        assert [op.backend for op in model.report.ops] == ["gpu_cl", "cpu", "cpu"]


def test_such_a_product_is_found_in_deep_branches_that_share_their_bodies():
    b = Builder()
    x = b.input((1, 5, 5, 4), "int8")
    ys = [b.conv(x, 1, 3), b.conv(x, 1, 3)]
    ys[1].quantization = replace(ys[1].quantization, scale=np.float32([1e-8]))
    for y, is_refused in zip(ys, (False, True), strict=True):
        graph = Graph([Tensor("choice", (1,), np.dtype(bool)), x], [y], b.ops).pruned()
        for _ in range(40):
            inputs, output = [replace(tensor) for tensor in graph.inputs], replace(y)
            branches = {"then_subgraph_index": graph, "else_subgraph_index": graph}
            graph = Graph(inputs, [output], [Op("IF", [inputs[0], *inputs], [output], branches)])
        assert bool(Xnnpack().claim(graph, Xnnpack.Options())) == is_refused


def test_a_sound_gather_and_scatter_of_stablehlo_pass_their_checks():
    x, rows, y = (
        Tensor(name, shape, np.dtype("f"))
        for name, shape in zip("xry", [(4, 3), (2, 3), (4, 3)], strict=True)
    )
    a, b, total = (Tensor(name, (), np.dtype("f")) for name in "abt")
    at = constant("at", np.int32([[3], [1]]))
    gather = {
        "offset_dims": (1,),
        "collapsed_slice_dims": (0,),
        "start_index_map": (0,),
        "slice_sizes": (1, 3),
    }
    scatter = {"update_window_dims": (1,), "inserted_window_dims": (0,), "scatter_dims_to_operand_dims": (0,)}
    scatter["update_computation_subgraph_index"] = Graph(
        [a, b], [total], [Op("STABLEHLO_ADD", [a, b], [total])]
    )
    ops = [
        Op("STABLEHLO_GATHER", [x, at], [rows], gather | {"index_vector_dim": 1}),
        Op("STABLEHLO_SCATTER", [x, at, rows], [y], scatter | {"index_vector_dim": 1}),
    ]
    values = np.arange(12.0).reshape(4, 3)
    with litemux.load(Graph([x], [y], ops).to_tflite(), "cpu") as model:
        np.testing.assert_array_equal(model.run(values)[0], values * [[1], [2], [1], [2]])


def calling(callee):
    return Graph([], [], [Op("CALL_ONCE", [], [], {"init_subgraph_index": callee})])


def test_subgraph_that_calls_itself():
    graph = calling(None)
    graph.ops[0].options["init_subgraph_index"] = graph
    with pytest.raises(ModelError, match="calls itself"):
        read(graph.to_tflite())


def test_calls_too_deep():
    graph = Graph([], [], [])
    for _ in range(limits.CALL_DEPTH.most):
        graph = calling(graph)
    with pytest.raises(ModelError, match="depth of calls"):
        read(graph.to_tflite())


class Shared:
    """Packs a table once, however often it is listed, so that a small file can claim a vast content."""

    def __init__(self, table):
        self.table, self.offset = table, None

    def Pack(self, builder):
        self.offset = self.offset or self.table.Pack(builder)
        return self.offset


def many_ops(model, graph):
    graph.operators = [Shared(graph.operators[1])] * 1000
    model.subgraphs = [Shared(graph)] * 1000


def much_memory(model, graph):
    graph.tensors += [Shared(tflite.TensorT(shape=[1 << 28]))] * 300


def much_metadata(model, graph):
    model.buffers.append(tflite.BufferT(np.zeros(1 << 20, np.uint8)))
    model.metadata = [Shared(tflite.MetadataT("name", len(model.buffers) - 1))] * 300


def much_sparse_data(model, graph):
    graph.tensors[1].shape, graph.tensors[1].sparsity = [1 << 15, 1 << 15], tflite.SparsityParametersT([0, 1])


LOAD_UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
import litemux
for path in sys.argv[1:]:
    try:
        litemux.load(path, "cpu")
    except litemux.LitemuxError as error:
        print(error)
"""


def test_models_past_a_limit_are_refused_in_little_memory(tmp_path):
    excesses = {
        limits.OPS: many_ops,
        limits.TENSOR_BYTES: much_memory,
        limits.METADATA_BYTES: much_metadata,
        limits.SPARSE_BYTES: much_sparse_data,
        limits.FILE_BYTES: lambda model, graph: None,
    }
    paths = [tmp_path / f"{number}.tflite" for number in range(len(excesses))]
    for path, excess in zip(paths, excesses.values(), strict=True):
        path.write_bytes(damaged(excess))
    with paths[-1].open("ab") as file:
        file.truncate(limits.FILE_BYTES.most + 1)  # a hole, which takes no space
    done = subprocess.run(
        [sys.executable, "-c", LOAD_UNDER_A_CAP, *paths], capture_output=True, text=True, check=True
    )
    for limit, line in zip(excesses, done.stdout.splitlines(), strict=True):
        assert limit.what in line
        assert "past the limit" in line


def test_damaged_custom_options_never_raise():
    raw = bytearray(custom_options.encode("Op", {"a": {"b": 1}}))
    for position in range(len(raw)):
        assert isinstance(
            custom_options.decode("Op", bytes(raw[:position] + b"\0" + raw[position + 1 :])), dict
        )
    assert custom_options.decode("Op", b"\xff" * 9) == {"bytes": b"\xff" * 9}


def test_folding_survives_a_flat_quantized_softmax():
    b = Builder()
    x = b.input((1, 1001), "uint8")
    y = b.op("SOFTMAX", x, beta=1.0)
    flat = constant("flat", np.ones(x.shape, np.uint8), x.quantization)
    with litemux.load(Graph([], [y], [b.ops[0].on({x: flat})]).to_tflite(), "cpu") as model:
        assert not model.run()[0].any()


def test_oracle_survives_a_flat_quantized_softmax():
    b = Builder()
    y = b.op("SOFTMAX", b.input((1, 1001), "uint8"), beta=1.0)
    assert not oracle(b.graph(y), [np.ones((1, 1001), np.uint8)])[0].any()


@pytest.mark.parametrize(("first", "count"), [(0, 500), pytest.param(500, 12_000, marks=pytest.mark.slow)])
def test_mutants_end_in_a_result_or_an_error(first, count):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), str(first), str(count)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == f"0 findings in {count} mutants\n"
