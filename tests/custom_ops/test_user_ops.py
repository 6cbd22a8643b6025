import numpy as np
import pytest

import litemux
from litemux.custom_ops import CustomOp
from litemux.errors import ConfigError, LitemuxError
from litemux.testing import Builder

X = np.array([[1, -2, 3]], np.float32)


def sandwich(**options):
    b = Builder()
    x = b.input((1, 3))
    x.shape_signature = (1, -1)
    return b.tflite(b.op("NEG", b.op("Mine", b.op("ABS", x), **options)))


@pytest.mark.parametrize("backend", ["cpu", "xnnpack", "gpu_cl", "auto"])
def test_function_gets_inputs_and_options(backend):
    def scale(inputs, options):
        return inputs[0] * options["factor"] + np.array(options["offsets"], np.float64)

    choice = {"name": backend, "min_partition_flops": 0} if backend == "gpu_cl" else backend
    with litemux.load(sandwich(factor=2.0, offsets=[0, 1, 2]), choice, custom_ops={"Mine": scale}) as model:
        (found,) = model.run(X)
    assert (found.dtype, found.tolist()) == (np.float32, [[-2, -5, -8]])


def test_options_in_a_format_of_their_own_come_as_bytes():
    ops = {"Mine": lambda inputs, options: np.frombuffer(options["bytes"], np.uint8)[None]}
    with litemux.load(sandwich(bytes=b"\7\10\11"), "cpu", custom_ops=ops) as model:
        assert model.run(X)[0].tolist() == [[-7, -8, -9]]


@pytest.mark.parametrize(
    "backend", ["cpu", {"name": "gpu_cl", "min_partition_flops": 0}], ids=["cpu", "gpu_cl"]
)
def test_shape_function_follows_the_input(backend):
    twice = CustomOp(lambda inputs, _: np.tile(inputs[0], 2), lambda shapes, _: [(1, 2 * shapes[0][1])])
    with litemux.load(sandwich(), backend, custom_ops={"Mine": twice}) as model:
        assert model.run(X)[0].tolist() == [[-1, -2, -3] * 2]
        assert model.run(X[:, :2])[0].tolist() == [[-1, -2] * 2]


def test_result_is_the_caller_s_own():
    b = Builder()
    data = b.tflite(b.op("Same", b.input((1, 3))))
    with litemux.load(data, "cpu", custom_ops={"Same": lambda inputs, _: inputs[0]}) as model:
        (found,) = model.run(X)
    assert found.flags.writeable
    assert not np.shares_memory(found, X)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda inputs, _: 1 / 0, "ZeroDivisionError"),
        (lambda inputs, _: inputs[0][0], r"returned float32\[3\].*float32\[1, 3\]"),
        (lambda inputs, _: inputs * 2, "returned 2 arrays, not 1"),
        (lambda inputs, _: inputs[0] * 1j, "returned complex"),
        (lambda inputs, _: None, "returned object"),
        (lambda inputs, _: np.negative(inputs[0], out=inputs[0]), "read-only"),
    ],
)
def test_faulty_function_is_named(function, message):
    with pytest.raises(LitemuxError, match=f"Mine.*{message}"):
        litemux.load(sandwich(), "cpu", custom_ops={"Mine": function}).run(X)


def test_value_that_is_no_function():
    with pytest.raises(ConfigError, match="must be a function"):
        litemux.load(sandwich(), "cpu", custom_ops={"Mine": 3})


def test_public_model_with_a_custom_op(test_data):
    ops = {"Sinh": lambda inputs, _: np.sinh(inputs[0])}
    with litemux.load(test_data / "models/litert_custom_sinh.tflite", custom_ops=ops) as model:
        x = np.ones(model.inputs[0].shape, np.float32)
        np.testing.assert_allclose(model.run(x)[0], np.sinh(x))
