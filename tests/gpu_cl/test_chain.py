"""The single launch. Where the device has none, one work-group on the CPU stands in for a GPU's many."""

import os

import numpy as np
import pytest

import litemux
from litemux.testing import Builder
from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.compiler import source
from litemux_gpu_cl.runtime import chain
from litemux_gpu_cl.runtime.devices import open_session

SHAPE = (1, 160, 128)  # more than one piece of input, and enough output to be lent


@pytest.fixture
def load(gpu, impose, executables, monkeypatch):
    if not open_session(OpenCLOptions()).target.chain_threads:
        impose(compute_units=1, chain_threads=64)
        monkeypatch.setattr(source, "PATIENCE", 10**9)  # a CPU polls a thousand times faster

    def load():
        b = Builder()
        x = b.input(SHAPE)
        model = litemux.load(b.tflite(b.op("SUB", x, b.op("REDUCE_MAX", x, [2], keep_dims=True))), gpu())
        assert executables[-1].plan.chain_groups
        return model

    return load


def run_and_expect(model, seed):
    x = np.random.default_rng(seed).random(SHAPE, np.float32)
    return model.run(x)[0], x - x.max(2, keepdims=True)


def test_outputs_stay_the_callers_however_many_are_kept(load, caplog):
    with load() as model:
        kept = [run_and_expect(model, seed) for seed in range(2 * chain.MOST_LOANS)]
        row, expected_row = (array[0, 3] for array in kept.pop(0))
        kept += [run_and_expect(model, seed) for seed in (20, 21)]
        timings = model.profile(kept[0][1], runs=3).timings
    for found, expected in [*kept, (row, expected_row)]:
        np.testing.assert_array_equal(found, expected)
    assert "repeated" not in caplog.text
    assert {op for timing in timings for op in timing.ops} == {0, 1}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_copy_of_an_output(load):
    with load() as model:
        found, expected = run_and_expect(model, 0)
        if not (child := os.fork()):
            is_intact = np.array_equal(found, expected)
            found[...] = 0
            os._exit(0 if is_intact else 1)
        assert os.waitpid(child, 0)[1] == 0
        np.testing.assert_array_equal(found, expected)


def test_a_stalled_launch_is_repeated_launch_by_launch(load, monkeypatch, caplog, executables):
    monkeypatch.setattr(source, "PATIENCE", 50)
    monkeypatch.setattr(source, "ALL_ARRIVED", -1)  # so that the news of the input is never passed on
    with load() as model:
        for seed in range(5):
            np.testing.assert_array_equal(*run_and_expect(model, seed))
    assert caplog.text.count("repeated launch by launch") == 3
    assert not executables[-1].plan.chain_groups
