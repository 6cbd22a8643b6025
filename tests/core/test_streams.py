import asyncio
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import litemux
from litemux import ClosedError, InputError
from litemux.engine import blocks, chain, executor, pace
from litemux.testing import Builder

BATCHING = {"name": "fake", "batching": True}


def frame(value):
    return np.full((1, 4), value, np.float32)


def camera(count=None):
    buffer = frame(0)
    for value in itertools.islice(itertools.count(), count):
        buffer[:] = value
        yield buffer


def halved(result):
    return result[0][0, 0] / 2


def assert_threads_end(before):
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize("backend", ["xnnpack", BATCHING])
def test_map_keeps_order_and_copies_on_entry(fake, double, backend):
    results = list(litemux.load(double, backend).map(camera(3000)))
    assert [halved(result) for result in results] == [result.index for result in results] == list(range(3000))


def test_a_pool_keeps_order(convnet):
    data, x = convnet
    model = litemux.load(data, "xnnpack")
    for scale, result in enumerate(model.map(x * scale for scale in range(30))):
        np.testing.assert_array_equal(result[0], model.run(x * scale)[0])


@pytest.mark.parametrize("source", [list, iter])
def test_an_error_reaches_only_its_item_and_none_passes_through(double, source):
    stream = litemux.load(double).map(source([frame(1), "junk", None, {"x": frame(2)}, (frame(3),)]))
    assert halved(next(stream)) == 1
    with pytest.raises(InputError):
        next(stream)
    assert next(stream) is None
    assert [(result.index, halved(result)) for result in stream] == [(3, 2), (4, 3)]


def test_waiting_requests_form_a_batch_in_which_one_may_fail(fake):
    builder = Builder()
    gather = builder.op("GATHER", np.arange(9, dtype=np.float32), builder.input((1,), "int32", low=0, high=2))
    model = litemux.load(builder.tflite(gather), BATCHING)
    fake.gate.clear()
    first = model.submit([0])
    fake.entered.acquire()
    futures = [model.submit([index]) for index in (1, 2, 99, 4, 5)]
    fake.gate.set()
    assert isinstance(futures.pop(2).exception(), InputError)
    assert [future.result()[0].item() for future in (first, *futures)] == [0, 1, 2, 4, 5]
    assert fake.runners[0].batches == [5]


@pytest.mark.parametrize(
    ("patience", "built_meanwhile", "batches"), [(1e9, False, []), (1e9, True, [5]), (0.0, False, [5])]
)
def test_only_a_lasting_backlog_waits_for_batch_kernels(
    fake, double, monkeypatch, patience, built_meanwhile, batches
):
    monkeypatch.setattr(executor, "_WORTH_A_BUILD_SECONDS", patience)
    model = litemux.load(double, BATCHING)
    for is_ready in (False, built_meanwhile):
        fake.runners[0].batches_are_ready = is_ready
        fake.gate.clear()
        futures = [model.submit(frame(0))]
        fake.entered.acquire()
        futures += [model.submit(frame(value)) for value in range(1, 6)]
        fake.gate.set()
        assert [halved(future.result()) for future in futures] == list(range(6))
        for _ in range(5):
            fake.entered.acquire()
    assert fake.runners[0].batches == batches


def test_a_source_that_blocks_or_fails_delays_no_result(double):
    proceed = threading.Event()

    def source():
        yield frame(1)
        assert proceed.wait(10)
        raise OSError("unplugged")

    stream = litemux.load(double).map(source())
    assert halved(next(stream)) == 1
    proceed.set()
    with pytest.raises(OSError, match="unplugged"):
        next(stream)
    assert list(stream) == []


def test_latest_keeps_the_newest_and_counts_the_rest(fake, double):
    def source():
        yield from camera(10)
        fake.gate.set()

    model = litemux.load(double, "fake")
    fake.gate.clear()
    stream = model.map(source(), latest=True)
    assert [(result.index, halved(result)) for result in stream] == [(0, 0), (9, 9)]
    assert stream.dropped == 8


def test_reading_ahead_is_bounded_and_an_abandoned_stream_leaves_nothing(double):
    before, source = set(threading.enumerate()), camera()
    model = litemux.load(double)
    for _ in model.map(source):
        break
    assert_threads_end(before)
    assert next(source)[0, 0] < 20


