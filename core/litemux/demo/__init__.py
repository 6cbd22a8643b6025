"""A small classifier of handwritten digits, and a picture for it. scripts/train_demo.py makes both."""

from pathlib import Path

import numpy as np

from litemux.graph.ir import Array

MODEL = Path(__file__).with_name("digits.tflite")
PICTURE = Path(__file__).with_name("digit.npy")
DIGIT = 3  # what the picture shows


def picture() -> Array:
    """The picture as the model takes it: float32 [1, 32, 32, 1], from 0 to 1."""
    pixels: Array = np.load(PICTURE)
    return pixels.astype(np.float32) / 255
