import numpy as np
import pytest

from litemux.testing import Builder


@pytest.fixture
def launches(run_checked, executables):
    def count(builder, *outputs):
        run_checked(builder, *outputs, single_launch=False)
        return len(executables[-1].plan.calls)

    return count


def test_a_residual_block_is_one_launch(launches, block):
    assert launches(*block) == 1


def test_padding_and_a_pooled_channel_padded_shortcut_join_the_convolution(launches):
    b = Builder()
    x = b.input((1, 16, 16, 8))
    padded = b.op("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    y = b.conv(b.depthwise(padded, 3, 2, padding="VALID"), 12)
    shortcut = b.op("PAD", b.pool("MAX_POOL_2D", x), [[0, 0], [0, 0], [0, 0], [0, 4]])
    assert launches(b, b.op("PRELU", b.op("ADD", y, shortcut), b.random((12,)))) == 1


def test_views_and_elementwise_chains_cost_no_launch(launches):
    b = Builder()
    x = b.input((1, 4, 6, 8))
    joined = b.op("CONCATENATION", x, b.op("TANH", x), axis=3)
    y = b.conv(b.op("TRANSPOSE", joined, [0, 2, 1, 3]), 8)
    swish = b.op("MUL", y, b.op("LOGISTIC", y))
    assert launches(b, b.op("RESHAPE", b.op("SUB", swish, np.float32(0.5)), [1, -1])) == 1


def test_an_intermediate_that_is_also_an_output_stays_right(launches):
    b = Builder()
    filtered = b.depthwise(b.input((1, 9, 7, 8)))
    mixed = b.conv(filtered, 8)
    assert launches(b, b.op("RELU", mixed), mixed, filtered) == 3


def test_a_very_long_elementwise_chain_is_cut_into_steps(launches):
    b = Builder()
    x = b.input((64,))
    for _ in range(150):
        x = b.op("SIN", b.op("ADD", x, np.float32(0.25)))
    assert 1 < launches(b, x) < 12


def test_shuffles_whose_indices_do_not_simplify_take_no_exponential_time(launches):
    b = Builder()
    x = b.input((5, 7, 11))
    for _ in range(25):
        x = b.op("RESHAPE", b.op("TRANSPOSE", x, [2, 0, 1]), [5, 7, 11])
    assert launches(b, x) <= 2


def test_an_epilogue_stops_before_a_read_at_another_index(launches):
    b = Builder()
    y = b.dense(b.input((6, 5)), 6)
    assert launches(b, b.op("ADD", y, b.op("TRANSPOSE", y, [1, 0]))) == 2


def test_no_kernel_takes_more_arguments_than_opencl_promises(run_checked, executables):
    b = Builder()
    parts = sums = [b.input((4,)) for _ in range(256)]
    while len(sums) > 1:
        sums = [b.op("ADD", *sums[at : at + 2]) for at in range(0, len(sums), 2)]
    run_checked(b, b.op("CONCATENATION", *parts), *sums, single_launch=False)
    assert max(3 * 8 + 4 * len(call.offsets) for call in executables[-1].plan.calls) <= 1024
