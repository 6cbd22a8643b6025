"""The single launch. Where the device has none, one work-group on the CPU stands in for a GPU's many."""

import os

import numpy as np
import pyopencl.array as cl_array
import pytest

import litemux
from litemux.interpreter import Interpreter
from litemux.plugin import errands
from litemux.testing import Builder
from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.compiler import plan, source
from litemux_gpu_cl.compiler.choices import LayerChoices
from litemux_gpu_cl.kernels.matmul import MatmulKernel
from litemux_gpu_cl.runtime import chain
from litemux_gpu_cl.runtime.devices import open_session

SHAPE = (1, 160, 128)  # more than one piece of input, and enough output to be lent


@pytest.fixture
def data(impose, monkeypatch):
    if not open_session(OpenCLOptions()).target.chain_threads:
        impose(compute_units=1, chain_threads=64)
        monkeypatch.setattr(source, "PATIENCE", 10**9)  # a CPU polls a thousand times faster
    b = Builder()
    x = b.input(SHAPE)
    return b.tflite(b.op("SUB", x, b.op("REDUCE_MAX", x, [2], keep_dims=True)))


@pytest.fixture
def load(data, gpu, executables):
    def load(**options):
        model = litemux.load(data, gpu(**options))
        assert executables[-1].plan.chain_groups
        return model

    return load


def case(seed):
    x = np.random.default_rng(seed).random(SHAPE, np.float32)
    return x, x - x.max(2, keepdims=True)


def run_and_expect(model, seed):
    x, expected = case(seed)
    return model.run(x)[0], expected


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


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("uint8", 0)])
def test_a_product_that_prepares_while_it_waits(run_checked, executables, dtype, bound):
    b = Builder()
    x = b.input((1, 5, 5, 12), dtype)
    run_checked(b, b.op("ADD", x, b.conv(b.depthwise(x), 12)), bound=bound)
    assert executables[-1].plan.chain_groups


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


@pytest.mark.parametrize("stalls", [False, True])
def test_device_arrays_take_one_launch_and_a_stall_is_made_good(
    load, impose, monkeypatch, executables, stalls
):
    if stalls:
        impose(compute_units=16, chain_threads=64)
        monkeypatch.setattr(source, "PATIENCE", 1)
    queue = open_session(OpenCLOptions()).queue()
    targets = [cl_array.empty(queue, SHAPE, np.float32) for _ in range(5)]
    with load(queue=queue) as model:
        for seed, target in enumerate(targets):
            model.run(cl_array.to_device(queue, case(seed)[0]), out=[target])
        for seed, target in enumerate(targets):
            np.testing.assert_array_equal(target.get(), case(seed)[1])
    assert len(executables) == 1


def test_a_long_chain_is_cut_into_several_launches(load, monkeypatch, executables):
    for module in (plan, source):
        monkeypatch.setattr(module, "LINKS_IN_A_KERNEL", 1)
    with load() as model:
        for seed in range(3):
            np.testing.assert_array_equal(*run_and_expect(model, seed))
    assert len(executables) == 1
    assert len(executables[0].plan.chain_kernels) > 2


def test_a_large_input_arrives_in_parts_from_several_threads(load, monkeypatch, caplog):
    monkeypatch.setattr(errands, "_SMALLEST_PART", 5000)
    with load() as model:
        for seed in range(20):
            np.testing.assert_array_equal(*run_and_expect(model, seed))
    assert "repeated" not in caplog.text


def test_staged_inputs_are_read_in_place_and_outlive_the_model(load, monkeypatch):
    with load() as model:
        [one], [other] = model.staged_inputs(), model.staged_inputs()
        one[...], other[...] = case(1)[0], case(2)[0]
        np.testing.assert_array_equal(*run_and_expect(model, 0))
        monkeypatch.delattr(chain.Inbox, "fill")
        for seed, staged in [(1, one), (2, other), (1, one)]:
            np.testing.assert_array_equal(model.run(staged)[0], case(seed)[1])
    np.testing.assert_array_equal(one, case(1)[0])


@pytest.mark.parametrize(
    "ask_again", [Interpreter.get_tensor, lambda interpreter, i: interpreter.tensor(i)()]
)
def test_the_drop_in_hands_over_an_output_and_can_still_tell_it_again(data, gpu, ask_again):
    interpreter = Interpreter(model_content=data, backend=gpu())
    interpreter.allocate_tensors()
    first, last = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
    for seed in range(5):
        interpreter.set_tensor(first, case(seed)[0])
        interpreter.invoke()
        found = interpreter.get_tensor(last)
        np.testing.assert_array_equal(found, case(seed)[1])
        assert tuple(interpreter.get_output_details()[0]["shape"]) == SHAPE
    assert not (found.base if found.base is not None else found).flags.owndata
    found[...] = 0
    for seed in (5, 6):
        interpreter.set_tensor(first, case(seed)[0])
    np.testing.assert_array_equal(ask_again(interpreter, last), case(4)[1])
    np.testing.assert_array_equal(interpreter.get_tensor(first), case(6)[0])
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(last), case(6)[1])


def drop_in(data, backend):
    """An interpreter that has run often enough to stage its input, and the indices of its two ends."""
    interpreter = Interpreter(model_content=data, backend=backend)
    interpreter.allocate_tensors()
    for _ in range(3):
        interpreter.invoke()
    return (
        interpreter,
        interpreter.get_input_details()[0]["index"],
        interpreter.get_output_details()[0]["index"],
    )


def test_set_tensor_starts_the_run_that_invoke_waits_for(data, gpu, monkeypatch):
    (one, first, last), (other, _, _) = drop_in(data, gpu()), drop_in(data, gpu())
    for seed in range(4):
        x, expected = case(seed)
        one.set_tensor(first, case(9)[0])
        one.set_tensor(first, np.asfortranarray(x) if seed % 2 else x)
        other.set_tensor(first, x.astype(">f4"))
        x[...] = 0
        with monkeypatch.context() as patch:
            patch.delattr(chain.Chain, "_launch")
            for interpreter in (one, other):
                interpreter.invoke()
                np.testing.assert_array_equal(interpreter.get_tensor(last), expected)


@pytest.mark.parametrize("view_comes_first", [False, True])
def test_an_input_that_changes_after_set_tensor_is_run_as_it_then_is(data, gpu, view_comes_first):
    interpreter, first, last = drop_in(data, gpu())
    for seed in range(3):
        view = interpreter.tensor(first)() if view_comes_first else None
        interpreter.set_tensor(first, case(9)[0])
        (view if view_comes_first else interpreter.tensor(first)())[...] = case(seed)[0]
        del view
        interpreter.invoke()
        np.testing.assert_array_equal(interpreter.get_tensor(last), case(seed)[1])


def test_a_second_set_tensor_counts_while_an_output_is_viewed(data, gpu):
    interpreter, first, last = drop_in(data, gpu())
    interpreter.set_tensor(first, case(1)[0])
    view = interpreter.tensor(last)()
    interpreter.set_tensor(first, case(2)[0])
    del view
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(last), case(2)[1])


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_step_fetches_its_depthwise_weights_while_it_waits(run_checked, monkeypatch, dtype):
    steps, real = [], MatmulKernel.render
    monkeypatch.setattr(MatmulKernel, "render", lambda *both: steps.append(real(*both)) or steps[-1])
    monkeypatch.setattr(LayerChoices, "_apart", [])
    b = Builder()
    y = b.conv(b.depthwise(b.input((1, 9, 10, 22), dtype), 5), 12)
    run_checked(b, y, bound=1e-5 if dtype == "float32" else 0)
    assert "finish_marked_copies" in steps[-1].body
