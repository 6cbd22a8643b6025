"""Values and sizes that the conformance suite, which every backend must pass, leaves out."""

from dataclasses import replace

import numpy as np
import pytest

import litemux
from litemux.graph.reference import run_reference
from litemux.testing import Builder, distance
from litemux_gpu_cl.compiler import tensors
from litemux_gpu_cl.compiler.assembly import Assembler
from litemux_gpu_cl.compiler.lowering import Lowered
from litemux_gpu_cl.compiler.nodes import INT32, Input
from litemux_gpu_cl.compiler.target import Mode
from litemux_gpu_cl.options import OpenCLOptions
from litemux_gpu_cl.runtime.compilers import Compilers
from litemux_gpu_cl.runtime.devices import open_session
from litemux_gpu_cl.runtime.executable import link
from litemux_gpu_cl.runtime.launches import Launches


def given(builder, values, dtype="float32"):
    tensor = builder.input(np.shape(values), dtype)
    builder.samples[tensor] = np.array(values, dtype)
    return tensor


def test_activations_keep_a_nan_and_extremes_pass_over_it(run_checked):
    b = Builder()
    x = given(b, [[[[np.nan, 1, 2], [1, np.nan, 0], [-7, 9, 0]]]])
    kept = [b.op(name, x) for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "SIGN")]
    kept += [b.conv(x, 2, activation=name) for name in ("RELU", "RELU6")]
    passed = [b.op(name, x, [3]) for name in ("ARG_MAX", "ARG_MIN", "REDUCE_MAX")]
    found = run_checked(b, *kept, *passed)
    assert [np.isnan(y).any() for y in found] == [True] * len(kept) + [False] * len(passed)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("channels", [3, 8])
def test_bytes_are_paired_rightly_in_windows_of_any_shape(run_checked, dtype, channels):
    b = Builder()
    x = b.input((1, 9, 8, channels), dtype)
    windows = [1, (1, 3), (3, 1), 2, (2, 3), (4, 5), 5, (8, 7)]
    run_checked(b, *(b.depthwise(x, window) for window in windows), bound=0)


def test_int8_weights_with_a_zero_point_are_left_to_the_cpu(gpu):
    b = Builder()
    x = b.input((1, 5, 5, 8), "int8")
    y = b.depthwise(b.op("ADD", x, x))
    weights = b.ops[-1].inputs[1]
    weights.quantization = replace(weights.quantization, zero_point=np.full(8, 5))
    with litemux.load(b.tflite(y), gpu(min_partition_flops=0)) as model:
        [found], [expected] = model.run(*b.inputs), run_reference(b.graph(y), b.inputs, kernels="builtin")
        np.testing.assert_array_equal(found, expected)
        assert "zero point" in model.report.ops[1].reason


def test_logistic_follows_the_reference_where_that_takes_exp_for_it(run_checked):
    b = Builder()
    run_checked(b, b.op("LOGISTIC", b.input((64,), low=-12, high=-9)))


def test_a_cast_from_floats_saturates(run_checked):
    b = Builder()
    x = given(b, [255.9, 256, 300, -1.5, -200, 1e5, 1e30, -np.inf, np.nan])
    types = ("uint8", "int8", "int16", "int32", "int64")
    run_checked(b, *(b.op("CAST", x, dtype=dtype) for dtype in types), bound=0)


def test_integers_wrap_even_where_a_compiler_could_assume_otherwise(run_checked):
    b = Builder()
    x = given(b, [2**31 - 1, -(2**31), 50_000, -7], "int32")
    signs = [b.op("LESS", y, 0) for y in (b.op("MUL", x, x), b.op("SQUARED_DIFFERENCE", x, 3))]
    run_checked(b, *signs, *(b.op("GREATER", b.op(name, x, 5), x) for name in ("ADD", "SUB")), bound=0)


def test_a_constant_keeps_the_signs_of_its_zeros(run_checked):
    b = Builder()
    run_checked(b, b.op("ATAN2", np.array([0.0, -0.0], np.float32), given(b, [-1, -1])))


def test_an_index_past_32_bits_is_out_of_range(gpu):
    b = Builder()
    picked = b.op("GATHER", b.input((5, 3)), given(b, [1, 2**32 + 1], "int64"))
    with litemux.load(b.tflite(picked), gpu()) as model, pytest.raises(litemux.InputError, match="range"):
        model.run(*b.inputs)


def test_local_response_normalization_takes_its_whole_window(gpu):
    b = Builder()
    y = b.op("LOCAL_RESPONSE_NORMALIZATION", b.input((2, 3, 3, 9)), radius=2, bias=2.0, alpha=0.3, beta=0.75)
    with litemux.load(b.tflite(y), gpu(), strict=True) as model:
        [found] = model.run(*b.inputs)
    assert distance(found, *run_reference(b.graph(y), b.inputs, kernels="builtin")) < 1e-5


def test_a_tensor_that_is_never_stored_may_outgrow_32_bits():
    rows, columns, period, step = 100_003, 100_019, 1009, 9973
    table = Input((period,), INT32)
    huge = tensors.view(table, (rows, columns), lambda i, j: [(i * 7 + j) % period])
    corner = tensors.strided(tensors.reshape(huge, (columns, rows)), [range(0, rows, step)] * 2)
    session = open_session(OpenCLOptions())
    assembler = Assembler(Lowered([table], [tensors.copy(table)], [corner], []), session.target, Mode())
    artifact = assembler.assemble(assembler.first_choices())
    launches = Launches(
        link(Compilers(session), artifact.plan, artifact.sources, artifact.weights), session.queue()
    )
    picked = np.arange(0, rows, step)
    i, j = np.divmod(picked[:, None] * rows + picked, columns)
    np.testing.assert_array_equal(launches.run([np.arange(period, dtype=INT32)])[0], (i * 7 + j) % period)
