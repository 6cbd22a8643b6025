import pytest

import litemux
from litemux.custom_ops import resolve_custom_ops
from litemux.testing import CASES, assert_conforms

PARTS = 6
# The ops of TensorFlow Lite's GPU delegate, its fused LSTM aside, and those that real models need besides.
PROMISED = """
    ABS ADD ADD_N AVERAGE_POOL_2D BATCH_MATMUL CAST CONCATENATION CONV_2D COS CUMSUM DENSIFY DEPTHWISE_CONV_2D
    DEPTH_TO_SPACE DEQUANTIZE DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GELU GREATER
    GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGISTIC MAXIMUM MAX_POOL_2D MEAN
    MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL ONE_HOT PACK PAD PADV2 POW PRELU QUANTIZE REDUCE_MAX REDUCE_MIN
    REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT
    SELECT SELECT_V2 SIGN SIN SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE
    STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV UNPACK
    ARG_MAX ARG_MIN GATHER_ND SQUEEZE EXPAND_DIMS SHAPE FILL BROADCAST_TO L2_NORMALIZATION LOG_SOFTMAX ROUND
    CEIL LOGICAL_OR LOGICAL_NOT REVERSE_V2 SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND RFFT2D COMPLEX_ABS
    STABLEHLO_COMPOSITE
"""


def test_table_covers_each_promised_op():
    assert {case.op for case in CASES} == {*PROMISED.split(), *resolve_custom_ops()}
    assert len({case.name for case in CASES}) == len(CASES)


def test_cpu_runs_every_built_in_op():
    assert_conforms("cpu", [case for case in CASES if case.op not in resolve_custom_ops()])


def test_xnnpack_is_right_on_what_it_takes():
    results = assert_conforms("xnnpack", may_refuse=True)
    passed = {result.case.op for result in results if result.status == "passed"}
    assert passed >= {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MAX_POOL_2D", "SOFTMAX"}
    assert "CUMSUM" not in passed  # which LiteRT's own kernel runs


@pytest.mark.parametrize("name", ["gpu_cl"])
@pytest.mark.parametrize("part", range(PARTS))
def test_gpu_runs_every_op(backend, part):
    assert_conforms(backend, CASES[part * len(CASES) // PARTS : (part + 1) * len(CASES) // PARTS])


def test_suite_fails_when_the_backend_runs_nothing():
    with pytest.raises(AssertionError, match="ran none"):
        assert_conforms("xnnpack", [case for case in CASES if case.op == "CUMSUM"], may_refuse=True)


def test_suite_raises_for_a_backend_that_is_unavailable():
    with pytest.raises(litemux.LitemuxError, match="Android"):
        assert_conforms("nnapi")
