"""LiteRT's GPU accelerator. Most of these need Vulkan or Metal; a software driver will do."""

import os
import subprocess
import sys

import numpy as np
import pytest

import litemux
from litemux.demo import MODEL, picture
from litemux.errors import CompileError, Unavailable
from litemux.testing import CASES, Builder, assert_conforms, distance, mobilenet_v2, oracle
from litemux_gpu_litert import GpuLiteRTBackend
from litemux_gpu_litert.claims import _at_fault

BACKEND = {"name": "gpu_litert", "min_partition_flops": 0}


@pytest.fixture(scope="module")
def device():
    try:
        return GpuLiteRTBackend().probe(GpuLiteRTBackend.Options())[0]
    except Unavailable as error:
        pytest.skip(str(error))


@pytest.mark.skipif(sys.platform != "linux", reason="hides the Vulkan drivers")
def test_without_a_driver_the_error_has_a_fix_and_nothing_is_printed():
    program = (
        f"import litemux\nprint(litemux.load({str(MODEL)!r}, ['gpu_litert', 'xnnpack']).report.to_json())"
    )
    environment = {**os.environ, "VK_ICD_FILENAMES": os.devnull, "VK_DRIVER_FILES": os.devnull}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "Vulkan driver" in done.stdout and done.stderr == ""


@pytest.mark.parametrize(
    ("bad", "together", "refused"), [({2, 7}, 1, {2, 7}), ({4, 5}, 2, {5}), (set(), 1, set())]
)
def test_the_search_finds_ops_that_fail_alone_or_in_company(bad, together, refused):
    found = _at_fault(range(10), lambda ops: "wrong" if len(bad.intersection(ops)) >= together else None)
    assert found == dict.fromkeys(refused, "wrong")


def test_it_computes_in_fp32_and_is_quiet(device, capfd):
    with litemux.load(MODEL, "gpu_litert", strict=True) as model, litemux.load(MODEL, "cpu") as reference:
        assert distance(model.run(picture())[0], reference.run(picture())[0]) < 1e-5
        assert model.report.device == device.name
    assert capfd.readouterr() == ("", "")


def test_an_op_that_it_gets_wrong_runs_on_the_cpu(device):
    builder = Builder()
    x = builder.op("ABS", builder.input((1, 4, 4, 4)))
    x = builder.layer("TRANSPOSE_CONV", x, (4, 3, 3, 4), output_size=(7, 7), stride_h=2, stride_w=2)
    graph = builder.graph(builder.op("NEG", x))
    with litemux.load(graph.to_tflite(), BACKEND) as model:
        assert distance(model.run(*builder.inputs)[0], oracle(graph, builder.inputs)[0]) < 1e-5
        first, suspect, last = model.report.ops
    assert first.backend == last.backend == "gpu_litert"
    assert suspect.backend == "gpu_litert" or "another result than the CPU" in suspect.reason


def test_auto_passes_over_a_software_device(device):
    if device.kind != "cpu":
        pytest.skip("this is a real GPU")
    with litemux.load(mobilenet_v2(size=96)) as model:
        reasons = {entry.backend: entry.reason for entry in model.report.passed_over}
    assert "only device is the CPU" in reasons["gpu_litert"]


def test_quantized_ops_need_leave(device):
    builder = Builder()
    graph = builder.graph(builder.conv(builder.input((1, 8, 8, 4), "int8"), 4, 3))
    with pytest.raises(CompileError, match="quantized_as_float"):
        litemux.load(graph.to_tflite(), BACKEND)
    with litemux.load(graph.to_tflite(), {**BACKEND, "quantized_as_float": True}) as model:
        found, expected = model.run(*builder.inputs)[0], oracle(graph, builder.inputs)[0]
    np.testing.assert_allclose(found.astype(int), expected, atol=1)


@pytest.mark.slow
def test_it_conforms(device):
    assert_conforms(BACKEND, [case for case in CASES if "float32" in case.name], may_refuse=True)
