from pathlib import Path

import numpy as np
import pytest

import litemux
from litemux.custom_ops import resolve_custom_ops
from litemux.errors import ModelError
from litemux.graph import custom_options
from litemux.graph.reader import read
from litemux.testing import Builder, distance, oracle
from litemux.testing.cases.case import strides, window

with np.load(Path(__file__).with_name("recordings.npz")) as archive:
    RECORDED = dict(archive)
NAMES = [key.removesuffix(".model") for key in RECORDED if key.endswith(".model")]


def test_each_op_is_recorded():
    assert {name.split("_")[0] for name in NAMES} == set(resolve_custom_ops())


@pytest.mark.parametrize("name", NAMES)
def test_op_matches_mediapipe(name):
    graph = read(RECORDED[f"{name}.model"].tobytes()).graphs[0]
    found = np.concatenate(oracle(graph, [RECORDED[f"{name}.input"]]), axis=None)
    assert distance(found, RECORDED[f"{name}.output"]) < 2e-6


@pytest.mark.parametrize("backend", ["cpu", "xnnpack"])
def test_whole_model_matches_mediapipe(mediapipe_models, backend):
    with litemux.load(mediapipe_models / "face_landmark_with_attention.tflite", backend) as model:
        found = np.concatenate(list(model.run(RECORDED["face.tile"].repeat(16, 1).repeat(16, 2))), axis=None)
    assert distance(found, RECORDED["face.output"]) < 1e-5


def test_version_with_other_maths_is_refused_unless_supplied():
    b = Builder()
    points = b.op("TransformLandmarks", b.input((1, 4, 3)), b.input((1, 4, 4)))
    b.ops[-1].version = 1
    with pytest.raises(ModelError, match=r"TransformLandmarks.*version 1"):
        litemux.load(b.tflite(points), "cpu")
    ops = {"TransformLandmarks": lambda inputs, options: -inputs[0]}
    with litemux.load(b.tflite(points), "cpu", custom_ops=ops) as model:
        np.testing.assert_equal(model.run(*b.inputs)[0], -b.inputs[0])


def test_unpooling_drops_wild_indices():
    b = Builder()
    indices = np.array([3.1, 4.1, -5, 1e30], np.float32).reshape(1, 1, 4, 1)
    y = b.op(
        "MaxUnpooling2D",
        b.input((1, 1, 4, 1)),
        indices,
        padding="SAME",
        filter_height=2,
        filter_width=2,
        stride_h=2,
        stride_w=2,
    )
    (found,) = oracle(b.graph(y), b.inputs)
    assert np.argwhere(found).tolist() == [[0, 1, 1, 0]]


def test_resampler_takes_nan_and_infinity_as_outside():
    b = Builder()
    warp = np.array([[np.nan, 0], [0, np.inf], [-1e30, 0], [1, 0]], np.float32).reshape(1, 2, 2, 2)
    y = b.op("Resampler", b.input((1, 2, 2, 1)), warp)
    assert oracle(b.graph(y), b.inputs)[0].ravel().tolist() == [0, 0, 0, b.inputs[0][0, 0, 1, 0]]


def test_a_window_that_would_take_hours_is_refused():
    b = Builder()
    options = {"padding": "SAME", **window(2, 2), **strides(2, 2)}
    values, _ = b.multi_op("MaxPoolingWithArgmax2D", 2, b.input((1, 4, 4, 1)), **options)
    b.ops[-1].custom_options = custom_options.encode(b.ops[-1].type, options | window(2, 12_000_000))
    with pytest.raises(ModelError, match="a window of at most 1,024 pixels"):
        litemux.load(b.tflite(values), "cpu")
