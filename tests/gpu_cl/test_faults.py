import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import litemux
from litemux.testing import Builder


def fail_with(error):
    def fail(*_, **__):
        raise error

    return fail


def test_an_opencl_error_in_mid_run_is_an_error_or_a_recorded_fallback(gpu, block, monkeypatch):
    builder, output = block
    data, [x] = builder.tflite(output), builder.inputs
    with litemux.load(data, gpu()) as named, litemux.load(data, [gpu(), "xnnpack"]) as listed:
        expected = named.run(x)[0]
        with monkeypatch.context() as patch:
            patch.setattr(cl, "enqueue_nd_range_kernel", fail_with(cl.RuntimeError("OUT_OF_RESOURCES")))
            with pytest.raises(litemux.DeviceError, match="OUT_OF_RESOURCES"):
                named.run(x)
            np.testing.assert_allclose(listed.run(x)[0], expected, rtol=1e-4, atol=1e-5)
        assert listed.report.backend == "xnnpack"
        assert "OUT_OF_RESOURCES" in str(listed.report)
        np.testing.assert_array_equal(named.run(x)[0], expected)


def test_exhausted_device_memory_is_named(gpu, block, monkeypatch):
    builder, output = block
    monkeypatch.setattr(cl, "enqueue_fill_buffer", fail_with(cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")))
    with pytest.raises(litemux.LitemuxError, match="the device is out of memory"):
        litemux.load(builder.tflite(output), gpu())


def test_ctrl_c_does_not_wait_for_a_build(run_checked, block, monkeypatch):
    finish_build = threading.Event()

    def endless_build(*_, **__):
        os.kill(os.getpid(), signal.SIGINT)
        finish_build.wait(60)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cl.Program, "build", endless_build)
        run_checked(*block)
    assert any(thread.name == "litemux-build" for thread in threading.enumerate())
    finish_build.set()
    run_checked(*block)


def test_an_integer_division_by_zero_is_an_error(gpu):
    b = Builder()
    data = b.tflite(b.op("FLOOR_DIV", b.input((2,), "int32"), b.input((2,), "int32", low=1, high=5)))
    with litemux.load(data, gpu(), strict=True) as model:
        with pytest.raises(litemux.InputError, match="division by zero"):
            model.run(np.int32([7, 7]), np.int32([2, 0]))
        assert model.run(np.int32([-7, 7]), np.int32([2, -1]))[0].tolist() == [-4, -7]


def test_threads_sharing_models_each_get_their_own_answer(gpu, block):
    builder, output = block
    data, [x] = builder.tflite(output), builder.inputs
    with (
        litemux.load(data, gpu()) as one,
        litemux.load(data, gpu()) as other,
        ThreadPoolExecutor(8) as threads,
    ):
        expected = [one.run(x * n)[0].copy() for n in range(60)]
        found = list(threads.map(lambda n: (one, other)[n % 2].run(x * n)[0], range(60)))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_memory_stays_flat_over_many_runs_and_loads(gpu):
    b = Builder()
    data, [x] = b.tflite(b.op("ABS", b.input((256, 256)))), b.inputs

    def churn(loads, runs):
        for _ in range(loads):
            with litemux.load(data, gpu()) as model:
                model.run(x)
        with litemux.load(data, gpu()) as model:
            for _ in range(runs):
                model.run(x)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    settled = churn(30, 1000)
    assert churn(300, 100_000) - settled < 16 << 20
