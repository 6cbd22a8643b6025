"""The same calls on LiteRT's interpreter and on ours give the same values and raise the same types."""

from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert import interpreter as stock

from litemux import demo
from litemux import interpreter as ours
from litemux.testing import Builder

# Stock LiteRT cannot load this one, which litemux repairs.
REPAIRED = {"tflm_person_detect_int8"}


def attempt(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except (ValueError, RuntimeError) as error:
        return ValueError if isinstance(error, ValueError) else RuntimeError


def assert_same(found, expected, where="calls"):
    assert type(found) is type(expected), where
    if isinstance(expected, dict | list | tuple):
        keys = list(expected) if isinstance(expected, dict) else range(len(expected))
        assert (list(found) if isinstance(found, dict) else range(len(found))) == keys, where
        for key in keys:
            assert_same(found[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3, strict=True, err_msg=where)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True, err_msg=where)
    else:
        assert found == expected, where


def assert_alike(program, *arguments):
    assert_same(list(program(ours, *arguments)), list(program(stock, *arguments)))


def builtin(module, **arguments):
    kernels = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return module.Interpreter(experimental_op_resolver_type=kernels, **arguments)


def sample(detail, rng):
    if detail["dtype"] is np.bytes_:
        return np.full(detail["shape"], "text")
    values = (
        rng.random(detail["shape"]) * 100 if detail["quantization"][0] else 1 + rng.random(detail["shape"])
    )
    return np.asarray(values).astype(detail["dtype"])


def infer(interpreter, rng):
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], sample(detail, rng))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def whole_life(module, path):
    rng = np.random.default_rng(0)
    interpreter = module.Interpreter(model_path=str(path), num_threads=1)
    yield interpreter.get_input_details(), interpreter.get_output_details(), interpreter.get_signature_list()
    flexible = [detail for detail in interpreter.get_input_details() if -1 in detail["shape_signature"]]
    yield (failure := attempt(interpreter.allocate_tensors))
    if failure:
        return
    yield interpreter.get_output_details()
    yield infer(interpreter, rng), infer(interpreter, rng)
    yield [detail["shape"] for detail in interpreter.get_output_details()]
    interpreter.reset_all_variables()
    yield infer(interpreter, rng)
    for key in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(key)
        yield runner(**{name: sample(detail, rng) for name, detail in runner.get_input_details().items()})
        yield [{name: detail["index"] for name, detail in runner.get_output_details().items()}]
        del runner  # LiteRT refuses to resize while one lives
    for detail in flexible:
        shape = np.where(detail["shape_signature"] < 0, 3, detail["shape"])
        interpreter.resize_tensor_input(detail["index"], shape)
    if flexible:
        interpreter.allocate_tensors()
        yield [detail["shape"] for detail in interpreter.get_output_details()], infer(interpreter, rng)


def test_every_public_model(test_data, monkeypatch, subtests):
    monkeypatch.setenv("LITEMUX_BACKEND", "xnnpack")
    for path in sorted(test_data.glob("models/*.tflite")):
        with subtests.test(path.stem):
            if path.stem not in REPAIRED:
                assert_alike(whole_life, path)


def test_mistakes_raise_the_same_types():
    def program(module):
        data, image = demo.MODEL.read_bytes(), demo.picture()
        for arguments in (
            {},
            {"model_path": "missing.tflite"},
            {"model_content": b"no model at all"},
            {"model_path": demo.MODEL, "model_content": data},
            {"model_content": data, "num_threads": 0},
            {"model_content": data, "num_threads": "2"},
            {"model_content": data, "experimental_op_resolver_type": "fast"},
        ):
            yield attempt(module.Interpreter, **arguments)
        it = builtin(module, model_content=data)
        first, last = it.get_input_details()[0]["index"], it.get_output_details()[0]["index"]
        yield attempt(it.invoke), attempt(it.set_tensor, first, image), attempt(it.get_tensor, last)
        it.allocate_tensors()
        for wrong in (
            image[0],
            image[:, 1:],
            image.astype(np.float64),
            image.astype(np.uint8),
            image.tolist(),
        ):
            yield attempt(it.set_tensor, first, wrong)
        yield attempt(it.set_tensor, 999, image), attempt(it.get_tensor, 999), attempt(it.get_tensor, -1)
        yield attempt(it.get_signature_runner), attempt(it.get_signature_runner, "other")
        yield attempt(it.get_tensor_details, 1)
        yield attempt(it.resize_tensor_input, first, [2, 32, 32, 1], strict=True)
        held = it.tensor(first)()[0]
        yield attempt(it.invoke), attempt(it.allocate_tensors)
        del held
        yield attempt(it.invoke)
        it.resize_tensor_input(first, [1, 32])
        yield attempt(it.invoke), attempt(it.allocate_tensors)

    assert_alike(program)


