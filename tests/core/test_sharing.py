"""One model among threads and processes."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import litemux
from litemux.engine import trials
from litemux.plugin import litert

X = np.ones((1, 4), np.float32)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.mark.parametrize("backend", ["xnnpack", "cpu"])
def test_threads_get_their_own_answers(convnet, backend):
    data, x = convnet
    model = litemux.load(data, {"name": backend, "num_threads": 2})
    expected = [model.run(x * scale)[0] for scale in range(8)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda index: model.run(x * (index % 8))[0], range(120)))
    np.testing.assert_array_equal(results, expected * 15)


@pytest.mark.parametrize(("config", "overlapping"), [({}, 4), ({"max_concurrency": 2}, 2)])
def test_threads_overlap_up_to_the_bound(double, monkeypatch, config, overlapping):
    together, runners, run = threading.Barrier(overlapping, timeout=10), set(), litert.LiteRTRunner.run

    def meet(runner, inputs):
        runners.add(runner)
        together.wait()
        return run(runner, inputs)

    monkeypatch.setattr(litert, "cpu_count", lambda: 4)
    monkeypatch.setattr(litert.LiteRTRunner, "run", meet)
    model = litemux.load(double, "xnnpack", config=config)
    with ThreadPoolExecutor(8) as threads:
        assert [result[0].sum() for result in threads.map(model.run, [X] * 8)] == [8] * 8
    assert len(runners) == overlapping


def test_a_bound_runner_sees_one_thread(fake, double):
    with litemux.load(double, "bound") as model, ThreadPoolExecutor(4) as threads:
        assert [result[0].sum() for result in threads.map(model.run, [X] * 8)] == [8] * 8
    (runner,) = fake.runners
    assert runner.closed
    assert len(runner.threads - {threading.get_ident()}) == len(runner.threads) == 1


def test_a_pickle_holds_bytes_and_settings_and_chooses_again(fake, double, tmp_path, monkeypatch):
    path = tmp_path / "m.tflite"
    path.write_bytes(double)
    model = litemux.load(path, ["fake", {"name": "cpu", "num_threads": 2}])
    model.resize((2,))
    pickled = pickle.dumps(model)
    path.unlink()
    monkeypatch.setattr(fake.Fake, "probe", lambda *_: [])
    copy = pickle.loads(pickled)
    assert (copy.report.backend, copy.report.options["num_threads"]) == ("cpu", 2)
    assert pickle.loads(pickle.dumps(copy.run([1.0, 2.0])))["y"].tolist() == [2, 4]


def in_child(function):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def main():
        try:
            theirs.send(function())
        except litemux.LitemuxError as error:
            theirs.send(str(error))

    child = context.Process(target=main, daemon=True)
    child.start()
    assert ours.poll(20)
    child.join(20)
    assert child.exitcode == 0
    return ours.recv()


def test_a_forked_child_runs_and_exits_cleanly(convnet, tmp_path):
    (tmp_path / "m.tflite").write_bytes(convnet[0])
    program = """
import litemux, numpy as np, os, signal, sys
models = [litemux.load("m.tflite", {"name": n, "num_threads": 2}) for n in ("xnnpack", "cpu", "xnnpack")]
x = np.ones(models[0].inputs[0].shape)
before = [model.submit(x).result()[0] for model in models]
if os.fork() == 0:
    signal.alarm(20)
    for model, y in zip(models[:2], before):
        assert (model.run(x)[0] == y).all() and (model.submit(x).result()[0] == y).all()
    models[0].close()
    sys.exit()
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


def test_a_device_lost_to_a_fork(fake, convnet, monkeypatch):
    monkeypatch.setattr(trials, "_WORTH_A_DEVICE", 0)
    data, x = convnet
    chosen = litemux.load(data, config={"auto": {"allow": {"name": "fake", "instant": True}}})

    def served_by(model):
        model.run(x)
        return model.report.backend

    assert in_child(lambda: served_by(chosen)) == "fake"
    named = litemux.load(data, "fake")
    assert served_by(chosen) == "fake"
    assert in_child(lambda: served_by(chosen)) in ("xnnpack", "cpu")
    assert "spawn" in in_child(lambda: served_by(named))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_many_runs_and_loads(double, convnet):
    def megabytes_after(runs, loads):
        model = litemux.load(double, "xnnpack")
        for _ in range(runs):
            model.run(X)
        for _ in range(loads):
            litemux.load(convnet[0], "xnnpack").run(convnet[1])
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    before = megabytes_after(1000, 20)
    assert megabytes_after(100_000, 300) - before < 5


def test_interrupts_at_any_moment_leave_the_model_usable(double):
    model = litemux.load(double, "xnnpack", config={"max_concurrency": 1})
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    served = 0
    try:
        for _ in range(300):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 2e-4)
                while True:
                    model.run(X)
            served += model.submit(X).result(10)[0].sum() == 8
    finally:
        signal.signal(signal.SIGALRM, before)
    assert served == 300
