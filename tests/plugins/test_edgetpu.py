"""The Edge TPU backend, through ctypes and LiteRT, on the double: it adds one to each input byte."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import litemux
import litemux_edgetpu as coral
from litemux.errors import CompileError, ConfigError, DeviceError, ModelError, Unavailable
from litemux.interpreter import Interpreter, load_delegate
from litemux.testing import Builder

OP = "edgetpu-custom-op"
X = np.arange(8, dtype=np.uint8).reshape(1, 8)


def compiled(source="x", result="y"):
    builder = Builder()
    output = builder.op(OP, builder.input(X.shape, "uint8", source))
    output.name = result
    return builder.tflite(output)


def load(model=None, **options):
    return litemux.load(model or compiled(), {"name": "edgetpu", **options})


@pytest.mark.parametrize("name", ["coral_mobilenet_v1_0_25_128_quant", "coral_split_concat"])
def test_a_compiled_model_goes_to_the_tpu_by_itself(double, test_data, name, capfd):
    with litemux.load(test_data / "models" / f"{name}_edgetpu.tflite") as model:
        inputs = [spec.sample(np.random.default_rng(0)) for spec in model.inputs]
        for output, spec in zip(model.run(*inputs), model.outputs, strict=True):
            np.testing.assert_array_equal(output, np.resize(inputs[0] + 1, spec.shape), strict=True)
        assert model.report.backend == "edgetpu" and "usb1" in model.report.device
        assert [op.backend for op in model.report.ops] == ["edgetpu"]
    assert double.events("invoke") == ["usb1"]
    assert len(double.events("close")) == len(double.events("open"))
    assert capfd.readouterr() == ("", "")


def test_ops_beside_the_compiled_one_are_listed_on_the_cpu(double):
    builder = Builder()
    data = builder.tflite(builder.op("CAST", builder.op(OP, builder.input(X.shape, "uint8")), dtype="int32"))
    with litemux.load(data) as model:
        np.testing.assert_array_equal(model.run(X)[0], X + 1)
        assert [op.backend == "edgetpu" for op in model.report.ops] == [True, False]
    with pytest.raises(CompileError, match="CAST"):
        litemux.load(data, "edgetpu", strict=True)


def test_a_compiled_op_in_a_subgraph_counts(double):
    body = Builder()
    branch = body.graph(body.op(OP, body.input(X.shape, "uint8")))
    builder = Builder()
    inputs = builder.input((1,), "bool"), builder.input(X.shape, "uint8")
    branches = {"then_subgraph_index": branch, "else_subgraph_index": branch}
    with litemux.load(
        builder.tflite(builder.op("IF", *inputs, dtype="uint8", shape=X.shape, **branches))
    ) as model:
        np.testing.assert_array_equal(model.run(np.array([True]), X)[0], X + 1)
        assert model.report.backend == "edgetpu"


def test_an_uncompiled_model_is_refused(double):
    builder = Builder()
    with pytest.raises(CompileError, match=r"not compiled for the Edge TPU.*edgetpu_compiler"):
        load(builder.tflite(builder.op("NEG", builder.input((4,)))))


@pytest.mark.parametrize(
    ("device", "expected"),
    [("", "pci1"), ("usb", "usb1"), (":2", "usb2"), ("usb:1", "usb2"), ("pci:0", "pci1")],
)
def test_settings_reach_the_device_that_the_string_names(double, device, expected):
    double.plug("usb2", "pci1", "usb1")
    load(device=device, performance="low", usb_always_dfu=True, usb_max_bulk_in_queue_length=0).close()
    assert double.events("open") == [
        f"{expected} Performance=Low Usb.AlwaysDfu=True Usb.MaxBulkInQueueLength=0"
    ]


@pytest.mark.parametrize(
    "options",
    [{"device": "usb0"}, {"device": []}, {"performance": "fast"}, {"usb_max_bulk_in_queue_length": 256}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        load(**options)


def test_no_library_is_told_to_the_owner_of_a_compiled_model(tmp_path):
    with pytest.raises(Unavailable, match=r"cannot load the library.*install libedgetpu"):
        load(library=tmp_path / "libedgetpu.so.1")
    with pytest.raises(CompileError, match="compiled for the Edge TPU"):
        litemux.load(compiled(), "xnnpack")


def test_no_device(double):
    double.plug()
    with pytest.raises(litemux.LitemuxError, match=r"(?s)compiled for the Edge TPU.*finds no Edge TPU.*plug"):
        litemux.load(compiled())
    double.plug("usb1", "pci1")
    with pytest.raises(Unavailable, match=r"no Edge TPU 'usb:1'.*pci:0, usb:0"):
        load(device="usb:1")


@pytest.mark.parametrize(
    ("device", "status", "message"),
    [
        ("usb1", "Permission denied: USB error -3 [OpenDevice]", "no permission.*group plugdev"),
        (
            "pci1",
            "Failed precondition: Device open failed : -1 (Permission denied)",
            "no permission.*group apex",
        ),
        ("pci1", "Failed precondition: Device open failed : -1 (Operation not permitted)", "busy.*stop that"),
        ("usb1", "Not found: OpenDevice", "cannot open.*Not found: OpenDevice.*reconnect"),
    ],
)
def test_why_a_device_does_not_open(double, device, status, message):
    double.plug(device)
    double.set(f"{device}.error", status)
    with pytest.raises(Unavailable, match=message):
        load()


def test_a_device_that_another_program_holds_is_busy_and_passed_over(double):
    program = "import sys, litemux; m = litemux.load(sys.argv[1]); print(flush=True); sys.stdin.read()"
    (path := double.folder / "model.tflite").write_bytes(compiled())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(Unavailable, match="usb1 is busy in another process"):
            load()
        double.plug("usb1", "usb2")
        with load() as model:
            assert "usb2" in model.report.device


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_that_its_parent_holds_the_device(double):
    with load() as model:
        if not (child := os.fork()):
            try:
                model.run(X)
            except Unavailable as error:
                os._exit("busy" not in str(error))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        np.testing.assert_array_equal(model.run(X)[0], X + 1)


def test_models_share_a_device_and_its_settings(double):
    with load(performance="low") as first, load() as second:
        np.testing.assert_array_equal(second.run(first.run(X)[0])[0], X + 2)
        with pytest.raises(Unavailable, match="open with other settings"):
            load(performance="max")


@pytest.mark.parametrize("fault", ["crash_in_prepare", "crash_in_invoke"])
def test_a_library_for_another_runtime_is_named_and_the_program_lives(double, fault):
    double.set(fault)
    message = r"Segmentation fault.*another runtime than ai-edge-litert \d"
    with pytest.raises(litemux.LitemuxError, match=message), litemux.load(compiled()) as model:
        model.run(X)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("usb1.hold", "did not answer within 1 s"),
        ("crash_in_invoke", "crashed"),
        ("fail_in_invoke", "USB transfer"),
    ],
)
def test_the_call_after_a_fault_recovers(double, fault, message):
    with load(timeout=1) as model:
        model.run(X)
        double.set(fault)
        with pytest.raises(DeviceError, match=message):
            model.run(X)
        double.clear(fault)
        np.testing.assert_array_equal(model.run(X)[0], X + 1)


def test_state_stays_on_one_device_and_its_loss_is_told(double, test_data):
    double.plug("usb1", "usb2")
    with load(test_data / "models/coral_keras_lstm_mnist_ptq_edgetpu.tflite", device="all") as model:
        x = np.zeros((1, 28, 28), np.uint8)
        first = [outputs[0][0, 0] for outputs in model.map([x] * 3)]
        model.reset()
        assert len(set(first)) == 3 and [model.run(x)[0][0, 0] for _ in first] == first
        assert set(double.events("invoke")) == {"usb1"}
        double.set("crash_in_invoke")
        with pytest.raises(DeviceError, match="lost its state"):
            model.run(x)


def test_a_pool_keeps_every_device_busy(double):
    double.plug("usb1", "usb2", "usb3")
    holds = [f"usb{n}.hold" for n in (1, 2, 3)]
    with load(device="all") as model:
        for hold in holds:
            double.set(hold)
        futures = [model.submit(X + n) for n in range(6)]
        double.wait_for("usb1", "usb2", "usb3")
        for hold in holds:
            double.clear(hold)
        assert [future.result()[0][0, 0] for future in futures] == list(range(1, 7))


def test_segments_form_a_pipeline(double, tmp_path):
    builder = Builder()
    first, middle = builder.input(X.shape, "uint8", "x"), builder.input(X.shape, "uint8", "middle")
    segments = [compiled("x", "middle"), builder.tflite(builder.op(OP, middle, first))]
    paths = [tmp_path / f"net_segment_{n}_of_2_edgetpu.tflite" for n in range(2)]
    for path, segment in zip(paths, segments, strict=True):
        path.write_bytes(segment)
    double.plug("usb1", "usb2")
    with load(coral.join_segments(reversed(paths)), device=["usb:0", "usb:1"]) as model:
        assert len(model.inputs) == len(model.outputs) == 1
        double.set("usb2.hold")
        futures = [model.submit(X), model.submit(X + 10)]
        double.wait_for("usb1", "usb1", "usb2")
        double.clear("usb2.hold")
        assert [future.result()[0][0, 0] for future in futures] == [2, 12]
    with pytest.raises(ModelError, match="2 segments needs each of them once"):
        coral.join_segments(paths[:1])
    with pytest.raises(ModelError, match="segment 1 reads 'other'"):
        coral.join_segments([segments[0], compiled("other")])


def test_a_pycoral_program_needs_only_another_import(double):
    double.plug("usb1", "pci1")
    assert coral.list_edge_tpus() == [{"type": "pci", "path": "pci1"}, {"type": "usb", "path": "usb1"}]
    assert coral.get_runtime_version().endswith("RuntimeVersion(14)")
    interpreter = coral.make_interpreter(compiled(), device="usb")
    interpreter.allocate_tensors()
    for n, form in enumerate([np.ravel, bytes, lambda x: (ctypes.c_void_p(x.ctypes.data), x.size)]):
        x = X + n
        coral.run_inference(interpreter, form(x))
        np.testing.assert_array_equal(
            interpreter.tensor(interpreter.get_output_details()[0]["index"])(), x + 1
        )
    assert set(double.events("invoke")) == {"usb1"}
    for wrong in (b"short", X.astype(np.float32)):
        with pytest.raises(ValueError, match="but the model takes"):
            coral.run_inference(interpreter, wrong)


def test_load_delegate_of_libedgetpu_means_this_backend(double):
    double.plug("usb1", "pci1")
    delegate = load_delegate("libedgetpu.so.1", {"device": "usb", "Performance": "Medium"})
    Interpreter(model_content=compiled(), experimental_delegates=[delegate]).allocate_tensors()
    assert double.events("open") == ["usb1 Performance=Medium"]


def test_the_manuals_examples_run(double, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/backends.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("model_edgetpu.tflite").write_bytes(compiled())
    for number, ends in enumerate(["xy", "yz"]):
        Path(f"model_segment_{number}_of_2_edgetpu.tflite").write_bytes(compiled(*ends))
    double.plug("usb1", "usb2")
    exec("".join(re.findall(r"(?s)needs: edgetpu -->\n```python\n(.*?)```", page)), {})
    assert "usb1, then the Edge TPU at usb2" in capsys.readouterr().out
