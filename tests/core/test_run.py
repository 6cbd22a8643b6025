import json
import subprocess
import sys

import numpy as np
import pytest

import litemux
from litemux import InputError
from litemux.testing import Builder

X = np.arange(4, dtype=np.float32).reshape(1, 4)


def identity(shape, dtype):
    builder = Builder()
    x = builder.input(shape, dtype, name="x")
    return litemux.load(builder.tflite(builder.op("RESHAPE", x, np.array(shape, np.int32))), "cpu")


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, lambda data: np.frombuffer(data, np.uint8)])
def test_loads_from_memory(double, wrap):
    assert litemux.load(wrap(double), "xnnpack").run(X)[0].tolist() == [[0, 2, 4, 6]]


def test_outputs_by_position_and_name_belong_to_the_caller(double):
    model = litemux.load(double)
    first = model.run({"x": X})
    model.run(X + 1)
    assert len(first) == 1
    assert first[0] is first["y"] is next(iter(first)) is dict(first)["y"]
    assert first["y"].tolist() == [[0, 2, 4, 6]]
    with pytest.raises(KeyError, match="unknown output 'z'; allowed: 'y'"):
        first["z"]


@pytest.mark.parametrize(
    "given",
    [
        X.astype(">f4"),
        X.astype(np.float64),
        X.astype(np.float16),
        X[0],
        X.tolist(),
        np.repeat(X, 2, 1)[:, ::2],
    ],
)
def test_converts_where_the_meaning_is_certain(double, given):
    assert litemux.load(double, "cpu").run(given)[0].tolist() == [[0, 2, 4, 6]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((X.astype(np.uint8),), r"'x' float32\[1, 4\], got uint8\[1, 4\]: scale"),
        ((X[:, :3],), r"'x' float32\[1, 4\], got float32\[1, 3\]"),
        ((X.T,), "channels first"),
        ((np.vstack([X, X]),), "run_batch"),
        ((X, X), r"takes 1 input.*got 2"),
        ((), r"takes 1 input.*got 0"),
        (({"xx": X},), "did you mean 'x'"),
        (({},), "missing: 'x'"),
        ((None,), "got NoneType"),
        (([[1.0], [1.0, 2.0]],), "no array"),
        ((np.full((1, 4), 1e300),), "too large"),
    ],
)
def test_refuses_the_rest(double, given, message):
    with pytest.raises(InputError, match=message):
        litemux.load(double, "cpu").run(*given)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"])
def test_every_type_passes_through(dtype):
    model = identity((2, 3), dtype)
    x = np.array([[0, 1, 1], [1, 0, 1]], dtype)
    (y,) = model.run(x)
    assert (model.inputs[0].dtype, y.dtype, y.tolist()) == (x.dtype, x.dtype, x.tolist())


def test_strings(test_data):
    model = litemux.load(test_data / "models/litert_string_input.tflite")
    assert model.run([["é", b"a\0", ""]] * 2)[0].tolist() == [["é".encode(), b"a\0", b""]] * 2


def test_quantized_inputs():
    model = identity((4,), "int8")
    (spec,) = model.inputs
    scale, zero_point = spec.quantization
    with pytest.raises(InputError, match="quantize"):
        model.run(np.zeros(4, np.float32))
    with pytest.raises(InputError, match="from 0 to 128"):
        model.run([0, 1, 2, 128])
    assert model.run([0, 1, 2, 127])[0].tolist() == [0, 1, 2, 127]
    stored = spec.quantize([-np.inf, 0.6 * scale, -0.6 * scale, 1e30])
    assert stored.tolist() == [-128, zero_point + 1, zero_point - 1, 127]
    assert model.run(stored).dequantized()[0][1:3] == pytest.approx([scale, -scale])


def test_fills_out(double):
    model, out = litemux.load(double), np.zeros((1, 4), np.float32)
    for given in ([out], {"y": out}, out):
        out[:] = 0
        assert model.run(X, out=given)[0] is out
        assert out.tolist() == [[0, 2, 4, 6]]
    for wrong in ([out, out], [out.astype(np.float64)], [out[:, :3]], [np.broadcast_to(out, (1, 4))]):
        with pytest.raises(InputError, match="out "):
            model.run(X, out=wrong)


def test_resizing(double, resizable):
    model = litemux.load(resizable)
    for length in (7, 4, 400, 7):
        x = np.linspace(0, 1, length, dtype=np.float32)[None]
        np.testing.assert_allclose(model.run(x)[0], np.tanh(2 * x), atol=1e-6)
    fixed = litemux.load(double)
    fixed.resize((3, 2))
    assert fixed.outputs[0].shape == fixed.run(np.ones((3, 2)))[0].shape == (3, 2)


def test_an_empty_output():
    builder = Builder()
    model = litemux.load(builder.tflite(builder.op("WHERE", builder.input((3,), "bool"), dtype="int64")))
    assert model.run([False] * 3)[0].shape == (0, 1)
    assert model.run([False, True, True])[0].tolist() == [[1], [2]]


def test_signatures(test_data):
    path = test_data / "models/litert_multi_signatures.tflite"
    model = litemux.load(path)
    with pytest.raises(InputError, match="'add', 'sub'"):
        model.run([1.0])
    with pytest.raises(InputError, match="did you mean 'sub'"):
        model.signature("subb")
    assert (
        model.signature("add").run({"x": [5.0]})[0] - litemux.load(path, signature="sub").run([5.0])[0] == 5
    )


def test_report(double):
    report = litemux.load(double, {"name": "xnnpack", "num_threads": 2}).report
    assert json.loads(report.to_json())["ops"] == [
        {"index": 0, "op": "ADD", "backend": "xnnpack", "reason": None}
    ]
    assert "xnnpack num_threads=2" in str(report)


def test_a_cached_load_is_quiet_and_parses_nothing(convnet, tmp_path):
    path = tmp_path / "модель é.tflite"
    path.write_bytes(convnet[0])
    program = "import litemux, sys; litemux.load(sys.argv[1]); print('litemux.graph.reader' in sys.modules)"
    runs = [
        subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True) for _ in "12"
    ]
    assert [(run.stdout, run.stderr) for run in runs] == [("True\n", ""), ("False\n", "")]


@pytest.mark.parametrize("backend", ["auto", "cpu", "xnnpack"])
def test_shapes_that_contradict_each_other_leave_the_model_usable(backend):
    builder = Builder()
    a, b = builder.input((1, 4)), builder.input((1, 4))
    a.shape_signature = b.shape_signature = (-1, 4)
    model = litemux.load(builder.tflite(builder.op("ADD", a, b)), backend)
    before = model.report.backend
    with pytest.raises(litemux.LitemuxError, match=r"\[\[2, 4\], \[3, 4\]\]"):
        model.run(np.ones((2, 4)), np.ones((3, 4)))
    assert [model.run(np.ones((n, 4)), np.ones((n, 4)))[0].sum() for n in (1, 3)] == [8, 24]
    assert model.report.backend == before


def test_an_output_of_rank_0_is_an_array():
    builder = Builder()
    [total] = litemux.load(builder.tflite(builder.op("SUM", builder.input((3,)), [0])), "cpu").run(
        [1.0, 2, 3]
    )
    assert (type(total), total.shape, total) == (np.ndarray, (), 6)
