"""Sound files at a model's sample rate, cut to its length."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

from litemux.errors import InputError
from litemux.graph.ir import Array

RATES = range(100, 1_000_000)  # resampling from or to anything else could exhaust the memory


def read_sound(path: Path, rate: int, channels: int) -> Array:
    """Return float32 samples [frames, channels] between -1 and 1."""
    try:
        with path.open("rb") as file:
            samples, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(f"unusable sound file: {error.error_string}") from error
    if not len(samples) or own_rate not in RATES:
        raise InputError(f"unusable sound file: {len(samples)} samples at {own_rate} Hz")
    if samples.shape[1] != channels:
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    return np.asarray(samples if own_rate == rate else soxr.resample(samples, own_rate, rate))


def windows(samples: Array, length: int) -> list[Array]:
    """Cover the sound with windows. The last overlaps its neighbour: padding would be heard as silence."""
    if len(samples) <= length:
        return [np.pad(samples, ((0, length - len(samples)), (0, 0)))]
    last = len(samples) - length
    return [samples[start : start + length] for start in [*range(0, last, length), last]]
