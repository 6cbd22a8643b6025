import gzip
import io
import zipfile

import numpy as np
import pytest

import litemux
from litemux.errors import ModelError
from litemux.graph import limits
from litemux.graph.files import read_source
from litemux.testing import Builder


def model(op="NEG"):
    b = Builder()
    return b.tflite(b.op(op, b.dense(b.input((1, 40)), 30)))


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


NOT_MODELS = {
    "is empty": b"",
    "cut off": model()[:-1000],
    "cut off or damaged": model()[:40],
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "saved web page": b'\n\n<!DOCTYPE html>\n<html lang="en">',
    "ONNX model": b"\x08\x08\x12\x07pytorch\x1a\x052.1.0",
    "Keras HDF5": b"\x89HDF\r\n\x1a\n\0\0\0\0",
    "Keras model": zipped({"config.json": "{}", "model.weights.h5": ""}),
    "PyTorch": zipped({"archive/data.pkl": ""}),
    "Unpack it": gzip.compress(model()),
    "no sound zip": zipped({"a.tflite": model()})[:200],
    "not a .tflite model": b"labels\ncat\ndog\n",
}


@pytest.mark.parametrize("diagnosis", NOT_MODELS)
def test_file_that_is_no_model_is_named_for_what_it_is(tmp_path, diagnosis):
    path = tmp_path / "modèle.tflite"
    path.write_bytes(NOT_MODELS[diagnosis])
    with pytest.raises(ModelError, match=f"modèle.tflite .*{diagnosis}"):
        litemux.load(path)


def test_directories_and_missing_files(tmp_path):
    with pytest.raises(ModelError, match=r"gone\.tflite: No such file"):
        litemux.load(tmp_path / "gone.tflite")
    (tmp_path / "inner.tflite").touch()
    with pytest.raises(ModelError, match=r"is a directory.*inner\.tflite"):
        litemux.load(tmp_path)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ModelError, match="SavedModel"):
        litemux.load(tmp_path)


@pytest.fixture
def bundle(tmp_path):
    path = tmp_path / "hands.task"
    members = {"detector.tflite": model("ABS"), "gestures.task": zipped({"embedder.tflite": model("NEG")})}
    path.write_bytes(b"\0\0" + zipped(members))  # MediaPipe's start with padding
    return path


def test_bundle_lists_its_models(bundle):
    for path in (bundle, bundle / "other.tflite"):
        with pytest.raises(
            ModelError, match=r"'detector.tflite', 'gestures.task'.*hands.task/detector.tflite"
        ):
            litemux.load(path)


@pytest.mark.parametrize(
    ("member", "op"), [("detector.tflite", "ABS"), ("gestures.task/embedder.tflite", "NEG")]
)
def test_model_in_a_bundle_is_chosen_by_its_path(bundle, member, op):
    with litemux.load(bundle / member, "cpu") as loaded:
        assert loaded.report.ops[-1].op == op


def test_bundled_model_past_the_limit_is_not_unpacked(bundle, monkeypatch):
    monkeypatch.setattr(limits, "BUNDLED_BYTES", limits.Limit("its size", 1000))
    with pytest.raises(ModelError, match="past the limit"):
        read_source(bundle / "detector.tflite")


@pytest.mark.parametrize("kind", [bytearray, memoryview, lambda data: np.frombuffer(data, np.uint8)])
def test_any_bytes_like_object_is_copied(kind):
    data, _ = read_source(kind(model()))
    assert type(data) is bytes
    assert data == model()


def test_other_objects_are_refused():
    with pytest.raises(ModelError, match="not int"):
        read_source(3)
