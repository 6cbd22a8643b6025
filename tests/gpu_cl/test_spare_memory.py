import os
import sys
import weakref

import numpy as np
import pytest

import litemux
from litemux.testing import Builder
from litemux_gpu_cl.runtime import spare_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps spare memory")


@pytest.fixture
def model(gpu, monkeypatch):
    monkeypatch.setattr(spare_memory, "SMALLEST_BYTES", 1)
    b = Builder()
    with litemux.load(b.tflite(b.op("NEG", b.input((1, 2048)))), gpu(), strict=True) as model:
        yield model


def negated(model, value, items=8):
    return model.run_batch(np.full((items, 2048), value, np.float32))[0]


def test_memory_is_used_again_only_once_its_last_view_is_gone(model):
    first = negated(model, 1)
    address, row = first.ctypes.data, first[3]
    del first
    later = [negated(model, value) for value in (2, 3, 4)]
    assert (row == -1).all()
    del row
    later.append(negated(model, 5, items=6))
    assert later[-1].ctypes.data == address
    assert [np.unique(result).item() for result in later] == [-2, -3, -4, -5]


def test_results_outlive_the_model_and_spares_do_not(model):
    kept, dropped = negated(model, 1), negated(model, 2)
    spare = weakref.ref(dropped.base.base.obj)
    del dropped
    assert spare() is not None
    model.close()
    assert spare() is None
    assert (kept == -1).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_results_of_its_own(model):
    result = negated(model, 1)
    if not (child := os.fork()):
        result[:] = 0
        os._exit(0)
    os.waitpid(child, 0)
    assert (result == -1).all()
