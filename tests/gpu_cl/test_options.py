import itertools

import numpy as np
import pydantic
import pyopencl as cl
import pytest

import litemux
from litemux.testing import Builder, distance, oracle
from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.runtime import devices


def test_exactly_tflites_fifteen_orders_of_priorities_are_valid():
    valid = {}
    for priorities in itertools.product(["auto", "precision", "latency", "memory"], repeat=3):
        try:
            valid[priorities] = OpenCLOptions(priorities=priorities).arithmetic
        except pydantic.ValidationError:
            continue
    assert len(valid) == 15
    assert all((arithmetic == "fp32") == (order[0] == "precision") for order, arithmetic in valid.items())


def test_precision_is_full_unless_asked_and_contradictions_are_errors():
    assert OpenCLOptions().arithmetic == "fp32"
    assert OpenCLOptions(allow_precision_loss=True).arithmetic == "half"
    assert OpenCLOptions(allow_precision_loss=True, precision="fp16").arithmetic == "fp16"
    with pytest.raises(pydantic.ValidationError, match="contradict"):
        OpenCLOptions(allow_precision_loss=False, precision="fp16")


@pytest.mark.parametrize("precision", ["fp16", "half"])
def test_lower_precision_keeps_float_ends_and_stays_close(run_checked, precision):
    b = Builder()
    y = b.conv(b.depthwise(b.conv(b.input((1, 24, 24, 3)), 16, 3, activation="RELU")), 8)
    [found] = run_checked(b, y, bound=2e-3, precision=precision)
    assert found.dtype == np.float32
    assert distance(found, oracle(b.graph(y), b.inputs)[0]) > 1e-5


def test_a_device_is_chosen_by_position_or_name(gpu, block):
    builder, output = block
    [best, *_] = devices.usable_devices(OpenCLOptions())
    for wanted in (0, best.name[1:6].upper()):
        assert devices.usable_devices(OpenCLOptions(device=wanted))[0] == best
    with pytest.raises(litemux.LitemuxError, match=r"no OpenCL device matches 'abacus'.*one of 0 \("):
        litemux.load(builder.tflite(output), gpu(device="abacus"))


def test_without_a_driver_the_error_names_the_fix_and_a_list_moves_on(block, monkeypatch):
    def no_platforms():
        raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    builder, output = block
    monkeypatch.setattr(cl, "get_platforms", no_platforms)
    monkeypatch.setattr(devices, "_all_devices", devices._all_devices.__wrapped__)
    with pytest.raises(litemux.LitemuxError, match=r"no OpenCL driver.*install"):
        litemux.load(builder.tflite(output), "gpu_cl")
    assert litemux.load(builder.tflite(output), ["gpu_cl", "xnnpack"]).report.backend == "xnnpack"