def test_a_full_queue_makes_submit_wait_and_a_cancelled_item_never_runs(fake, double):
    model = litemux.load(double, "fake")
    fake.gate.clear()
    model.submit(frame(0))
    fake.entered.acquire()
    futures = [model.submit(frame(value)) for value in range(8)]
    with ThreadPoolExecutor(1) as other:
        late = other.submit(model.submit, frame(9))
        with pytest.raises(TimeoutError):
            late.result(0.05)
        assert futures[3].cancel()
        fake.gate.set()
    assert halved(late.result().result()) == 9
    assert fake.runners[0].calls == 9
    assert model.submit(None).result() is None


def test_run_async(double):
    model = litemux.load(double)

    async def main():
        return await asyncio.gather(*[model.run_async(buffer) for buffer in camera(50)])

    assert [halved(result) for result in asyncio.run(main())] == list(range(50))


def test_close_lets_a_run_finish_and_fails_the_rest(fake, double):
    before = set(threading.enumerate())
    model = litemux.load(double, "fake")
    fake.gate.clear()
    running = model.submit(frame(1))
    fake.entered.acquire()
    waiting, stream = model.submit(frame(2)), model.map(camera())
    threading.Thread(target=model.close).start()
    assert isinstance(waiting.exception(), ClosedError)
    fake.gate.set()
    assert halved(running.result()) == 1
    with pytest.raises(ClosedError):
        next(stream)
    assert_threads_end(before)
    assert fake.runners[0].closed
    for call in (model.run, model.run_batch, model.map, model.submit, model.run_async, model.profile):
        with pytest.raises(ClosedError):
            call(frame(0))


def test_closing_from_within_a_run_does_not_hang():
    builder = Builder()
    data = builder.tflite(builder.op("Close", builder.op("ABS", builder.input((1, 4)))))
    model = litemux.load(data, "cpu", custom_ops={"Close": lambda inputs, _: model.close() or inputs[0]})
    assert model.run(frame(-1))[0].sum() == 4
    with pytest.raises(ClosedError):
        model.run(frame(0))


