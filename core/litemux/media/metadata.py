"""TFLite metadata: a flatbuffer that describes the inputs and outputs, and label files in an appended zip."""

from __future__ import annotations

import io
import struct
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from litemux.errors import ModelError
from litemux.graph.ir import ModelFile
from litemux.graph.limits import Limit
from litemux.media.labels import Labels

ENTRIES = Limit("the number of entries in the metadata", 20_000)
TEXT_BYTES = Limit("the unpacked size of the metadata's text and labels in bytes", 32 << 20)
LABELS = Limit("the number of labels in the metadata", 500_000)

# Numbers from metadata_schema.fbs.
_CONTENTS = {1: "features", 2: "picture", 3: "boxes", 4: "sound"}
_BOX_LAYOUTS = {2: "upper_left", 3: "center"}
_LABEL_FILE_TYPES = {2, 3}
_NORMALIZATION_UNIT = 1


@dataclass(frozen=True)
class BoxFormat:
    """The default is what TFLite's detection post-processing gives: top, left, bottom, right, from 0 to 1."""

    order: tuple[int, ...] = (1, 0, 3, 2)  # the stored elements, as places in (x, y, right or width, ...)
    layout: str = "boundaries"
    in_pixels: bool = False


@dataclass
class TensorMetadata:
    name: str = ""
    description: str = ""
    content: str | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    channels: int = 0
    boxes: BoxFormat | None = None
    labels: Labels = field(default_factory=dict)


@dataclass
class Metadata:
    """`inputs` and `outputs` have an entry, perhaps empty, for each of the subgraph's."""

    about: dict[str, str]
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


def read_metadata(file: ModelFile, source: bytes, subgraph: int = 0) -> Metadata:
    """`source` is the file as stored, with its zip."""
    graph = file.graphs[subgraph]
    inputs, outputs = [TensorMetadata() for _ in graph.inputs], [TensorMetadata() for _ in graph.outputs]
    raw = file.metadata.get("TFLITE_METADATA")
    if raw is None:
        return Metadata({}, inputs, outputs)
    if raw[4:8] != b"M001":
        raise ModelError(f"the model's metadata has the unknown format {raw[4:8]!r}")
    try:
        root = _Table(raw, 0, Counter())
        slots = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
        about = {key: text for key, slot in slots.items() if (text := root.text(slot))}
        for described in root.tables(3)[subgraph : subgraph + 1]:
            for entries, slot in ((inputs, 2), (outputs, 3)):
                for entry, table in zip(entries, described.tables(slot), strict=False):
                    _fill(entry, table, source)
    except struct.error as error:
        raise ModelError("the model's metadata is damaged: it refers to data outside itself") from error
    return Metadata(about, inputs, outputs)


def _fill(entry: TensorMetadata, table: _Table, source: bytes) -> None:
    entry.name, entry.description = table.text(0), table.text(1)
    if (content := table.table(3)) and (properties := content.table(1)):
        entry.content = _CONTENTS.get(content.scalar(0, "B"))
        if entry.content == "sound":
            entry.sample_rate, entry.channels = properties.scalar(0, "I"), properties.scalar(1, "I")
        elif entry.content == "boxes":
            order = properties.numbers(0, "I") or (0, 1, 2, 3)
            if sorted(order) != [0, 1, 2, 3]:
                raise ModelError("the model's metadata gives no valid order for the sides of a box")
            layout = _BOX_LAYOUTS.get(properties.scalar(1, "B"), "boundaries")
            entry.boxes = BoxFormat(order, layout, in_pixels=properties.scalar(2, "B") == 1)
    for unit in table.tables(4):
        if unit.scalar(0, "B") == _NORMALIZATION_UNIT and (options := unit.table(1)):
            entry.mean, entry.std = options.numbers(0, "f"), options.numbers(1, "f")
    # Label files after the first are translations.
    if labels := next((f for f in table.tables(6) if f.scalar(2, "B") in _LABEL_FILE_TYPES), None):
        entry.labels = _unpack_labels(labels, source)


def _unpack_labels(table: _Table, source: bytes) -> Labels:
    name = table.text(0)
    try:
        with zipfile.ZipFile(io.BytesIO(source)) as archive:
            member = archive.getinfo(name)
            table.spend(TEXT_BYTES, member.file_size)
            table.spend(ENTRIES, len(archive.infolist()))
            # zipfile unpacks the other methods without a bound, whatever size the member declares.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ModelError(f"the model's label file {name!r} is neither stored nor deflated")
            with archive.open(member) as packed:
                text = packed.read(member.file_size).decode("utf-8-sig", errors="replace")
    except ModelError:
        raise
    except (KeyError, zipfile.BadZipFile):
        return {}  # tools that rewrite a model keep the flatbuffer and drop the zip
    except Exception as error:  # zlib and zipfile have many errors of their own
        raise ModelError(f"cannot unpack the model's label file {name!r}: {error}") from error
    table.spend(LABELS, text.count("\n"))
    return {index: label for index, line in enumerate(text.split("\n")) if (label := line.strip())}


class _Table:
    """The flatbuffer table that the offset at `pointer` leads to. Fields go by their slot in the schema."""

    def __init__(self, data: bytes, pointer: int, spent: Counter[Limit]) -> None:
        self._data, self._spent = data, spent
        self.spend(ENTRIES, 1)
        self._start = self._follow(pointer)
        self._vtable = self._start - self._read("i", self._start)
        if self._vtable < 0:
            raise struct.error

    def spend(self, limit: Limit, amount: int) -> None:
        """Limits count all that is read, as a small file can point at the same data any number of times."""
        self._spent[limit] += amount
        limit.check(self._spent[limit])

    def scalar(self, slot: int, code: str) -> int:
        position = self._field(slot)
        return self._read(code, position) if position else 0

    def table(self, slot: int) -> _Table | None:
        position = self._field(slot)
        return _Table(self._data, position, self._spent) if position else None

    def tables(self, slot: int) -> list[_Table]:
        start, length = self._vector(slot)
        return [_Table(self._data, start + 4 * index, self._spent) for index in range(length)]

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        start, length = self._vector(slot)
        self.spend(ENTRIES, length)
        return struct.unpack_from(f"<{length}{code}", self._data, start)

    def text(self, slot: int) -> str:
        start, length = self._vector(slot)
        self.spend(TEXT_BYTES, length)
        raw: bytes = struct.unpack_from(f"{length}s", self._data, start)[0]
        return raw.decode(errors="replace")

    def _read(self, code: str, position: int) -> int:
        return int(struct.unpack_from(f"<{code}", self._data, position)[0])

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def _field(self, slot: int) -> int:
        """Where the field is, or 0 if it is absent."""
        entry = 4 + 2 * slot
        offset = entry < self._read("H", self._vtable) and self._read("H", self._vtable + entry)
        return offset and self._start + offset

    def _vector(self, slot: int) -> tuple[int, int]:
        if not (position := self._field(slot)):
            return 0, 0
        header = self._follow(position)
        return header + 4, self._read("I", header)
