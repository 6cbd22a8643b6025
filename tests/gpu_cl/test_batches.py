import numpy as np
import pyopencl as cl
import pytest

import litemux
from litemux.engine import pace
from litemux.testing import Builder, distance
from litemux_gpu_cl.runtime import batches
from litemux_gpu_cl.runtime.launches import Launches


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(batches, "MOST_ITEMS", 8)
    monkeypatch.setattr(batches, "SMALLEST_PIECE", 1024)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_each_item_equals_a_run_of_its_own_though_reshapes_bake_in_batch_1(gpu, executables, dtype):
    b = Builder()
    y = b.conv(b.depthwise(b.input((1, 7, 5, 3), dtype)), 6, 3)
    rows = b.op("RESHAPE", y, [1, 70, 3])
    data = b.tflite(b.op("CONCATENATION", rows, rows, axis=1), b.op("MEAN", y, [0, 1, 2]))
    with litemux.load(data, gpu(flush_every=2), strict=True) as model:
        rng = np.random.default_rng(0)
        for count in (1, 5, 61):
            items = [model.inputs[0].sample(rng) for _ in range(count)]
            joined, means = model.run_batch(np.concatenate(items))
            streamed = list(model.map(items))
            for number, item in enumerate(items):
                alone = model.run(item)
                assert distance(joined[number : number + 1], alone[0]) < 1e-6
                assert distance(means[number], alone[1]) < 1e-6
                assert distance(streamed[number][0], alone[0]) < 1e-6
    assert max(executable.plan.items for executable in executables) == 8


def test_a_generators_items_are_copied_once_and_it_may_reuse_its_buffers(gpu, monkeypatch):
    b = Builder()
    data = b.tflite(b.op("SUB", b.input((1, 5, 3)), b.input((1, 3))))
    first, second = np.zeros((1, 5, 3), np.float32), np.zeros((1, 3), np.float32)
    monkeypatch.setattr(pace, "_TRAY_BYTES", 20 * first.nbytes)
    monkeypatch.setattr(Launches, "_host_inbox", None)

    def source():
        for number in range(300):
            first[:], second[:] = 3 * number, number
            yield first, second

    with litemux.load(data, gpu(), strict=True) as model:
        runner = model._engine.latest.pool.first
        sizes, run_batch = [], runner.run_batch
        runner.run = lambda inputs: [inputs[0] - inputs[1]]  # a lone item does take a second copy
        runner.run_batch = lambda columns: (run_batch(columns), sizes.append(len(columns[0])))[0]
        found = [np.unique(result[0]).item() for result in model.map(source())]
    assert found == list(range(0, 600, 2))
    assert max(sizes) > 8


def test_a_stream_stays_on_the_device_where_its_trays_cannot_be_pinned(gpu, monkeypatch):
    def refuse(*_):
        raise cl.MemoryError("cannot pin")

    monkeypatch.setattr(batches, "HostBlock", refuse)
    b = Builder()
    with litemux.load(b.tflite(b.op("NEG", b.input((1,)))), [gpu(min_partition_flops=0), "cpu"]) as model:
        assert [y.item() for [y] in model.map([float(x)] for x in range(50))] == list(range(0, -50, -1))
        assert model.report.backend == "gpu_cl"


def test_a_bad_index_fails_its_batch_and_no_later_one(gpu):
    b = Builder()
    table = b.random((10, 4))
    data = b.tflite(b.op("GATHER", table, b.input((1, 3), "int32", low=0, high=9)))
    indices = np.arange(24, dtype=np.int32).reshape(8, 3) % 10
    with litemux.load(data, gpu(), strict=True) as model:
        for wrong in (10, -1, 2**31 - 1):
            with pytest.raises(litemux.InputError, match=r"op 0 \(GATHER\): an index is out of range"):
                model.run_batch(np.where(np.arange(8)[:, None] == 7, wrong, indices).astype(np.int32))
            with pytest.raises(litemux.InputError, match="out of range"):
                model.run(np.int32([[0, wrong, 1]]))
        np.testing.assert_array_equal(model.run_batch(indices[:5])[0], table.data[indices[:5]])
