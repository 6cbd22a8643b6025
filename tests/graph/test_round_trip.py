from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter

from litemux.graph import writer
from litemux.graph.ir import Graph, Quantization, constant
from litemux.graph.reader import read
from litemux.graph.reference import run_reference
from litemux.testing import Builder, oracle


def stock_outputs(data, signature=None):
    """What LiteRT makes of a file: its outputs, or None if it cannot run it."""
    interpreter = Interpreter(model_content=data)
    rng = np.random.default_rng(0)

    def sample(details):
        return (1 + 2 * rng.random(details["shape"])).astype(details["dtype"])

    try:
        if signature:
            runner = interpreter.get_signature_runner(signature)
            return runner(**{name: sample(d) for name, d in sorted(runner.get_input_details().items())})
        interpreter.allocate_tensors()
    except RuntimeError:
        return None
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], sample(details))
    interpreter.invoke()
    return {d["name"]: interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()}


@pytest.mark.parametrize("source", ["test_data", "mediapipe_models"])
def test_public_models_keep_their_content_and_outputs(source, request):
    paths = sorted(request.getfixturevalue(source).rglob("*.tflite"))
    ran = 0
    for path in paths:
        model = read(path.read_bytes())
        written = model.to_tflite()
        again = read(written)
        assert [g.digest for g in again.graphs] == [g.digest for g in model.graphs], path.name
        assert again.metadata == model.metadata
        for signature in model.signatures or [None]:
            expected = stock_outputs(model.data, signature)
            np.testing.assert_equal(stock_outputs(written, signature), expected, path.name)
            ran += expected is not None
    assert ran > len(paths) * 3 // 4


def test_constants_past_the_flatbuffer(monkeypatch):
    b = Builder()
    graph = b.graph(b.conv(b.input((1, 4, 4, 3)), 5, 3))
    expected = stock_outputs(graph.to_tflite())
    monkeypatch.setattr(writer, "_MAX_FLATBUFFER_DATA", 0)
    data = graph.to_tflite()
    assert tflite.Model.GetRootAs(data).Buffers(1).Offset() > 1
    assert read(data).graphs[0].digest == graph.digest
    np.testing.assert_equal(stock_outputs(data), expected)


def test_strings_keep_empty_items_and_zero_bytes():
    words = np.array([b"", b"a\0", "é".encode()], object)
    table = replace(constant("words", words), dtype=np.dtype("S"))
    (found,) = read(Graph([], [table], []).to_tflite()).graphs[0].outputs
    assert found.data.tolist() == words.tolist()


def test_int4_of_odd_length_is_packed_as_litert_reads_it():
    b = Builder()
    values = np.array([-8, -1, 0, 7, 3], np.int8)
    packed = replace(
        constant("w", values, Quantization(np.ones(1, np.float32), np.zeros(1, np.int64))), bits=4
    )
    data = b.tflite(b.op("DEQUANTIZE", packed))
    assert next(iter(stock_outputs(data).values())).tolist() == values.tolist()
    assert read(data).graphs[0].ops[0].inputs[0].data.tolist() == values.tolist()


def test_sparse_weights_equal_litert_s_own_densification(mediapipe_models):
    graph = read((mediapipe_models / "pose_detection.tflite").read_bytes()).graphs[0]
    ops = [op for op in graph.ops if op.type == "DENSIFY"]
    assert ops
    np.testing.assert_equal([op.inputs[0].data for op in ops], run_reference(Graph.of(ops), []))


def test_bias_that_names_its_weights_axis_is_repaired():
    b = Builder()
    graph = b.graph(b.depthwise(b.input((1, 4, 4, 6), "int8")))
    expected = oracle(graph, b.inputs)
    bias = graph.ops[0].inputs[2]
    bias.quantization = replace(bias.quantization, axis=3)
    with pytest.raises(ValueError, match="quantized_dimension"):
        Interpreter(model_content=graph.to_tflite())
    np.testing.assert_equal(oracle(read(read(graph.to_tflite()).data).graphs[0], b.inputs), expected)


def test_tensors_and_ops_know_their_place_in_the_file(test_data):
    data = (test_data / "models/tiny_resnet8_int8.tflite").read_bytes()
    model = read(data)
    assert [op.sources for op in model.graphs[0].ops] == [(index,) for index in range(16)]
    for details in Interpreter(model_content=data).get_tensor_details():
        tensor = model.tensors[0][details["index"]]
        assert (tensor.index, tensor.name, tensor.dtype) == (
            details["index"],
            details["name"],
            details["dtype"],
        )


def test_digest_follows_weights_and_options_but_not_names():
    def digest(seed=0, name="x", **options):
        b = Builder(seed)
        return b.graph(b.conv(b.input((1, 4, 4, 3), name=name), 5, **options)).digest

    assert digest() == digest(name="y")
    assert len({digest(), digest(seed=1), digest(activation="RELU")}) == 3