def test_views_copies_and_resizing():
    def program(module):
        it = builtin(module, model_path=demo.MODEL)
        it.allocate_tensors()
        first, last = it.get_input_details()[0]["index"], it.get_output_details()[0]["index"]
        image, scores = it.tensor(first), it.tensor(last)
        image()[0][:, :] = demo.picture()[0]
        it.invoke()
        kept = it.get_tensor(last)
        it.get_tensor(last).fill(7)
        yield scores().copy()
        frame = np.ascontiguousarray(demo.picture()[:, ::-1])
        it.set_tensor(first, frame)
        frame.fill(0)
        it.invoke()
        yield kept, scores().copy()
        it.resize_tensor_input(first, [3, 40, 24, 1])
        it.allocate_tensors()
        yield it.get_output_details(), infer(it, np.random.default_rng(0))

    assert_alike(program)


def test_preserved_tensors_and_constants():
    builder = Builder()
    model = builder.tflite(
        builder.dense(builder.conv(builder.input((1, 4, 4, 2), "int8"), 3), 5), signature="main"
    )

    def program(module):
        reference = module.OpResolverType.BUILTIN_REF
        it = module.Interpreter(None, model, None, 1, reference, experimental_preserve_all_tensors=True)
        it.allocate_tensors()
        yield infer(it, np.random.default_rng(0)), it.get_output_details(), it.get_signature_list()
        yield [
            (detail, it.get_tensor(detail["index"])) for detail in it.get_tensor_details() if detail["name"]
        ]

    assert_alike(program)


def test_the_calls_of_pycoral_s_detection_adapter(test_data):
    def program(module):
        it = builtin(
            module, model_path=str(test_data / "models/support_ssd_mobilenet_v1_coco_uint8_metadata.tflite")
        )
        it.allocate_tensors()
        picture = it.tensor(it.get_input_details()[0]["index"])()[0]
        picture.fill(0)
        picture[:150] = np.arange(300, dtype=np.int64)[:, None].astype(np.uint8)
        del picture
        it.invoke()
        yield (
            it._get_full_signature_list(),
            [it.tensor(detail["index"])() for detail in it.get_output_details()],
        )

    assert_alike(program)


def test_any_backend_can_serve():
    it = ours.Interpreter(demo.MODEL, backend={"name": "gpu_cl", "usage": "fast_single_answer"})
    expected = stock.Interpreter(str(demo.MODEL))
    for each in (it, expected):
        each.allocate_tensors()
    assert_same(infer(it, np.random.default_rng(0)), infer(expected, np.random.default_rng(0)))
    assert it.report.backend == "gpu_cl"


def test_threads_and_kernels_are_honoured():
    assert ours.Interpreter(demo.MODEL, num_threads=3).report.options["num_threads"] == 3
    assert builtin(ours, model_path=demo.MODEL).report.backend == "cpu"


def test_a_missing_delegate_is_what_programs_catch(tmp_path):
    with pytest.raises(OSError, match="missing") as caught:
        ours.load_delegate(str(tmp_path / "missing.so"))
    assert isinstance(caught.value, ValueError)
    with pytest.raises(ValueError, match="load_delegate"):
        ours.Interpreter(demo.MODEL, experimental_delegates=[SimpleNamespace()])
