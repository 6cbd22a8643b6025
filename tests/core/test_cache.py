import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import litemux
from litemux.cache import DiskCache, Usage
from litemux.testing import Builder

X = np.ones((1, 4), np.float32)


def test_entries_are_private_and_counted(tmp_path):
    cache = DiskCache(tmp_path / "new")
    cache.put("kind", ["a", "b"], b"value")
    assert (cache.get("kind", ["a", "b"]), cache.get("kind", ["ab"])) == (b"value", None)
    assert (cache.hits, cache.misses, cache.usage()) == ({"kind": 1}, {"kind": 1}, {"kind": Usage(1, 21)})
    assert [path.stat().st_mode & 0o077 for path in (cache.dir, *cache.dir.iterdir())] == [0, 0]


def test_the_least_recently_used_go_and_the_user_s_files_stay(tmp_path):
    cache = DiskCache(tmp_path, max_bytes=400)
    (tmp_path / "notes.txt").write_text("x" * 1000)
    for key in "abc":
        cache.put("kind", [key], bytes(100))
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    cache.get("kind", ["a"])
    cache.put("kind", ["d"], bytes(200))
    assert [key for key in "abcd" if cache.get("kind", [key])] == ["a", "d"]
    assert (cache.clear(), [path.name for path in tmp_path.iterdir()]) == (2, ["notes.txt"])


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + b"?", lambda _: b""]
)
def test_a_damaged_cache_is_repaired(double, cache_dir, damage):
    litemux.load(double)
    for path in cache_dir.glob("*.entry"):
        path.write_bytes(damage(path.read_bytes()))
    assert litemux.load(double).run(X)[0].sum() == 8
    assert litemux.load(double).report.cache_misses == {}


@pytest.mark.parametrize("mode", ["read_only", "off"])
def test_modes_that_write_nothing(double, cache_dir, mode):
    config = {"cache": {"mode": mode}}
    litemux.load(double, config=config)
    assert not any(cache_dir.iterdir())
    litemux.load(double)
    assert bool(litemux.load(double, config=config).report.cache_hits) == (mode == "read_only")


def test_a_folder_that_cannot_be_made_costs_no_result(double, tmp_path):
    (tmp_path / "file").touch()
    assert litemux.load(double, config={"cache": {"dir": tmp_path / "file/cache"}}).run(X)[0].sum() == 8


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_leaves_nothing(cache_dir, monkeypatch, fault):
    def fail(*_):
        raise fault

    monkeypatch.setattr(Path, "replace", fail)
    try:
        DiskCache().put("kind", ["key"], b"value")
    except KeyboardInterrupt as interrupt:
        assert interrupt is fault
    assert not any(cache_dir.iterdir())


def test_four_cold_starts_after_a_killed_one_measure_once(double, tmp_path):
    (tmp_path / "m.tflite").write_bytes(double)
    load = "import litemux; print(litemux.load('m.tflite').report.trials)"
    die = "import os, litemux.engine.trials as t; t.measure = lambda *_: os.kill(os.getpid(), 9); "
    assert subprocess.run([sys.executable, "-c", die + load], cwd=tmp_path).returncode == -9
    starts = [
        subprocess.Popen([sys.executable, "-c", load], cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(4)
    ]
    (figures,) = {process.communicate()[0] for process in starts}
    assert b"seconds" in figures


def test_a_retrained_or_overwritten_file_changes_only_later_loads(tmp_path):
    path, models = tmp_path / "m.tflite", []
    for weight in (1, 2):
        builder = Builder()
        weights = np.full((1, 4), weight, np.float32)
        path.write_bytes(builder.tflite(builder.op("FULLY_CONNECTED", builder.input((1, 4)), weights)))
        models.append(litemux.load(path))
    path.write_bytes(b"")
    assert [model.run(X)[0].item() for model in models] == [4, 8]


def test_tuning_travels_in_one_file(tmp_path):
    here, there, file = DiskCache(tmp_path / "a"), DiskCache(tmp_path / "b"), tmp_path / "tuning.json"
    here.put_json("tuning", ["layer"], {"tile": 4})
    here.put("kernels", ["layer"], b"\xff")
    assert here.export_tuning(file) == there.import_tuning(file) == 1
    assert (there.get_json("tuning", ["layer"]), list(there.usage())) == ({"tile": 4}, ["tuning"])
    good = json.loads(file.read_text())
    for bad in ([], {**good, "version": 2}, {**good, "entries": {"../x": 1}}):
        file.write_text(json.dumps(bad))
        with pytest.raises(litemux.ConfigError, match=r"tuning\.json"):
            there.import_tuning(file)
