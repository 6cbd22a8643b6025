"""Symbolic integer indices that know their range.

Fusion composes the index arithmetic of many ops. Simplifying it here is what lets neighbouring elements
share one vector load, and a reshape cost nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import xxhash

from litemux.plugin import Shape


class Atom(NamedTuple):
    """A variable, quotient or remainder with a value in `range(size)`. A variable's key is its name."""

    key: str
    size: int
    division: Division | None = None


class Division:
    """Compares equal to any other, as the key of the atom that holds it already tells them apart."""

    def __init__(self, operand: Index, operator: str, divisor: int) -> None:
        self.operand, self.operator, self.divisor = operand, operator, divisor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Division)

    def __hash__(self) -> int:
        return 0


Terms = tuple[tuple[Atom, int], ...]


class Index:
    """A sum of atoms times integers, plus a constant."""

    __slots__ = ("_hash", "constant", "high", "low", "terms")

    def __init__(self, terms: Terms = (), constant: int = 0) -> None:
        self.terms = terms
        self.constant = self.low = self.high = constant
        for atom, factor in terms:
            if factor < 0:
                self.low += factor * (atom.size - 1)
            else:
                self.high += factor * (atom.size - 1)
        self._hash = hash((terms, constant))

    @property
    def stride(self) -> int:
        """The largest number that divides every value of the variable part; 0 if there is none."""
        return math.gcd(*(factor for _, factor in self.terms))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.constant + other) if other else self
        return Index(_merge((*self.terms, *other.terms)), self.constant + other.constant)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        terms = tuple((atom, old * factor) for atom, old in self.terms if factor)
        return Index(terms, self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, divisor)[1]


Coordinates = tuple[Index, ...]
ZERO = Index()


class Condition(NamedTuple):
    """`start <= index < stop`."""

    value: Index
    start: int
    stop: int

    @property
    def never(self) -> bool:
        return self.start >= self.stop


def variable(name: str, size: int) -> Index:
    return Index(((Atom(name, size), 1),)) if size > 1 else ZERO


def outside_checks(coordinates: Sequence[Index], shape: Shape) -> frozenset[Condition]:
    """Return what must hold for the coordinates to lie in `shape`, less what their ranges prove."""
    pairs = zip(coordinates, shape, strict=True)
    return frozenset([_within(index, size) for index, size in pairs if index.low < 0 or index.high >= size])


@lru_cache(1 << 14)
def flatten(coordinates: Coordinates, shape: Shape) -> Index:
    terms: list[tuple[Atom, int]] = []
    constant, stride = 0, 1
    for index, size in zip(reversed(coordinates), reversed(shape), strict=True):
        terms += [(atom, factor * stride) for atom, factor in index.terms]
        constant += index.constant * stride
        stride *= size
    return _rejoin(Index(_merge(terms), constant))


@lru_cache(1 << 14)
def unflatten(flat: Index, shape: Shape) -> Coordinates:
    """The inverse of `flatten`. An index past the end shows in the first coordinate."""
    coordinates = []
    for size in reversed(shape[1:]):
        flat, remainder = _divide(flat, size)
        coordinates.append(remainder)
    return (flat, *reversed(coordinates)) if shape else ()


def _merge(terms: Iterable[tuple[Atom, int]]) -> Terms:
    factors: dict[Atom, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + factor
    return tuple(sorted(term for term in factors.items() if term[1]))


@lru_cache(1 << 14)
def _within(index: Index, size: int) -> Condition:
    # Dividing by the common stride gives the lanes of one vector the same condition.
    stride = index.stride or 1
    core = Index(tuple((atom, factor // stride) for atom, factor in index.terms))
    start, stop = -(index.constant // stride), -((index.constant - size) // stride)
    return Condition(core, max(start, core.low), min(stop, core.high + 1))


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """Return (a, b) with index = a * divisor + b, where b's lowest value is in `range(divisor)`."""
    whole = tuple((atom, factor // divisor) for atom, factor in index.terms if factor % divisor == 0)
    rest = Index(tuple(term for term in index.terms if term[1] % divisor), index.constant)
    carry = rest.low // divisor
    return Index(whole, carry), rest - carry * divisor


@lru_cache(1 << 14)
def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    whole, rest = _split(index, divisor)
    if rest.high < divisor:
        return whole, rest
    factors = {math.gcd(factor, divisor) for _, factor in rest.terms} | {math.gcd(rest.stride, divisor)}
    for factor in sorted(factors - {1}, reverse=True):
        upper, lower = _split(rest, factor)
        if lower.high < factor:
            quotient, remainder = _divide(upper, divisor // factor)
            return whole + quotient, remainder * factor + lower
    return whole + _atom(rest, "/", divisor), _atom(rest, "%", divisor)


def _atom(operand: Index, operator: str, divisor: int) -> Index:
    parts = [(atom.key, atom.size, factor) for atom, factor in operand.terms]
    key = xxhash.xxh3_64_hexdigest(f"{parts}{operand.constant}{operator}{divisor}".encode())
    size = operand.high // divisor + 1 if operator == "/" else divisor
    return Index(((Atom(key, size, Division(operand, operator, divisor)), 1),))


def _rejoin(index: Index) -> Index:
    """Replace each `x / n * n + x % n` by `x`."""
    for atom, factor in index.terms:
        if (division := atom.division) and division.operator == "%":
            quotient = division.operand // division.divisor * (division.divisor * factor)
            if quotient.terms[0] in index.terms:
                return _rejoin(index - quotient - Index(((atom, factor),)) + division.operand * factor)
    return index
