"""Results published with Google Coral's and tflite-support's test suites."""

import numpy as np
import pytest
from PIL import Image

import litemux

EGYPTIAN_CAT = 286
COCO_CAT = 16
# Building a whole network's kernels for an OpenCL CPU takes long, so `make test` does it for one.
SLOW_ON_GPU = pytest.mark.parametrize(
    "name", ["cpu", "xnnpack", pytest.param("gpu_cl", marks=pytest.mark.slow)]
)


def answer(test_data, model_name, picture, name, backend):
    with litemux.load(test_data / f"models/{model_name}.tflite", backend) as model:
        _, height, width, _ = model.inputs[0].shape
        with Image.open(test_data / "inputs" / picture) as image:
            pixels = np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))
        outputs = model.run(pixels).dequantized()
        elsewhere = [op.op for op in model.report.ops if op.backend != name]
    return [output[0] for output in outputs], elsewhere


def assert_cat(test_data, name, backend, model, least):
    (scores,), elsewhere = answer(test_data, model, "cat.bmp", name, backend)
    assert EGYPTIAN_CAT in np.argsort(scores)[-3:]
    assert scores[EGYPTIAN_CAT] > least
    assert name == "xnnpack" or not elsewhere


def test_int8_mobilenet_sees_the_cat(test_data, name, backend):
    assert_cat(test_data, name, backend, "coral_tf2_mobilenet_v2_1_0_224_ptq", 0.6)


@SLOW_ON_GPU
def test_uint8_mobilenet_sees_the_cat(test_data, name, backend):
    assert_cat(test_data, name, backend, "coral_mobilenet_v2_1_0_224_quant", 0.7)


@SLOW_ON_GPU
def test_three_cats_lead(test_data, name, backend):
    model = "support_ssd_mobilenet_v1_coco_uint8_metadata"
    (_, classes, scores, _), elsewhere = answer(test_data, model, "cats_and_dogs.jpg", name, backend)
    assert classes[:3].tolist() == [COCO_CAT] * 3
    assert scores[:3] == pytest.approx([0.64, 0.61, 0.56], abs=0.05)
    assert name != "gpu_cl" or elsewhere == ["TFLite_Detection_PostProcess"]
