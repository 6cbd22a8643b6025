"""Batches, device arrays and profiles."""

import json

import numpy as np
import pytest

import litemux
from litemux import InputError
from litemux.testing import Builder

BATCHING = {"name": "fake", "batching": True}


@pytest.mark.parametrize("count", [0, 1, 3, 20])
@pytest.mark.parametrize("backend", ["xnnpack", BATCHING, {**BATCHING, "refuse": ["NEG"]}])
def test_a_leading_one_becomes_n_and_other_shapes_gain_it(fake, backend, count):
    builder = Builder()
    row, matrix, scalar = builder.input((1, 3)), builder.input((2, 3)), builder.input(())
    outputs = builder.op("ADD", row, matrix), builder.op("NEG", row), builder.op("ABS", scalar)
    model = litemux.load(builder.tflite(*outputs), backend)
    rows, matrices, scalars = (
        builder.rng.random((count, *shape), np.float32) for shape in ((3,), (2, 3), ())
    )
    expected = [rows[:, None] + matrices, -rows, scalars]
    out = [np.zeros_like(array) for array in expected]
    model.run_batch(rows, matrices, scalars, out=out)
    for found, wanted in zip([*model.run_batch(rows, matrices, scalars), *out], expected * 2, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_batching_runner_gets_the_whole_batch(fake, double):
    model = litemux.load(double, BATCHING)
    assert model.run_batch([np.full(4, i, np.float32) for i in range(9)])[0][:, 0].tolist() == [
        *range(0, 18, 2)
    ]
    assert fake.runners[0].batches == [9]


def test_bad_batches(resizable, double):
    with pytest.raises(InputError, match=r"a batch has the shape \[N, 4\]"):
        litemux.load(double).run_batch(np.zeros((5, 3)))
    with pytest.raises(InputError, match="differ in shape"):
        litemux.load(resizable).run_batch([np.zeros(3), np.zeros(4)])


@pytest.mark.parametrize(("backend", "copies"), [(BATCHING, 0), ("cpu", 1)])
@pytest.mark.parametrize(("method", "rows"), [("run", 1), ("run_batch", 5)])
def test_device_arrays_on_either_side(fake, double, backend, copies, method, rows):
    call = getattr(litemux.load(double, backend), method)
    x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4)
    given, out = fake.DeviceArray(x), fake.DeviceArray(np.zeros_like(x))
    np.testing.assert_array_equal(call(given)[0], 2 * x)
    assert call(x, out=[out])[0] is out
    np.testing.assert_array_equal(out.array, 2 * x)
    assert given.copies == out.copies == copies
    with pytest.raises(InputError, match="out has"):
        call(given, out=[fake.DeviceArray(np.zeros((rows, 3), np.float32))])
    with pytest.raises(InputError, match="int32"):
        call(fake.DeviceArray(x.astype(np.int32)))


def test_a_profile_times_each_op_on_the_cpu_and_each_piece_elsewhere(fake, convnet):
    data, x = convnet
    profile = litemux.load(data, "xnnpack").profile(x, runs=2)
    assert [timing.ops for timing in profile.timings] == [(0,), (1,), (2,), (3,), (4,)]
    assert (profile.timings[0].name, profile.timings[0].flops) == ("CONV_2D", 2 * 32 * 32 * 32 * 9 * 8)
    *_, last = json.loads(json.dumps(profile.chrome_trace()))["traceEvents"]
    assert last["ts"] + last["dur"] == pytest.approx(profile.seconds * 1e6)
    split = litemux.load(data, {"name": "fake", "refuse": ["SOFTMAX"]}).profile(runs=1)
    assert [timing.ops for timing in split.timings] == [(0,), (1,), (2, 3, 4)]
    assert "SOFTMAX" in str(split)
