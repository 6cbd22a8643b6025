import dataclasses

import pytest

import litemux
from litemux.testing import Builder, distance, oracle
from litemux_gpu_cl.runtime import building, devices


@pytest.fixture
def gpu():
    """Make the backend's settings; untuned unless they say otherwise."""
    return lambda **options: {"name": "gpu_cl", "usage": "fast_single_answer", **options}


@pytest.fixture
def impose(monkeypatch):
    """Make the device seem to have other limits."""
    real = devices.target_of
    return lambda **limits: monkeypatch.setattr(
        devices, "target_of", lambda d: dataclasses.replace(real(d), **limits)
    )


@pytest.fixture
def executables(monkeypatch):
    """Every executable that a load builds or restores."""
    made = []
    real = building.Builder.executable

    def record(*arguments, **settings):
        made.append(real(*arguments, **settings))
        return made[-1]

    monkeypatch.setattr(building.Builder, "executable", record)
    return made


@pytest.fixture
def run_checked(gpu):
    """Run a builder's graph wholly on the device and compare it with the oracle."""

    def run(builder, *outputs, bound=1e-5, **options):
        with litemux.load(builder.tflite(*outputs), gpu(**options), strict=True) as model:
            found = model.run(*builder.inputs)
        for got, expected in zip(found, oracle(builder.graph(*outputs), builder.inputs), strict=True):
            assert distance(got, expected) <= bound
        return found

    return run


@pytest.fixture
def block():
    """A small residual block: its builder, and its output."""
    b = Builder()
    x = b.input((1, 24, 24, 8))
    return b, b.op("ADD", x, b.conv(b.depthwise(x, activation="RELU6"), 8), fused_activation_function="RELU")
