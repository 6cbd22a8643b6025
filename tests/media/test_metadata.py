import contextlib
import tracemalloc
import zipfile

import numpy as np
import pytest

from litemux.errors import ModelError
from litemux.graph.reader import read
from litemux.media import metadata
from litemux.media.metadata import BoxFormat, read_metadata
from litemux.testing import Builder


@pytest.fixture
def graph():
    builder = Builder()
    picture, sound = builder.input((1, 4, 4, 3)), builder.input((16,))
    return builder.graph(builder.op("RELU", picture), builder.op("RELU", sound))


@pytest.fixture
def model(graph, described):
    inputs = [described.picture([1, 2, 3], [4]), described.sound(8000, 2)]
    outputs = [described.boxes([0, 2, 1, 3], 3, 1), described.labelled()]
    return described(graph, inputs, outputs, "\ufeffcat\r\n\r\ncrème brûlée\r\n")


def parse(data):
    return read_metadata(read(data), data)


def test_reads_all_that_it_uses(model):
    found = parse(model)
    picture, sound = found.inputs
    assert found.about == {"name": "A model", "license": "MIT"}
    assert (picture.content, picture.mean, picture.std) == ("picture", (1, 2, 3), (4,))
    assert (sound.content, sound.sample_rate, sound.channels) == ("sound", 8000, 2)
    assert found.outputs[0].boxes == BoxFormat((0, 2, 1, 3), "center", in_pixels=True)
    assert found.outputs[1].labels == {0: "cat", 2: "crème brûlée"}


def test_missing_parts_are_empty(graph, described):
    assert [entry.mean for entry in parse(graph.to_tflite()).inputs] == [(), ()]
    assert [entry.labels for entry in parse(described(graph, [], [described.labelled()])).outputs] == [{}, {}]


def test_reads_real_models(test_data):
    ssd = parse((test_data / "models/support_ssd_mobilenet_v1_coco_uint8_metadata.tflite").read_bytes())
    assert ssd.inputs[0].mean == (127.5,)
    assert ssd.outputs[0].boxes == BoxFormat()
    assert ssd.outputs[1].labels[16] == "cat"


def mutations(data, rng, count):
    for _ in range(count):
        mutated = bytearray(data)
        for position in rng.integers(len(data) - 4, size=rng.integers(1, 4)):
            word = rng.choice([0, 1, 4, 0x7FFFFFFF, 0xFFFFFFFF, 0xFFFFFF00, rng.integers(400)])
            patch = rng.bytes(1) if rng.random() < 0.5 else int(word).to_bytes(4, "little")
            mutated[position : position + len(patch)] = patch
        yield bytes(mutated[: rng.integers(len(data))] if rng.random() < 0.1 else mutated)


@pytest.mark.parametrize("count", [1500, pytest.param(100_000, marks=pytest.mark.slow)])
def test_mutations_are_read_or_refused(model, count):
    rng = np.random.default_rng(0)
    file = read(model)
    raw, packed = file.metadata["TFLITE_METADATA"], model[model.index(b"PK\x03\x04") :]
    cases = [(raw, mutated) for mutated in mutations(packed, rng, count)]
    cases += [(mutated, packed) for mutated in mutations(raw, rng, count)]
    accepted = 0
    for file.metadata["TFLITE_METADATA"], source in cases:
        with contextlib.suppress(ModelError):
            accepted += len(read_metadata(file, source).inputs) == 2
    assert 0 < accepted < len(cases)


def test_input_past_a_limit_is_refused_in_little_memory(graph, described):
    labelled = described(graph, [], [described.labelled()])
    too_much = {
        "entries": described(graph, [{4: [{0: 9}] * (metadata.ENTRIES.most + 1)}], []),
        "unpacked size": labelled + described.zip(bytes(metadata.TEXT_BYTES.most + 1)),
        "number of labels": labelled + described.zip("a\n" * (metadata.LABELS.most + 1)),
        "neither stored nor deflated": labelled + described.zip("a", zipfile.ZIP_BZIP2),
    }
    tracemalloc.start()
    try:
        for message, data in too_much.items():
            with pytest.raises(ModelError, match=message):
                parse(data)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
