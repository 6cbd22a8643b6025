"""From a picture, sound or array file to what a model takes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from litemux.arrays import in_order
from litemux.errors import ConfigError, InputError
from litemux.graph.ir import Array
from litemux.media.metadata import TensorMetadata, read_metadata
from litemux.source import Entry, Source
from litemux.specs import TensorSpec

PICTURES = {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm"}
PICTURES |= {".tif", ".tiff", ".webp"}
SOUNDS = {".aif", ".aiff", ".flac", ".mp3", ".ogg", ".opus", ".wav"}
ARRAYS = {".npy", ".npz"}
SUFFIXES = PICTURES | SOUNDS | ARRAYS

_ASSUMED_RATE = 16_000
_CHANNELS = (1, 3, 4)

Feed = Sequence[Array]


@dataclass(frozen=True)
class Sample:
    kind: str  # "picture", "sound" or "arrays"
    feeds: list[Feed]  # one per run: a long sound takes several
    size: tuple[int, int] | None = None  # a picture's own width and height


@dataclass(frozen=True)
class PictureLayout:
    size: tuple[int, int]  # width, height
    channels: int
    channels_first: bool = False


def picture_layout(inputs: Sequence[TensorSpec]) -> PictureLayout | None:
    match [spec.shape for spec in inputs]:
        case [(1, height, width, channels)] | [(height, width, channels)] if channels in _CHANNELS:
            return PictureLayout((width, height), channels)
        case [(1, channels, height, width)] | [(channels, height, width)] if channels in _CHANNELS:
            return PictureLayout((width, height), channels, channels_first=True)
    return None


def read_arrays(path: Path, inputs: Sequence[TensorSpec]) -> Feed:
    """Read a .npy file, or a .npz file whose arrays go by the inputs' names or by position."""
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return [loaded]
            arrays = dict(loaded)
        except Exception as error:  # numpy, zipfile and zlib each have errors of their own
            raise InputError("not a whole .npy or .npz file of numbers or strings") from error
    by_position = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    return (
        list(arrays.values())
        if by_position or len(arrays) == len(inputs) == 1
        else in_order(inputs, [arrays])
    )


@dataclass
class SampleReader:
    """`mean`, `std` and `sample_rate` beat the metadata. `note` hears what is assumed without either."""

    source: Source
    entry: Entry
    note: Callable[[str], None]
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        self.inputs = self.entry.inputs
        self.layout = picture_layout(self.inputs)
        self.described = read_metadata(self.source.parsed, self.source.data, self.entry.subgraph)
        self.metadata = next(iter(self.described.inputs), TensorMetadata())

    def read(self, path: Path) -> Sample:
        suffix = path.suffix.lower()
        if suffix in ARRAYS:
            return Sample("arrays", [read_arrays(path, self.inputs)])
        takes_sound = self.metadata.content == "sound" and suffix not in PICTURES
        return self._sound(path) if suffix in SOUNDS or takes_sound else self._picture(path)

    def _picture(self, path: Path) -> Sample:
        from litemux.media.pictures import read_pixels

        if self.layout is None:
            raise self._refusal("a picture")
        # A model exported for any size declares 1 by 1.
        spec, any_size = self.inputs[0], self.layout.size == (1, 1)
        pixels, size = read_pixels(path, None if any_size else self.layout.size, self.layout.channels)
        if self._scaling:
            mean, std = self._scaling
            pixels = spec.quantize((pixels - mean) / std)
        elif spec.dtype == np.int8:
            pixels = (pixels ^ 0x80).view(np.int8)
        if self.layout.channels_first:
            pixels = np.moveaxis(pixels, -1, 0)
        return Sample("picture", [[pixels if any_size else pixels.reshape(spec.shape)]], size)

    @cached_property
    def _scaling(self) -> tuple[Array, Array] | None:
        """The mean and std of pixels from 0 to 255, or None if the model takes them as they are."""
        spec = self.inputs[0]
        low = -128 if spec.dtype == np.int8 else 0
        given, stated = self.mean or self.std, self.metadata.mean or self.metadata.std
        takes_reals = spec.dtype.kind == "f" or spec.quantization is not None
        if not given and not (stated and takes_reals):
            if takes_reals and spec.dtype.itemsize > 1:
                self.note(
                    "assuming pixels from 0 to 1, as the model does not say; --mean and --std change that"
                )
                return np.zeros(1, np.float32), np.full(1, 255, np.float32)
            self.note(
                f"assuming pixels from {low} to {low + 255}, as the model does not say how to scale them"
            )
            return None
        if not (self.std or self.metadata.std):
            self.note("assuming a std of 1, as the model does not say; --std changes that")
        mean = np.array(self.mean or self.metadata.mean or [0], np.float32)
        std = np.array(self.std or self.metadata.std or [1], np.float32)
        channels = self.layout.channels if self.layout else 1
        if not ({mean.size, std.size} <= {1, channels} and std.all() and np.isfinite([*mean, *std]).all()):
            raise ConfigError(
                f"cannot scale pixels by mean {mean.tolist()} and std {std.tolist()}: give --mean and --std "
                f"one number each, or one for each of the {channels} channels, and no std of 0"
            )
        # Most 8-bit models quantize their normalization away: its rounding would only add noise.
        ends = np.array([[0], [255]], np.float32)
        if spec.dtype.itemsize == 1 and np.abs(spec.quantize((ends - mean) / std) - ends - low).max() <= 1:
            return None
        return (mean[:1] if np.ptp(mean) == 0 else mean), (std[:1] if np.ptp(std) == 0 else std)

    def _sound(self, path: Path) -> Sample:
        from litemux.media.sound import read_sound, windows

        spec, channels = self.inputs[0], self.metadata.channels or 1
        length, rest = divmod(math.prod(spec.shape), channels)
        # Other shapes and types hold spectrograms, which each model wants made in its own way.
        waveform = sum(n > 1 for n in spec.shape) <= 1 and (spec.dtype.kind == "f" or spec.dtype == np.int16)
        if len(self.inputs) > 1 or rest or not length or not (waveform or self.metadata.content == "sound"):
            raise self._refusal("a waveform")
        samples = read_sound(path, self._rate, channels)
        if spec.dtype == np.int16 and spec.quantization is None:
            samples = samples * 32768
        if length == 1:  # a model exported for any length
            return Sample("sound", [[spec.quantize(samples).reshape(*spec.shape[:-1], -1)]])
        return Sample(
            "sound", [[part.reshape(spec.shape)] for part in windows(spec.quantize(samples), length)]
        )

    @cached_property
    def _rate(self) -> int:
        from litemux.media.sound import RATES

        rate = self.sample_rate or self.metadata.sample_rate
        if not rate:
            self.note(
                f"assuming a waveform at {_ASSUMED_RATE} Hz, as the model does not say; see --sample-rate"
            )
        elif rate not in RATES:
            raise ConfigError(f"{rate} Hz is no usable sample rate; give one with --sample-rate")
        return rate or _ASSUMED_RATE

    def _refusal(self, what: str) -> InputError:
        takes = ", ".join(map(str, self.inputs))
        return InputError(f"the model takes {takes or 'no input'}, not {what}; give it .npy or .npz files")
