import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import litemux
from litemux import demo
from litemux.testing import Builder


@pytest.fixture
def scores():
    with litemux.load(demo.MODEL, "xnnpack") as model:
        return model.run(demo.picture())[0]


@pytest.fixture
def subtraction(cli):
    builder = Builder()
    difference = builder.op("SUB", builder.input([2], name="a"), builder.input([2], name="b"))
    difference.name = "difference"
    Path("sub.tflite").write_bytes(builder.tflite(difference))


def test_a_picture_gives_classes_and_says_what_was_assumed(cli, scores):
    done = cli("run model.tflite digit.png --top 2")
    assert done.out.splitlines()[:2] == ["digit.png", f"  {scores.max():.3f}  class 3"]
    assert "assuming pixels from 0 to 1" in done.err
    assert "ran 1 of 1 on xnnpack" in done.err
    assert "assuming" not in cli("run model.tflite digit.png --std 255").err


def test_arrays_give_arrays(cli, scores):
    assert "scores  float32[1, 10]" in cli("run model.tflite input.npy").out
    assert cli("run model.tflite input.npy --json").json == {
        "input": "input.npy",
        "outputs": {"scores": scores.tolist()},
    }
    cli("run model.tflite input.npy -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["scores"], scores, strict=True)


@pytest.mark.parametrize("inputs", ["a.npy b.npy", "named.npz", "ordered.npz"])
def test_several_inputs(cli, subtraction, inputs):
    a, b = np.float32([5, np.nan]), np.float32([1, 2])
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.savez("named.npz", b=b, a=a)
    np.savez("ordered.npz", a, b)
    assert cli(f"run sub.tflite {inputs} --json").json["outputs"] == {"difference": [4, None]}


def test_a_bad_file_is_reported_and_the_rest_go_on(cli):
    Path("in/deep").mkdir(parents=True)
    good = [f"in/{index:02}.PNG" for index in range(40)] + ["in/deep/z.png"]
    for name in (*good, "in/._hidden.png", "in/notes.txt"):
        shutil.copy("digit.png", name)
    Path("in/10_cut.png").write_bytes(Path("digit.png").read_bytes()[:100])
    Path("in/20_empty.npy").touch()
    Path("in/21_text.wav").write_text("text")
    np.save("in/30_small.npy", np.zeros((2, 2)))
    np.save("in/31_pickled.npy", np.array([{}]))
    done = cli("run model.tflite in missing.png --json", status=1)
    assert [record["input"] for record in done.records if "classes" in record] == good
    bad = [record["input"] for record in done.records if "error" in record]
    assert len(bad) == 6
    assert all(f"error: {name}: " in done.err for name in bad)
    assert done.err.count("assuming pixels") == 1


def test_a_second_run_does_not_read_what_the_first_wrote(cli):
    Path("sub").mkdir()
    shutil.copy("digit.png", "sub")
    for _ in range(2):
        cli("run model.tflite . -o out.npz --draw drawn")
        assert list(np.load("out.npz")) == ["digit.png/scores", "input.npy/scores", "sub/digit.png/scores"]
        assert sorted(map(str, Path("drawn").rglob("*.png"))) == [
            "drawn/digit.png.png",
            "drawn/sub/digit.png.png",
        ]


def test_an_input_is_never_overwritten(cli):
    Path("in").mkdir()
    np.savez("in/data.npz", demo.picture())
    assert "would overwrite" in cli("run model.tflite in/data.npz -o in/../in/data.npz", status=1).err
    np.testing.assert_array_equal(np.load("in/data.npz")["arr_0"], demo.picture())


def test_a_run_without_results_keeps_the_earlier_ones(cli):
    cli("run model.tflite digit.png -o out/a.jsonl")
    cli("run model.tflite digti.png -o out/a.jsonl", status=1)
    assert [json.loads(file.read_text())["input"] for file in Path("out").iterdir()] == ["digit.png"]


def test_names_and_labels_stay_text(cli):
    name = "../../\x1b[2J[bold]é"
    builder = Builder()
    x = builder.input((1, 32, 32, 1), name=name)
    outputs = [builder.op("RELU", x) for _ in range(2)]
    outputs[0].name = outputs[1].name = name
    Path("odd.tflite").write_bytes(builder.tflite(*outputs))
    Path("labels.txt").write_text(f"3 {name}", encoding="utf-8")
    for command in (
        "run odd.tflite input.npy",
        "run model.tflite digit.png -l labels.txt",
        "inspect odd.tflite",
    ):
        assert "../../\\x1b[2J[bold]é" in cli(command).out
    cli("run model.tflite digit.png -l labels.txt -o out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["classes"][0]["label"] == name
    cli("run odd.tflite input.npy -o out.npz")
    assert zipfile.ZipFile("out.npz").namelist() == ["_/_/__2J_bold_é.npy", "_/_/__2J_bold_é_1.npy"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("missing.tflite digit.png", 1, "cannot read missing.tflite"),
        ("model.tflite digit.png -b xnpack", 1, "did you mean 'xnnpack'"),
        ("model.tflite digit.png -b xnnpack:4", 1, "NAME:KEY=VALUE"),
        ("model.tflite digit.png --mean 1,2,3", 1, "one number each"),
        ("model.tflite digit.png --std x", 2, "--std"),
        ("model.tflite digit.png -l none.txt", 1, "none.txt: No such file"),
        ("model.tflite digit.png -o out.csv", 2, ".jsonl or .npz"),
        ("sub.tflite digit.png", 1, "not a picture"),
    ],
)
def test_mistakes_are_named(cli, subtraction, words, status, message):
    assert message in cli(f"run {words}", status=status).err


def test_a_signature_must_be_chosen(cli, test_data):
    model = test_data / "models/litert_multi_signatures.tflite"
    np.save("x.npy", np.float32([5, 6]))
    assert "--signature: add, sub" in cli("run", model, "x.npy", status=1).err
    assert cli("run --json --signature sub", model, "x.npy").json["outputs"] == {"output_0": [2, 3]}


def test_each_file_meets_a_fresh_state(cli, test_data):
    np.save("a.npy", np.random.default_rng(0).integers(0, 255, (1, 28, 28), np.uint8))
    shutil.copy("a.npy", "b.npy")
    first, second = cli(
        "run --json", test_data / "models/coral_keras_lstm_mnist_ptq.tflite", "a.npy", "b.npy"
    ).records
    assert first["outputs"] == second["outputs"]


@pytest.fixture
def run_public(cli, test_data):
    def run(model, file, *more):
        return cli(
            "run --json", test_data / f"models/{model}.tflite", test_data / "inputs" / file, *more
        ).json

    return run


@pytest.mark.parametrize(
    ("model", "least"),
    [("coral_mobilenet_v2_1_0_224_quant", 0.7), ("coral_tf2_mobilenet_v2_1_0_224_ptq", 0.6)],
)
def test_published_classes(run_public, model, least):
    cat = {found["index"]: found for found in run_public(model, "cat.bmp")["classes"][:3]}[286]
    assert cat["label"] == "Egyptian cat"
    assert cat["score"] > least


def test_published_detections_are_drawn_in_place(run_public):
    model = "support_ssd_mobilenet_v1_coco_uint8_metadata"
    cats = run_public(model, "cats_and_dogs.jpg", "--draw", "out")["detections"][:3]
    assert [cat["label"] for cat in cats] == ["cat"] * 3
    np.testing.assert_allclose([cat["score"] for cat in cats], [0.64, 0.61, 0.56], atol=0.04)
    left, top, _, bottom = cats[0]["box"]
    edge = np.asarray(Image.open("out/cats_and_dogs.jpg.png"))[top + 40 : bottom - 5, left + 1]
    assert len(np.unique(edge, axis=0)) == 1


def test_a_mask_is_measured_and_drawn(run_public, test_data):
    segments = run_public("support_deeplabv3_f32_metadata", "grace_hopper.bmp", "--draw", "out")["segments"]
    shares = {segment["label"]: segment["share"] for segment in segments}
    assert 0.3 < shares["person"] < 0.7
    before, after = (
        np.asarray(Image.open(path).convert("RGB"))
        for path in (test_data / "inputs/grace_hopper.bmp", "out/grace_hopper.bmp.png")
    )
    assert (before != after).any(axis=-1).mean() == pytest.approx(1 - shares["background"], abs=0.03)


def test_speech_is_heard(run_public):
    best = run_public("support_yamnet_metadata", "speech.wav")["classes"][0]
    assert best["label"] == "Speech"
    assert best["score"] > 0.8
