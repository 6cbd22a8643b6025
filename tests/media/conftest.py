import io
import zipfile

import flatbuffers
import numpy as np
import pytest

from litemux.graph.writer import write


def pack(builder, value):
    """A dict is a table by slot, a list a vector of tables, and numpy's values have their own types."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = {key: pack(builder, item) for key, item in {id(item): item for item in value}.items()}
        builder.StartVector(4, len(value), 4)
        for item in reversed(value):
            builder.PrependUOffsetTRelative(offsets[id(item)])
        return builder.EndVector()
    offsets = {slot: pack(builder, item) for slot, item in value.items() if not isinstance(item, int)}
    builder.StartObject(max(value, default=0) + 1)
    for slot, item in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint32Slot(slot, item, 0)  # little-endian, so it reads as a byte too
    return builder.EndObject()


class Described:
    """Adds metadata to a graph. The numbers are the slots and enums of metadata_schema.fbs."""

    @staticmethod
    def picture(mean, std):
        return {3: {0: 2, 1: {0: 1}}, 4: [{0: 1, 1: {0: np.float32(mean), 1: np.float32(std)}}]}

    @staticmethod
    def sound(rate, channels=1):
        return {3: {0: 4, 1: {0: rate, 1: channels}}}

    @staticmethod
    def boxes(order, layout, in_pixels):
        return {3: {0: 3, 1: {0: np.uint32(order), 1: layout, 2: in_pixels}}}

    @staticmethod
    def labelled():
        return {0: "scores", 6: [{0: "readme", 2: 1}, {0: "labels.txt", 2: 2}]}

    @staticmethod
    def flatbuffer(inputs, outputs):
        builder = flatbuffers.Builder()
        builder.Finish(pack(builder, {0: "A model", 3: [{2: inputs, 3: outputs}], 5: "MIT"}), b"M001")
        return bytes(builder.Output())

    @staticmethod
    def zip(labels, method=zipfile.ZIP_DEFLATED):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", method) as archive:
            archive.writestr("labels.txt", labels)
        return packed.getvalue()

    def __call__(self, graph, inputs, outputs, labels=None):
        model = write([graph], None, {"TFLITE_METADATA": self.flatbuffer(inputs, outputs)})
        return model + (b"" if labels is None else self.zip(labels))


@pytest.fixture(scope="session")
def described():
    return Described()
