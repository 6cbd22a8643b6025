"""These tests need the plugin installed."""

import subprocess
import sys

import pytest

import litemux
from litemux.demo import MODEL, picture
from litemux.testing import assert_conforms, distance, mobilenet_v2


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LITEMUX_CACHE_DIR", str(tmp_path / "cache"))


def test_it_is_listed():
    (listed,) = (backend for backend in litemux.backends() if backend.name == "openvino")
    assert listed.available and listed.devices[0].kind == "cpu"


def test_a_config_file_selects_it_and_it_computes_in_f32(tmp_path):
    config = tmp_path / "litemux.toml"
    config.write_text('[[backend]]\nname = "openvino"\nnum_threads = 1\n')
    with litemux.load(MODEL, config=config, strict=True) as model, litemux.load(MODEL, "cpu") as reference:
        assert model.report.backend == "openvino"
        assert distance(model.run(picture())[0], reference.run(picture())[0]) < 1e-5


def test_it_conforms():
    results = assert_conforms({"name": "openvino", "min_partition_flops": 0}, may_refuse=True)
    assert sum(result.status == "passed" for result in results) > 150


def test_a_quantized_model_is_refused():
    with pytest.raises(litemux.LitemuxError, match="does not compute int8"):
        litemux.load(mobilenet_v2(size=32, dtype="int8"), "openvino")


def test_an_unknown_device_is_named():
    with pytest.raises(litemux.LitemuxError, match=r"no device 'TPU'.*CPU"):
        litemux.load(MODEL, {"name": "openvino", "device": "TPU"})


def test_telemetry_never_loads():
    program = f"""
import sys, litemux

class Watch:
    def find_spec(self, name, *_):
        if "telemetry" in name:
            sys.exit(name)

sys.meta_path.insert(0, Watch())
litemux.load({str(MODEL)!r}, "openvino").close()
assert "openvino" in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
