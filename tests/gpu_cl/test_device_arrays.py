import itertools

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import litemux
from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.runtime.devices import usable_devices


def new_queue():
    return cl.CommandQueue(cl.Context(usable_devices(OpenCLOptions())[:1]))


@pytest.fixture
def setting(gpu, block):
    builder, output = block
    queue = new_queue()
    with litemux.load(builder.tflite(output), gpu(queue=queue)) as model:
        yield model, queue, builder.inputs[0]


@pytest.mark.parametrize("items", [1, 6])
def test_inputs_and_outputs_may_each_be_on_either_side(setting, items):
    model, queue, x = setting
    call = model.run if items == 1 else model.run_batch
    x = x * np.arange(1, items + 1, dtype=np.float32).reshape(-1, 1, 1, 1)
    expected = np.concatenate([model.run(item[None])[0] for item in x])
    for input_there, output_there in itertools.product([False, True], repeat=2):
        source = cl_array.to_device(queue, x) if input_there else x
        target = cl_array.empty(queue, x.shape, x.dtype) if output_there else np.empty_like(x)
        assert call(source, out=[target])[0] is target
        np.testing.assert_allclose(target.get() if output_there else target, expected, rtol=1e-5, atol=1e-5)


def test_two_runs_chain_through_a_slice_of_a_device_array(setting):
    model, queue, x = setting
    between = cl_array.empty(queue, (2, *x.shape[1:]), x.dtype)[1:]
    model.run(x, out=[between])
    np.testing.assert_allclose(model.run(between)[0], model.run(model.run(x)[0])[0], rtol=1e-5, atol=1e-5)


def test_an_array_of_another_context_is_refused(setting):
    model, _, x = setting
    with pytest.raises(litemux.InputError, match="option 'queue'"):
        model.run(cl_array.to_device(new_queue(), x))


@pytest.mark.parametrize(("dtype", "items"), [("float16", 1), ("float64", 5), ("float32", 5)])
def test_other_float_types_and_strides_are_converted_on_the_device(setting, dtype, items):
    model, queue, x = setting
    call = model.run if items == 1 else model.run_batch
    x = (x * np.arange(1, items + 1).reshape(-1, 1, 1, 1)).astype(dtype)
    channels_first = cl_array.to_device(queue, x.transpose(0, 3, 1, 2).copy())
    result = cl_array.empty(queue, channels_first.shape, dtype)
    call(channels_first.transpose((0, 2, 3, 1)), out=[result.transpose((0, 2, 3, 1))])
    expected = call(x)[0].astype(dtype)
    np.testing.assert_allclose(result.get().transpose(0, 2, 3, 1), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.dtype("float32").newbyteorder(), np.longdouble])
def test_floats_that_the_device_cannot_read_go_through_the_host(setting, dtype):
    model, queue, x = setting
    result = cl_array.empty(queue, x.shape, dtype)
    model.run(cl_array.to_device(queue, x.astype(dtype)), out=[result])
    np.testing.assert_array_equal(result.get(), model.run(x)[0])


def test_strides_that_cannot_pass_through_the_host_are_refused(block):
    builder, output = block
    mirrored = cl_array.to_device(new_queue(), builder.inputs[0])[:, ::-1]
    with litemux.load(builder.tflite(output), "xnnpack") as model:
        with pytest.raises(litemux.InputError, match="through the host"):
            model.run(mirrored)
        with pytest.raises(litemux.InputError, match="through the host"):
            model.run(*builder.inputs, out=[mirrored])
