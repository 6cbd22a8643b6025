import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import litemux
from litemux import demo

HERE = Path(__file__).parent
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def predictor():
    return pytest.importorskip("litemux.ray", reason="needs the ray extra").Predictor


def test_no_row_is_lost_when_a_worker_is_killed(run_on_ray, tmp_path):
    images = np.random.default_rng(0).random((400, 32, 32, 1), np.float32) * demo.picture()
    np.save(tmp_path / "rows.npy", images)
    run_on_ray(HERE / "kill_a_worker.py")
    found = np.load(tmp_path / "found.npz")
    assert (tmp_path / "killed").exists()
    assert len(set(found["pid"])) >= 2
    assert sorted(found["id"]) == list(range(400))
    with litemux.load(demo.MODEL, "xnnpack") as model:
        np.testing.assert_allclose(found["scores"], model.run_batch(images[found["id"]])[0], atol=1e-5)


def test_the_folder_example(run_on_ray, tmp_path):
    (tmp_path / "pictures").mkdir()
    for index in range(20):
        Image.fromarray(np.load(demo.PICTURE).squeeze()).save(tmp_path / f"pictures/{index}.png")
    run_on_ray(HERE.parents[1] / "examples/ray_folder.py", "pictures", "answers", "--workers", "2")
    rows = [
        json.loads(line)
        for file in (tmp_path / "answers").iterdir()
        for line in file.read_text().splitlines()
    ]
    assert sorted((int(Path(row["path"]).stem), row["digit"]) for row in rows) == [
        (i, demo.DIGIT) for i in range(20)
    ]


def test_the_snippet_in_the_docs(run_on_ray, tmp_path):
    page = (HERE.parents[1] / "docs/ray.md").read_text()
    (tmp_path / "predict.py").write_text(page.split("```")[1].partition("\n")[2])
    (tmp_path / "model.tflite").write_bytes(demo.MODEL.read_bytes())
    np.save(tmp_path / "input.npy", demo.picture())
    assert np.fromstring(run_on_ray("predict.py").strip("[]\n"), sep=" ").argmax() == demo.DIGIT


def test_a_worker_keeps_to_its_cpus(run_on_ray, tmp_path):
    (tmp_path / "threads.py").write_text("""
import ray
from litemux import demo
from litemux.ray import Predictor

@ray.remote(num_cpus=3)
class Telling(Predictor):
    def threads(self):
        return self.model.report.options["num_threads"]

print(ray.get(Telling.remote(demo.MODEL, backend="xnnpack").threads.remote()))
""")
    assert run_on_ray("threads.py").split() == ["3"]


def test_columns_are_named_and_never_replaced(predictor):
    unstacked = np.empty(2, object)
    unstacked[:] = [demo.picture()[0]] * 2
    batch = {"pixels": unstacked, "scores": np.arange(2)}
    found = predictor(demo.MODEL, ["pixels"], ["chances"], backend="cpu")(batch)
    assert list(found) == ["pixels", "scores", "chances"]
    assert found["chances"].argmax(axis=1).tolist() == [demo.DIGIT] * 2
    with pytest.raises(litemux.InputError, match="unknown column 'image'"):
        predictor(demo.MODEL, backend="cpu")(batch)
    with pytest.raises(litemux.InputError, match="would replace a column"):
        predictor(demo.MODEL, ["pixels"], backend="cpu")(batch)
