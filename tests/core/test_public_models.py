import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import litemux

MODES = {
    "xnnpack": ({"name": "xnnpack"}, OpResolverType.BUILTIN),
    "builtin": ({"name": "cpu"}, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES),
    "reference": ({"name": "cpu", "kernels": "reference"}, OpResolverType.BUILTIN_REF),
}


def samples(model, seed=0):
    return [spec.sample(np.random.default_rng(seed)) for spec in model.inputs]


@pytest.mark.parametrize("mode", ["xnnpack", "builtin", pytest.param("reference", marks=pytest.mark.slow)])
def test_what_stock_litert_runs_gives_the_same_outputs(test_data, mode):
    backend, resolver = MODES[mode]
    compared = 0
    for path in sorted((test_data / "models").glob("*.tflite")):
        try:
            stock = Interpreter(path, experimental_op_resolver_type=resolver, num_threads=1)
            stock.allocate_tensors()
        except (RuntimeError, ValueError):
            continue
        model = litemux.load(path, {**backend, "num_threads": 1})
        model = model.signature(model.signatures[0]) if model.signatures else model
        inputs = samples(model)
        for detail, array in zip(stock.get_input_details(), inputs, strict=True):
            stock.set_tensor(detail["index"], array)
        try:
            stock.invoke()
            expected = [stock.get_tensor(detail["index"]) for detail in stock.get_output_details()]
        except (RuntimeError, ValueError):
            continue
        for found, wanted in zip(model.run(*inputs), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, path.name)
        compared += 1
    assert compared >= 32


@pytest.mark.parametrize("name", ["litert_dynamic_shapes", "tflm_person_detect_int8"])
def test_models_that_fail_in_stock_litert_run_by_default(test_data, name):
    path = test_data / f"models/{name}.tflite"
    for _ in ("cold", "warm"):
        model = litemux.load(path)
        inputs = [np.zeros(spec.shape, spec.dtype) for spec in model.inputs]
        np.testing.assert_allclose(model.run(*inputs)[0], litemux.load(path, "cpu").run(*inputs)[0], atol=3)


@pytest.mark.parametrize(
    ("name", "in_numpy"), [("selfie_segmentation", (0, 1)), ("face_landmark_with_attention", (11, 11))]
)
def test_mediapipe_custom_ops_run_on_both(mediapipe_models, name, in_numpy):
    models = [litemux.load(mediapipe_models / f"{name}.tflite", backend) for backend in ("xnnpack", "cpu")]
    assert tuple(sum(op.backend == "numpy" for op in model.report.ops) for model in models) == in_numpy
    for first, second in zip(*(model.run(*samples(model)) for model in models), strict=True):
        assert np.linalg.norm(first - second) <= 1e-3 * np.linalg.norm(second)


def test_a_batch_equals_single_runs_where_resizing_would_fold_it(mediapipe_models):
    model = litemux.load(mediapipe_models / "face_detection_short_range.tflite")
    items = [samples(model, seed)[0] for seed in range(4)]
    batch = model.run_batch(np.concatenate(items))
    assert batch[0].shape == (4, 896, 16)
    for index, item in enumerate(items):
        np.testing.assert_array_equal(batch[0][index], model.run(item)[0][0])


@pytest.mark.parametrize(
    ("name", "backend", "message"),
    [
        ("coral_split_concat_edgetpu", "xnnpack", "compiled for the Edge TPU.*'edgetpu'"),
        (
            "coral_split_concat_edgetpu",
            {"auto": {"allow": {"name": "edgetpu", "library": "absent.so"}}},
            "compiled for the Edge TPU, but .*absent.so",
        ),
        ("litert_multi_add_flex", None, "'FlexAddV2'.*custom_ops=.*SELECT_TF_OPS"),
        ("tflm_audio_preprocessor_int8", None, "'SignalEnergy'.*'SignalWindow'.*custom_ops="),
    ],
)
def test_missing_ops_are_named_at_load(test_data, name, backend, message):
    settings = {"config" if isinstance(backend, dict) else "backend": backend}
    with pytest.raises(litemux.LitemuxError, match=message):
        litemux.load(test_data / f"models/{name}.tflite", **settings)


def test_the_lstm_has_state_that_a_trial_and_a_profile_leave_alone(test_data):
    path = test_data / "models/coral_keras_lstm_mnist_ptq.tflite"
    model = litemux.load(path)
    x = samples(model)[0] // 8
    plain = litemux.load(path, model.report.backend)
    expected = [plain.run(x)[0].tolist() for _ in range(2)]
    assert expected[0] != expected[1]
    assert "has state" in str(model.report)
    model.profile(runs=1)
    assert [model.run(x)[0].tolist() for _ in range(2)] == expected
    model.reset()
    assert model.run(x)[0].tolist() == expected[0]
