"""The table of conformance cases."""

from litemux.testing.cases import elementwise, layers, mediapipe, movement, reductions
from litemux.testing.cases.case import Case

CASES: list[Case] = [
    case
    for family in (elementwise, layers, reductions, movement, mediapipe)
    for row in family.ROWS
    for case in row
]

__all__ = ["CASES", "Case"]
