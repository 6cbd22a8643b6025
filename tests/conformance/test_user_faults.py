"""What goes wrong for the users of other runtimes, tried on each real backend and on `auto`."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import litemux
from litemux.interpreter import Interpreter
from litemux.testing import Builder, distance

pytestmark = pytest.mark.parametrize("name", ["cpu", "xnnpack", "gpu_cl", "auto"])

X = np.arange(8, dtype=np.float32).reshape(1, 8)
PROGRAM = """
import litemux, numpy as np, os, signal, sys
load = lambda: litemux.load(sys.argv[1], {backend!r})
x = np.arange(8, dtype=np.float32).reshape(1, 8)
"""


def weighted_sum(weight):
    b = Builder()
    return b.tflite(b.op("FULLY_CONNECTED", b.input((1, 8)), np.full((1, 8), weight, np.float32)))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "модель é.tflite"
    path.write_bytes(weighted_sum(1))
    return path


@pytest.fixture
def start(path, backend):
    """Start a program that has `load` and `x`."""
    return lambda code, backend=backend, **variables: subprocess.Popen(
        [sys.executable, "-c", PROGRAM.format(backend=backend) + code, path],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )


def printed(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output


def test_byte_order_and_strides_are_converted_and_the_rest_is_refused(path, backend):
    with litemux.load(path, backend) as model:
        for x in (X.astype(">f4"), X.repeat(2, 1)[:, ::2]):
            assert model.run(x)[0] == 28
        for x in (X[:, :7], X.T, X.astype(np.uint8)):
            with pytest.raises(litemux.InputError, match=r"float32\[1, 8\], got \w+\["):
                model.run(x)


def test_overwriting_the_file_changes_only_later_loads(path, backend):
    with litemux.load(path, backend) as old:
        path.write_bytes(weighted_sum(2))
        with litemux.load(path, backend) as new:
            path.write_bytes(b"")
            assert (old.run(X)[0], new.run(X)[0]) == (28, 56)


def test_threads_get_their_own_answers_until_the_model_is_closed_under_them(path, backend):
    model, under_way = litemux.load(path, backend), threading.Barrier(5, timeout=60)

    def call_until_closed(call, scale):
        assert call(X * scale) == 28 * scale
        under_way.wait()
        with pytest.raises(litemux.ClosedError):
            while True:
                assert call(X * scale) == 28 * scale

    calls = (
        lambda x: model.run(x)[0],
        lambda x: model.run_batch([x] * 5)[0][4],
        lambda x: model.submit(x).result()[0],
        lambda x: list(model.map([x] * 5))[4][0],
    )
    with ThreadPoolExecutor(4) as threads:
        ends = threads.map(call_until_closed, calls, range(1, 5))
        with model:
            under_way.wait()
        list(ends)


def test_alternating_shapes_are_compiled_once(backend):
    b = Builder()
    x = b.input((1, 4))
    x.shape_signature = (1, -1)
    with litemux.load(b.tflite(b.op("ADD", x, x)), backend) as model:
        lookups = []
        for length in (4, 6) * 3:
            assert model.run(np.ones((1, length)))[0].sum() == 2 * length
            lookups.append((model.report.cache_hits, model.report.cache_misses))
    assert lookups[1] == lookups[-1]


def test_a_forked_child_runs_or_is_pointed_to_spawn(start, name):
    code = """
model = load()
model.run_batch([x] * 5)
if os.fork() == 0:
    signal.alarm(60)
    try:
        print(model.run_batch([x] * 5)[0].sum())
    except litemux.Unavailable as error:
        print(error.fix)
    model.close()
    sys.exit()
sys.exit(os.wait()[1] or int(model.run(x)[0].item() != 28))
"""
    assert ("spawn" if name == "gpu_cl" else "140.0") in printed(start(code))


def test_four_cold_starts_share_a_non_ascii_cache_in_which_a_writer_was_killed(start, tmp_path):
    cache = {"LITEMUX_CACHE_DIR": str(tmp_path / "кэш é")}
    killed = "import pathlib; pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9); load()"
    assert start(killed, **cache).communicate()[0] == ""
    starts = [start("print(load().run(x)[0].item())", **cache) for _ in range(4)]
    assert list(map(printed, starts)) == ["28.0\n"] * 4
    assert printed(start("print(load().report.cache_misses)", **cache)) == "{}\n"


def test_an_unwritable_or_garbled_home_costs_no_result(start, path, tmp_path):
    def result(home):
        folders = {"HOME": home, "XDG_CACHE_HOME": home, "POCL_CACHE_DIR": tmp_path / "driver"}
        return printed(start("print(load().run(x)[0].item())", LITEMUX_CACHE_DIR="", **folders))

    assert result(path / "home") == result(tmp_path / "home") == "28.0\n"  # even root cannot write in a file
    for file in filter(Path.is_file, (tmp_path / "home").rglob("*")):
        file.write_bytes(b"junk" * 100)
    assert result(tmp_path / "home") == "28.0\n"


def test_a_thread_may_outlive_the_main_one(start, path):
    b = Builder()
    path.write_bytes(b.tflite(b.op("NEG", b.input((1, 1 << 18)))))
    code = """
import threading
def serve():
    threading.main_thread().join()
    print(load().run_batch(np.ones((8, 1 << 18)))[0].mean())
threading.Thread(target=serve).start()
"""
    assert printed(start(code)) == "-1.0\n"


def test_threads_sharing_a_signature_runner_get_their_own_answers(backend):
    b = Builder()
    data = b.tflite(b.op("NEG", b.input((1, 1 << 18), name="x")), signature="main")
    runner = Interpreter(model_content=data, backend=backend).get_signature_runner()

    def is_right(value):
        [result] = runner(x=np.full((1, 1 << 18), value, np.float32)).values()
        return (result == -value).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(120)))


def test_a_full_disk_costs_no_result(start, name, cache_dir):
    """A driver may need room of its own to compile, and a list then moves on."""
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(load().run(x)[0].item())
"""
    backend = ["gpu_cl", "xnnpack"] if name == "gpu_cl" else name
    assert printed(start(code, backend)) == "28.0\n"
    assert not list(cache_dir.glob("*.entry*"))


@pytest.mark.slow
def test_a_batch_equals_single_runs_of_each_small_public_model(test_data, backend):
    compared = 0
    for path in sorted(test_data.glob("models/*.tflite")):
        if path.stat().st_size > 120_000 or (path.stem, backend) == ("litert_dynamic_shapes", "xnnpack"):
            continue
        try:
            loaded = litemux.load(path, backend)
        except (litemux.CompileError, litemux.Unavailable):
            continue  # test_public_models checks the refusals
        with loaded.signature(loaded.signatures[0]) if loaded.signatures else loaded as model:
            rng = np.random.default_rng(0)
            items = [[spec.sample(rng) for spec in model.inputs] for _ in range(4)]
            singles = [model.run(*item) for item in items]
            model.reset()  # a model with state takes a batch in order
            batch = model.run_batch(*map(list, zip(*items, strict=True)))
        for found, expected in zip(batch, map(np.stack, zip(*singles, strict=True)), strict=True):
            assert distance(found.reshape(expected.shape), expected) <= 1e-5, path.name
        compared += 1
    assert compared >= 12
