"""Plugins, lists of backends, and auto."""

import numpy as np
import pytest

import litemux
from litemux import CompileError, DeviceError, Unavailable
from litemux.engine import auto, trials
from litemux.loading import load_with
from litemux.plugin import cpus
from litemux.registry import registry
from litemux.testing import Builder

X = np.ones((1, 4), np.float32)
PLUGIN = """
from litemux.plugin import Backend, hookimpl
class Mine(Backend):
    name = "mine"
    probe = compile = lambda *_: 1 / 0
    {}
@hookimpl
def litemux_backends():
    return [Mine()]
"""


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import not_installed", "not_installed"),
        ("raise SystemExit(1)", "SystemExit"),
        ("x = 1", "hookimpl"),
        (PLUGIN.format("api_version = 99"), "API 99"),
        (PLUGIN.format("name = 'cpu'"), "repeats the name 'cpu'"),
        (PLUGIN.format("").replace("Mine()", "Mine"), "not an instance"),
        (PLUGIN.format("").replace("litemux_backends", "litemux_backend"), "litemux_backend"),
        (PLUGIN.format(""), "ZeroDivisionError"),
    ],
)
def test_a_broken_plugin_is_listed_and_harms_nothing(install, double, monkeypatch, source, reason):
    install("a_plugin", source)
    monkeypatch.setattr(registry(), "listed", [b for b in registry().listed if "gpu" not in b.name])
    assert [info.available for info in litemux.backends() if reason in (info.reason or "")] == [False]
    assert litemux.load(double, "cpu").run(X)[0].sum() == litemux.load(double).run(X)[0].sum() == 8


def test_only_a_list_moves_on(fake, double):
    absent, failing = {"name": "fake", "present": False}, {"name": "bound", "fault": "raise"}
    with pytest.raises(Unavailable, match=r"no fake device \(fix: plug one in\)"):
        litemux.load(double, absent)
    with pytest.raises(CompileError, match="no device memory"):
        litemux.load(double, failing)
    with pytest.raises(litemux.LitemuxError, match=r"(?s)fake: no fake device.*bound: .*no device memory"):
        litemux.load(double, [absent, failing])
    report = litemux.load(double, [absent, failing, "cpu", "xnnpack"]).report
    assert [report.backend, *(other.backend for other in report.passed_over)] == ["cpu", "fake", "bound"]


def test_a_failed_device_is_replaced_on_record(fake, double, accumulator):
    listed, named = litemux.load(double, ["fake", "cpu"]), litemux.load(double, "fake")
    stateful = litemux.load(accumulator["alone"], ["fake", "cpu"])
    stateful.run(X[0, :1])
    fake.broken.set()
    assert listed.run(X)[0].sum() == 8
    assert (listed.report.backend, fake.runners[0].closed) == ("cpu", True)
    assert "failed at run time: the device fell off" in listed.report.passed_over[0].reason
    with pytest.raises(DeviceError, match="fell off"):
        named.run(X)
    with pytest.raises(DeviceError, match="has state"):
        stateful.run(X[0, :1])
    fake.broken.clear()
    assert named.run(X)[0].sum() == 8


def allow(**options):
    return {"auto": {"allow": [{"name": "fake", **options}]}}


def reason(model):
    return next(other.reason for other in model.report.passed_over if other.backend == "fake")


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(trials, "_WORTH_A_DEVICE", 0)


def test_auto_measures_once_for_each_set_of_cpus(convnet, monkeypatch):
    first, second = litemux.load(convnet[0]).report, litemux.load(convnet[0]).report
    assert {trial.backend for trial in first.trials} == {"xnnpack", "cpu"}
    assert (second.trials, second.options, second.cache_misses) == (first.trials, first.options, {})
    monkeypatch.setattr(auto, "allowed_cpus", lambda: [99])
    assert "auto" in litemux.load(convnet[0]).report.cache_misses


def test_a_decision_made_on_a_busy_machine_expires(double, monkeypatch):
    monkeypatch.setattr(auto, "_DOUBTFUL_SECONDS", 0)
    monkeypatch.setattr(trials, "_BUSY_CORES", -(10**9))
    busy = litemux.load(double).report.trials
    monkeypatch.setattr(trials, "_BUSY_CORES", 10**9)
    assert busy != litemux.load(double).report.trials == litemux.load(double).report.trials


def test_auto_starts_the_winning_device_only_at_first_use(fake, convnet, any_size):
    data, x = convnet
    model = litemux.load(data, config=allow(instant=True))
    assert (model.report.backend, model.report.device, fake.probes) == ("fake", "Fake 1", [])
    np.testing.assert_allclose(model.run(x)[0], litemux.load(data, "cpu").run(x)[0], atol=1e-5)
    assert fake.runners[0].calls == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "third party"),
        (allow(half=True), "arithmetic"),
        (allow(instant=True, offset=0.5), "disagree"),
        (allow(present=False), "no fake device"),
        (allow(fault="crash"), "crashed"),
        (allow(fault="hang"), "did not answer"),
    ],
)
def test_auto_passes_over(fake, convnet, any_size, monkeypatch, config, message):
    if message == "did not answer":
        monkeypatch.setattr(trials, "_ALL_SECONDS", 1.5)
    assert message in reason(litemux.load(convnet[0], config=config))
    assert not fake.probes


def test_auto_starts_no_device_for_a_small_model(fake, double):
    assert "too small" in reason(litemux.load(double, config=allow(fault="crash")))


@pytest.mark.parametrize(("runs", "backend"), [(3, "xnnpack"), (10**6, "fake")])
def test_auto_starts_no_device_for_a_few_runs(fake, convnet, any_size, runs, backend):
    model = load_with(convnet[0], config=allow(instant=True), runs=runs)
    assert model.report.backend == backend
    assert ("before a device would have started" in str(model.report)) == (backend != "fake")


@pytest.mark.parametrize("helps", [True, False])
def test_rewrites_are_kept_only_where_they_measure_faster(monkeypatch, helps):
    builder = Builder()
    x = builder.input((1, 8, 8, 4))
    x.shape_signature = (1, -1, 8, 4)
    there = builder.op("TRANSPOSE", x, [0, 3, 1, 2])
    data = builder.tflite(builder.op("ABS", builder.op("TRANSPOSE", there, [0, 2, 3, 1])))
    real = trials.time_choice
    seconds = {helps: 1e-4, not helps: 2e-4}
    monkeypatch.setattr(
        trials, "time_choice", lambda job, c, *rest: (seconds[c.rewrite], *real(job, c, *rest)[1:])
    )
    model = litemux.load(data)
    assert model.report.rewritten == ("folded" in str(model.report)) == helps
    for rows in (8, 3):
        assert model.run(np.full((1, rows, 8, 4), -1.0))[0].sum() == rows * 32


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_threads_follow_affinity_quota_and_model(tmp_path, monkeypatch, double, convnet, files, count):
    for name, text in {"own": "0::/a/b", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cpus, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpus, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cpus, "allowed_cpus", lambda: list(range(8)))
    assert cpus.cpu_count() == count
    assert litemux.load(double, "xnnpack").report.options["num_threads"] == 1
    assert litemux.load(convnet[0], "xnnpack").report.options["num_threads"] == min(2, count)


def test_auto_makes_up_no_huge_inputs(convnet, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_ELEMENTS", 1000)
    report = litemux.load(convnet[0]).report
    assert (report.backend, report.trials) == ("xnnpack", ())
