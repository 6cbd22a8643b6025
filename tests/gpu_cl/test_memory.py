import itertools

import numpy as np
import pytest

import litemux
from litemux_gpu_cl.compiler.memory import Lifetime, peak, place


@pytest.mark.parametrize("seed", range(10))
def test_tensors_that_live_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    lifetimes = [
        Lifetime(int(rng.integers(1, 9000)), n // 2, n // 2 + int(rng.integers(6))) for n in range(60)
    ]
    offsets, total = place(lifetimes)
    for (a, at), (b, bt) in itertools.combinations(zip(lifetimes, offsets, strict=True), 2):
        assert a.last < b.first or b.last < a.first or at + a.nbytes <= bt or bt + b.nbytes <= at
    assert peak(lifetimes) <= total <= 1.25 * peak(lifetimes)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("buffer_bytes", "bytes in one buffer; the device allows 20,000"),
        ("memory_bytes", "the device has 20,000"),
    ],
)
def test_a_model_too_large_for_the_device_gets_a_clear_error(gpu, impose, block, limit, message):
    impose(**{limit: 20_000})
    builder, output = block
    with pytest.raises(litemux.LitemuxError, match=message):
        litemux.load(builder.tflite(output), gpu())
