import os
import threading

import numpy as np
import pytest

from litemux.plugin import errands


@pytest.fixture(params=[0, 3], autouse=True)
def helpers(request, monkeypatch):
    monkeypatch.setattr(errands, "cpu_count", lambda: request.param + 1)
    monkeypatch.setattr(errands, "_SMALLEST_PART", 1000)
    monkeypatch.setattr(errands, "_alone_until", 0.0)
    errands._most_helpers.cache_clear()
    yield request.param
    errands._most_helpers.cache_clear()


def test_a_copy_reports_only_what_has_arrived(helpers):
    source = np.arange(100_003, dtype=np.float32)
    target, heard = np.zeros_like(source), []

    def arrived(nbytes):
        heard.append(nbytes)
        np.testing.assert_array_equal(target[: nbytes // 4], source[: nbytes // 4])

    errands.copy(target, source, arrived)
    assert (len(heard), heard[-1]) == (helpers + 1, source.nbytes)


def test_a_copy_takes_any_strides_and_byte_order():
    source = np.arange(10_000, dtype=np.float32).reshape(100, 100)
    for given in (source.T, source.astype(">f4")):
        errands.copy(target := np.zeros_like(source), given)
        np.testing.assert_array_equal(target, given)


def test_a_slow_copy_is_followed_by_unshared_ones(helpers, monkeypatch):
    monkeypatch.setattr(errands, "_SLOW_SECONDS", -1)
    monkeypatch.setattr(errands, "_ALONE_SECONDS", 1e9)
    assert errands.is_large(8000) == bool(helpers)
    errands.copy(np.zeros(1000), np.ones(1000))
    assert not errands.is_large(8000)


def test_no_errand_outlives_an_error():
    running, release = set(), threading.Event()

    def work(number):
        if number == 0:
            release.set()
            raise ValueError("the first failed")
        running.add(number)
        release.wait(10)
        running.remove(number)

    with pytest.raises(ValueError, match="first"), errands.started(work, zip(range(50))) as started:
        started[0].result()
    assert not running


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_copies_without_its_parents_helpers():
    source = np.arange(10_000)
    errands.copy(np.zeros_like(source), source)
    if not (child := os.fork()):
        errands.copy(target := np.zeros_like(source), source)
        os._exit(0 if np.array_equal(target, source) else 1)
    assert os.waitpid(child, 0)[1] == 0
