"""External delegates, on LiteRT and, where it is installed, on tflite-runtime."""

import ctypes.util
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import litemux
from litemux.errors import CompileError, DeviceError, Unavailable
from litemux.testing import Builder

X = np.array([[-1, 2, -3, 4]], np.float32)


def chain(*ops):
    builder = Builder()
    x = builder.input(X.shape)
    x.shape_signature = (-1, 4)
    for op in ops:
        x = builder.op(op, x)
    return builder.tflite(x)


@pytest.fixture(params=["litert", "tflite_runtime"])
def backend(request, double):
    if request.param == "tflite_runtime" and not find_spec("tflite_runtime"):
        pytest.skip("tflite-runtime is not installed")
    return {
        "name": "delegate",
        "library": double.library,
        "options": {"take": "NEG"},
        "runtime": request.param,
    }


def test_the_report_shows_what_the_delegate_took(backend, double, capfd):
    backend["options"] |= {"level": 3, "fast": True}
    with litemux.load(chain("ABS", "NEG"), backend) as model:
        for x in (X, np.tile(X, (3, 1))):
            np.testing.assert_array_equal(model.run(x)[0], -abs(x), strict=True)
        left, taken = model.report.ops
    assert taken.backend == "delegate" != left.backend and "did not take" in left.reason
    assert double.events("open") == ["delegate take=NEG level=3 fast=True"]
    assert double.events("invoke") == ["NEG"] * 2
    assert capfd.readouterr() == ("", "")
    assert str(double.library) not in Path("/proc/self/maps").read_text()


def test_a_delegate_that_takes_no_op_is_an_error_alone_and_reported_in_a_list(backend):
    with pytest.raises(CompileError, match="no op"):
        litemux.load(chain("ABS"), backend)
    with litemux.load(chain("ABS"), [backend, "xnnpack"]) as model:
        assert model.report.backend == "xnnpack" and "no op" in str(model.report)


def test_a_vendors_own_op_reaches_its_delegate(backend):
    builder = Builder()
    data = builder.tflite(builder.op("acme-npu", builder.input((4,), "uint8")))
    with litemux.load(data, {**backend, "options": {"take": "acme-npu"}}) as model:
        assert model.run(np.arange(4, dtype=np.uint8))[0].tolist() == [1, 2, 3, 4]
    with pytest.raises(CompileError, match="acme-npu"):
        litemux.load(data, backend)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crash_in_prepare", r"Segmentation fault.*another runtime than (ai-edge-litert|tflite-runtime) \d"),
        ("fail_in_prepare", "the model is too large"),
    ],
)
def test_a_delegate_that_fails_at_load_says_why(backend, double, fault, message):
    double.set(fault)
    with pytest.raises(litemux.LitemuxError, match=message):
        litemux.load(chain("NEG"), backend)


def test_a_delegate_that_refuses_its_options_is_quoted(backend):
    with pytest.raises(Unavailable, match="refused to start: no such core"):
        litemux.load(chain("NEG"), {**backend, "options": {"refuse": "no such core"}})


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (None, "no delegate library is named"),
        ("libnothing.so", "cannot load the library.*libnothing.so"),
        (ctypes.util.find_library("m"), "lacks tflite_plugin_create_delegate"),
    ],
)
def test_a_wrong_library_is_named(library, message):
    with pytest.raises(Unavailable, match=message):
        litemux.load(chain("NEG"), {"name": "delegate", "library": library})


@pytest.mark.skipif(bool(find_spec("tflite_runtime")), reason="tflite-runtime is installed")
def test_a_missing_runtime_names_its_extra(double):
    with pytest.raises(Unavailable, match=r"litemux\[tflite-runtime\]"):
        litemux.load(
            chain("NEG"), {"name": "delegate", "library": double.library, "runtime": "tflite_runtime"}
        )


def test_a_bare_name_is_found_beside_the_config_file_and_never_in_the_working_directory(
    double, tmp_path, monkeypatch
):
    shutil.copy(double.library, tmp_path / "libacme.so")
    config = tmp_path / "litemux.toml"
    config.write_text('[[backend]]\nname = "delegate"\nlibrary = "libacme.so"\noptions = { take = "NEG" }\n')
    with litemux.load(chain("NEG"), config=config) as model:
        np.testing.assert_array_equal(model.run(X)[0], -X)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Unavailable, match="cannot load the library"):
        litemux.load(chain("NEG"), {"name": "delegate", "library": "libacme.so"})


def test_a_delegate_that_crashes_in_a_list_is_replaced_on_record(double):
    builder = Builder()
    data = builder.tflite(builder.op("NEG", builder.input(X.shape)))
    backend = {"name": "delegate", "library": double.library, "options": {"take": "NEG"}}
    with litemux.load(data, backend) as alone, litemux.load(data, [backend, "xnnpack"]) as listed:
        double.set("crash_in_invoke")
        with pytest.raises(DeviceError, match="crashed"):
            alone.run(X)
        np.testing.assert_array_equal(listed.run(X)[0], -X)
        assert listed.report.backend == "xnnpack" and "crashed" in str(listed.report)