def test_an_interrupt_stops_a_stream_and_spares_the_model(fake, double):
    model = litemux.load(double, "fake")
    fake.gate.clear()
    stream = model.map(camera())
    main = threading.get_ident()
    threading.Thread(
        target=lambda: fake.entered.acquire() and signal.pthread_kill(main, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        next(stream)
    fake.gate.set()
    assert list(stream) == []
    assert halved(model.submit(frame(3)).result()) == 3
    assert fake.runners[0].calls == 2


def test_a_list_reaches_a_batching_device_in_blocks_and_errors_still_find_their_item(fake, monkeypatch):
    monkeypatch.setattr(pace, "_LARGEST_BATCH", 2)
    monkeypatch.setattr(blocks, "_MOST_ITEMS", 8)
    monkeypatch.setattr(blocks, "_MOST_SECONDS", 1e9)
    builder = Builder()
    gather = builder.op(
        "GATHER", np.arange(40, dtype=np.float32), builder.input((1,), "int32", low=0, high=2)
    )
    items = [np.int32([index]) for index in range(40)]
    items[9], items[17], items[24] = np.int32([99]), None, "junk"
    model = litemux.load(builder.tflite(gather), BATCHING)
    list(model.map(items[:2]))  # blocks grow only once one was timed
    stream, found = model.map(items), []
    for index in range(40):
        try:
            result = next(stream)
            found.append(result and (result.index, result[0].item()))
        except InputError as error:
            found.append(error.__notes__ == [f"in item {index} of the stream"])
    assert found == [{9: True, 17: None, 24: True}.get(index, (index, index)) for index in range(40)]
    assert next(stream, "end") == "end"
    assert fake.runners[0].batches == [8, 7, 7, 8, 6]


def test_a_generator_fills_one_batch_while_the_device_is_busy_and_errors_find_their_item(fake):
    builder = Builder()
    gather = builder.op("GATHER", np.arange(9, dtype=np.float32), builder.input((1,), "int32", low=0, high=2))
    buffer = np.int32([0])

    def source():
        yield buffer
        fake.entered.acquire()
        for item in (1, 2, None, 3, "junk", 99, 4):
            buffer[:] = item if isinstance(item, int) else -1
            yield buffer if isinstance(item, int) else item
        fake.gate.set()
        raise OSError("unplugged")

    model = litemux.load(builder.tflite(gather), BATCHING)
    fake.gate.clear()
    stream, found = model.map(source()), []
    for _ in range(9):
        try:
            found.append((result := next(stream)) and (result.index, result[0].item()))
        except (InputError, OSError) as error:
            found.append(error.__notes__[0].split()[2])
    assert found == [(0, 0), (1, 1), (2, 2), None, (4, 3), "5", "6", (7, 4), "8"]
    assert list(stream) == []
    assert fake.runners[0].batches == [5]


@pytest.mark.parametrize("source", [list, iter])
def test_items_of_changing_shapes_keep_their_order_on_a_batching_device(fake, source):
    builder = Builder()
    x = builder.input((1, 4))
    x.shape_signature = (-1, 4)
    items = [np.full((1 + index // 7 % 3, 4), index, np.float32) for index in range(200)]
    results = list(litemux.load(builder.tflite(builder.op("NEG", x)), BATCHING).map(source(items)))
    assert [result.index for result in results] == list(range(200))
    for item, result in zip(items, results, strict=True):
        np.testing.assert_array_equal(result[0], -item)


@pytest.mark.parametrize("backend", ["xnnpack", BATCHING])
def test_an_item_that_fails_to_become_an_array_loses_no_other(fake, double, backend):
    class Truncated:
        def __array__(self, *_, **__):
            raise OSError("truncated")

    stream = litemux.load(double, backend).map([frame(1), Truncated(), frame(2)])
    assert halved(next(stream)) == 1
    with pytest.raises(OSError, match="truncated"):
        next(stream)
    assert list(map(halved, stream)) == [2]


def test_the_rows_of_a_failed_batch_arrive_as_they_are_made_and_can_be_cancelled(fake, double, monkeypatch):
    model = litemux.load(double, BATCHING)
    runner, turns, before = fake.runners[0], threading.Semaphore(1), set(threading.enumerate())
    run = runner.run
    monkeypatch.setattr(runner, "run_batch", None)
    monkeypatch.setattr(runner, "run", lambda inputs: turns.acquire(timeout=10) and run(inputs))
    with model.map([frame(value) for value in range(50)]) as stream:
        assert halved(next(stream)) == 0
    turns.release(50)
    assert_threads_end(before)
    assert runner.calls <= 2


def test_blocks_stay_small_on_a_slow_device_as_ctrl_c_must_wait_for_one(fake, double, monkeypatch):
    monkeypatch.setattr(pace, "_LARGEST_BATCH", 4)
    monkeypatch.setattr(blocks, "_MOST_SECONDS", 1e-9)
    assert len(list(litemux.load(double, BATCHING).map([frame(1)] * 40))) == 40
    assert fake.runners[0].batches == [4] * 10


@pytest.mark.parametrize("worth_a_thread", [0, 1e9])
def test_a_block_passes_between_the_pieces_of_a_model_in_bounded_parts(fake, monkeypatch, worth_a_thread):
    monkeypatch.setattr(chain, "_SECONDS_WORTH_A_THREAD", worth_a_thread)
    monkeypatch.setattr(chain, "_HANDED_OVER_BYTES", 8 * (4000 + 4))
    builder = Builder()
    large = builder.op("TILE", builder.input((1, 4)), [1, 250])
    data = builder.tflite(builder.op("SUM", large, [0, 1]))
    model = litemux.load(data, {**BATCHING, "cpu_ops": ["SUM"], "min_partition_flops": 0})
    found = [result[0] for result in model.map([frame(value) for value in range(21)])]
    np.testing.assert_array_equal(found, 1000 * np.arange(21))
    assert fake.runners[0].batches == [8, 8, 5]


def test_closing_ends_a_stream_of_blocks(fake, double):
    model = litemux.load(double, BATCHING)
    stopped, orphaned = (model.map([frame(value) for value in range(9000)]) for _ in range(2))
    assert halved(next(stopped)) == 0
    stopped.close()
    assert list(stopped) == []
    model.close()
    with pytest.raises(ClosedError):
        next(orphaned)
    assert list(orphaned) == []


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_array_streams_through_a_batching_device_as_its_rows_do(fake, dtype):
    builder = Builder()
    data = builder.tflite(builder.op("SUM", builder.input((1, 3)), [0, 1]))
    rows = np.arange(60, dtype=dtype).reshape(20, 3)
    found = [result[0] for result in litemux.load(data, BATCHING).map(rows)]
    assert all(isinstance(total, np.ndarray) for total in found)
    np.testing.assert_array_equal(found, rows.sum(1))
    assert fake.runners[0].batches == [20]
