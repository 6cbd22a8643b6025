import numpy as np
import pytest

from litemux.media.answers import AnswerReader, Finding
from litemux.media.metadata import BoxFormat

LABELS = {0: "sky", 1: "cat", 2: "dog"}
BOXES = np.float32([[[0.25, 0.125, 0.75, 0.5], [-1, 0, 2, 1], [0, 0, 1, 1]]])
CLASSES, SCORES, COUNT = np.float32([[2, 1, 0]]), np.float32([[0.75, 0.5, 0.875]]), np.float32([2])


def read(*outputs, boxes=BoxFormat(), labels=LABELS, **settings):  # noqa: B008
    return AnswerReader(labels, boxes, (200, 100), **settings).read(outputs)


def test_classes_are_ranked_and_cut():
    scores = np.uint8([[0, 9, 200, 7]])
    assert read(scores, top=3).findings == [Finding(2, "dog", 200), Finding(1, "cat", 9), Finding(3, None, 7)]
    assert read(scores, threshold=10).findings == [Finding(2, "dog", 200)]


@pytest.mark.parametrize("outputs", [(BOXES, CLASSES, SCORES, COUNT), (SCORES, BOXES, COUNT, CLASSES)])
def test_detections_in_either_converter_s_order(outputs):
    expected = [Finding(2, "dog", 0.75, (0.125, 0.25, 0.5, 0.75)), Finding(1, "cat", 0.5, (0, 0, 1, 1))]
    assert read(*outputs).findings == expected
    assert read(*outputs, threshold=0.6).findings == expected[:1]


def test_a_score_of_one_is_not_taken_for_a_class():
    classes, scores, count = np.float32([[2, 0, 0]]), np.float32([[1, 0, 0]]), np.float32([1])
    for outputs in ((BOXES, classes, scores, count), (scores, BOXES, count, classes)):
        assert [(found.label, found.score) for found in read(*outputs).findings] == [("dog", 1)]


@pytest.mark.parametrize(
    ("stored", "boxes"),
    [
        ([0.125, 0.5, 0.25, 0.75], BoxFormat((0, 2, 1, 3))),
        ([25, 25, 75, 50], BoxFormat((0, 1, 2, 3), "upper_left", in_pixels=True)),
        ([0.5, 0.3125, 0.5, 0.375], BoxFormat((1, 0, 3, 2), "center")),
    ],
)
def test_box_formats(stored, boxes):
    found = read(np.float32([[stored] * 3]), CLASSES, SCORES, COUNT, boxes=boxes).findings[0]
    assert found.box == (0.125, 0.25, 0.5, 0.75)


def test_masks_of_scores_of_class_numbers_and_of_one_chance():
    mask = np.zeros((32, 64), np.int64)
    mask[:8] = 1
    one_hot = np.eye(3, dtype=np.float32)[mask][None]
    for answer in (
        read(one_hot),
        read(one_hot.transpose(0, 3, 1, 2), channels_first=True),
        read(mask[None]),
        read(one_hot[..., 1:2] * 0.9, labels={0: "cat"}),
    ):
        np.testing.assert_array_equal(answer.mask, mask)
        assert answer.findings[1] == Finding(1, "cat", 0.25)


@pytest.mark.parametrize(
    "shapes", [[(1, 1)], [(1, 3549, 85)], [(1, 9, 9, 17)], [(1, 64, 64, 1)], [(1, 63), (1, 1)] * 2]
)
def test_other_outputs_are_left_as_they_are(shapes):
    assert read(*(np.full(shape, 2.5, np.float32) for shape in shapes)) is None
