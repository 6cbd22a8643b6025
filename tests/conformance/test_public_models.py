"""Every public model, on each backend, against the oracle."""

import re

import numpy as np
import pytest
from PIL import Image

from litemux.check import check
from litemux.loading import open_model

# What a refusal must name.
MISSING = {
    "edgetpu": "Edge TPU",
    "flex": "Flex",
    "posenet": "PosenetDecoderOp",
    "custom_sinh": "Sinh",
    "audio_preprocessor": "SignalWindow",
}
NO_OP_TAKEN = r"no op|none of"
QUICK = 100_000  # bytes; the reference kernels are slow, and so is building kernels for an OpenCL CPU


def faults(path, name, backend):
    inputs = None
    if (path.stem, name) == (
        "litert_dynamic_shapes",
        "xnnpack",
    ):  # an input's value sets a shape, and XNNPACK fails on 0
        inputs = [np.ones(spec.shape, spec.dtype) for spec in open_model(path).entries[0].inputs]
    (verdict,) = check(path, [backend], inputs)
    missing = next((text for word, text in MISSING.items() if word in path.stem), None)
    if verdict.status == "skipped" and (missing or name != "cpu"):
        return [] if re.search(missing or NO_OP_TAKEN, verdict.detail) else [(path.stem, verdict)]
    return [] if verdict.status == "ok" and not missing else [(path.stem, verdict)]


@pytest.mark.parametrize("small", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_public_models(test_data, name, backend, small):
    paths = [
        path for path in sorted(test_data.glob("models/*.tflite")) if (path.stat().st_size < QUICK) == small
    ]
    assert paths
    assert [fault for path in paths for fault in faults(path, name, backend)] == []


@pytest.mark.slow
def test_mediapipe_models(mediapipe_models, name, backend):
    paths = sorted(mediapipe_models.glob("*.tflite"))
    assert len(paths) == 14
    assert [(path.stem, v) for path in paths for v in check(path, [backend]) if v.status != "ok"] == []


@pytest.mark.parametrize(
    "stem",
    [
        "selfie_segmentation",
        *(
            pytest.param(stem, marks=pytest.mark.slow)
            for stem in ("face_landmark_with_attention", "pose_landmark_full", "palm_detection_full")
        ),
    ],
)
def test_on_a_real_picture(test_data, mediapipe_models, name, backend, stem):
    """Noise can drive an output to zero, which proves little."""
    path = mediapipe_models / f"{stem}.tflite"
    _, height, width, _ = open_model(path).entries[0].inputs[0].shape
    with Image.open(test_data / "inputs/grace_hopper.bmp") as image:
        pixels = np.asarray(image.convert("RGB").resize((width, height)), np.float32) / 255
    (verdict,) = check(path, [backend], [pixels])
    assert verdict.status == "ok", verdict
    assert verdict.bound < 0.01
