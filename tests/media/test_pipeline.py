"""Models that return their input show what a file became."""

import numpy as np
import pytest
import soundfile
from PIL import Image

import litemux
from litemux.media.pipeline import Pipeline
from litemux.testing import Builder

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture
def feed(described):
    def feed(file, shape, dtype="float32", metadata=None, span=(-1, 1), **options):
        builder = Builder()
        x = builder.input(shape, dtype, low=span[0], high=span[1])
        graph = builder.graph(builder.op("RESHAPE", x, list(shape)))
        notes = []
        with litemux.load(described(graph, [metadata or {}], []), "cpu") as model:
            (result,) = Pipeline(model, notes.append, **options).run([(file,)])
        if result.error:
            raise result.error
        return result.outputs[0], " ".join(notes)

    return feed


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize(
    ("dtype", "expected", "said"),
    [
        ("float32", PIXELS / 255, "0 to 1"),
        ("uint8", PIXELS, "0 to 255"),
        ("int8", PIXELS - 128.0, "-128 to 127"),
    ],
)
def test_assumed_scaling(feed, picture, dtype, expected, said):
    fed, notes = feed(picture, (1, 4, 6, 3), dtype)
    np.testing.assert_allclose(fed[0], expected, rtol=1e-6)
    assert said in notes


def test_options_beat_metadata(feed, picture, described):
    metadata = described.picture([1, 2, 3], [4])
    fed, notes = feed(picture, (1, 3, 4, 6), metadata=metadata)
    np.testing.assert_array_equal(fed[0].transpose(1, 2, 0), (PIXELS - np.array([1, 2, 3])) / 4)
    assert not notes
    np.testing.assert_array_equal(feed(picture, (4, 6, 3), metadata=metadata, mean=[0])[0], PIXELS / 4)


def test_normalization_comes_before_quantization(feed, picture, described):
    fed, _ = feed(picture, (1, 4, 6, 3), "int8", described.picture([0], [255]), span=(0, 2))
    np.testing.assert_allclose(fed[0], PIXELS / 2 - 128, atol=0.51)


def test_a_grey_model_may_have_no_channel_axis(feed, picture):
    np.testing.assert_array_equal(
        feed(picture, (1, 8, 12), "uint8")[0], feed(picture, (1, 8, 12, 1), "uint8")[0][..., 0]
    )


def tone(rate, seconds):
    return 0.5 * np.sin(2 * np.pi * 220 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("rate", "gains", "subtype"),
    [(8000, [1], "PCM_16"), (44100, [1.5, 0.5], "PCM_24"), (48000, [1, 1], "FLOAT"), (4000, [1], "PCM_U8")],
)
def test_any_rate_depth_and_channels_give_the_same_wave(feed, described, tmp_path, rate, gains, subtype):
    soundfile.write(tmp_path / "a.wav", np.outer(tone(rate, 0.5), gains), rate, subtype)
    fed, notes = feed(tmp_path / "a.wav", (1, 5000), metadata=described.sound(8000))
    np.testing.assert_allclose(fed[0, 200:3800], tone(8000, 0.5)[200:3800], atol=0.015)
    assert not fed[0, 4000:].any()
    assert not notes


def test_a_long_sound_is_covered_by_windows(feed, tmp_path):
    samples = np.arange(250, dtype=np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    fed, notes = feed(tmp_path / "a.wav", (100,))
    np.testing.assert_array_equal(fed * 32768, [samples[:100], samples[100:200], samples[150:]])
    assert "16000 Hz" in notes
    with pytest.raises(litemux.InputError, match="not a waveform"):
        feed(tmp_path / "a.wav", (1, 49, 10, 1))
