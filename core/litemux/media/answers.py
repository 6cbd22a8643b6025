"""Read a model's outputs as classes, detections or a mask, going by their shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litemux.graph.ir import Array, Shape
from litemux.media.labels import Labels
from litemux.media.metadata import BoxFormat

TOP_CLASSES = 5
DETECTION_THRESHOLD = 0.4
_SMALLEST_MASK = 32  # smaller grids are heat maps or features


@dataclass(frozen=True)
class Finding:
    index: int
    label: str | None
    score: float  # of a segment: its share of the picture
    box: tuple[float, ...] | None = None  # left, top, right, bottom, from 0 to 1

    @property
    def title(self) -> str:
        return self.label or f"class {self.index}"


@dataclass(frozen=True)
class Answer:
    kind: str  # "classes", "detections" or "segments"
    findings: list[Finding]
    mask: Array | None = None  # the class of each pixel


def class_count(shapes: Sequence[Shape], channels_first: bool) -> int | None:
    """The number of classes, where the shapes of the outputs show it."""
    if len(shapes) != 1:
        return None
    shape = shapes[0]
    if _is_vector(shape):
        return max(shape)
    classes = shape[1 if channels_first else 3] if len(shape) == 4 else 1
    return classes if classes > 1 else None


def _is_vector(shape: Shape) -> bool:
    return sum(length > 1 for length in shape) == 1


@dataclass(frozen=True)
class AnswerReader:
    labels: Labels
    boxes: BoxFormat
    input_size: tuple[int, int] | None = None  # width and height, for a model that takes pictures
    channels_first: bool = False
    top: int | None = None
    threshold: float | None = None

    def read(self, outputs: Sequence[Array]) -> Answer | None:
        """Take dequantized outputs. Return None if they are of no kind known here."""
        if len(outputs) == 4:
            return self._detections(outputs)
        if len(outputs) != 1 or outputs[0].dtype.kind not in "fiu":
            return None
        if _is_vector(outputs[0].shape):
            return Answer("classes", self._best(outputs[0].ravel(), self.top or TOP_CLASSES))
        return self._segments(outputs[0]) if self.input_size else None

    def _best(self, scores: Array, top: int | None) -> list[Finding]:
        order = np.argsort(-scores.astype(np.float64), kind="stable")[:top].tolist()
        found = (Finding(index, self.labels.get(index), float(scores[index])) for index in order)
        return [finding for finding in found if self.threshold is None or finding.score >= self.threshold]

    def _detections(self, outputs: Sequence[Array]) -> Answer | None:
        count, classes, scores, boxes = sorted(outputs, key=lambda output: output.ndim)
        if not (
            count.size == 1 and classes.ndim == 2 and boxes.shape == (*classes.shape, 4) == (*scores.shape, 4)
        ):
            return None
        # The values tell classes from scores. Failing that: after leading boxes, classes come first.
        used = slice(int(np.nan_to_num(count).clip(0, scores.size).item()))
        classes, scores = classes[0, used], scores[0, used]
        if not _whole(classes) or (_whole(scores) and boxes is not outputs[0]):
            classes, scores = scores, classes
        if not _whole(classes):
            return None
        threshold = DETECTION_THRESHOLD if self.threshold is None else self.threshold
        findings = [
            Finding(int(index), self.labels.get(int(index)), float(score), self._corners(box))
            for index, score, box in zip(classes, scores, boxes[0], strict=False)
            if score >= threshold
        ]
        return Answer("detections", sorted(findings, key=lambda finding: -finding.score)[: self.top])

    def _corners(self, stored: Array) -> tuple[float, ...]:
        first, second = stored[list(self.boxes.order)].reshape(2, 2)
        if self.boxes.layout == "center":
            first = first - second / 2
        if self.boxes.layout != "boundaries":
            second = first + second
        scale: Any = self.input_size if self.boxes.in_pixels and self.input_size else 1
        return tuple(np.nan_to_num(np.stack([first, second]) / scale).clip(0, 1).ravel().tolist())

    def _segments(self, output: Array) -> Answer | None:
        if output.ndim == 3 and output.dtype.kind != "f":
            output = output[..., None]
        elif output.ndim == 4 and self.channels_first:
            output = np.moveaxis(output, 1, -1)
        if output.ndim != 4 or len(output) != 1 or min(output.shape[1:3]) < _SMALLEST_MASK:
            return None
        labels = self.labels
        if output.shape[-1] > 1:
            mask = output[0].argmax(axis=-1)
        elif output.dtype.kind != "f":
            mask = output[0, ..., 0]
        elif output.min() >= 0 and output.max() <= 1:  # the chance of the one class
            mask = (output[0, ..., 0] > 0.5).astype(np.uint8)
            labels = labels if len(labels) > 1 else {0: "background", 1: labels.get(0, "foreground")}
        else:
            return None
        indices, counts = (array.tolist() for array in np.unique(mask, return_counts=True))
        found = [Finding(i, labels.get(i), n / mask.size) for i, n in zip(indices, counts, strict=True)]
        return Answer("segments", sorted(found, key=lambda finding: -finding.score)[: self.top], mask)


def _whole(values: Array) -> bool:
    return bool(np.isfinite(values).all() and (values == np.rint(values)).all())
