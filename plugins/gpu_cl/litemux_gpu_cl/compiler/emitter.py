"""Turns reads of nodes into straight-line OpenCL C, one line per distinct value.

Ops are written for one element. A kernel reads several neighbours, and their loads merge here.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from litemux_gpu_cl.compiler.c_types import STORED_TYPES, literal, value_type, vector_type
from litemux_gpu_cl.compiler.index import (
    ZERO,
    Atom,
    Condition,
    Coordinates,
    Index,
    Terms,
    flatten,
    outside_checks,
    variable,
)
from litemux_gpu_cl.compiler.nodes import FLOAT16, INT32, Constant, DType, Map, Node, View

VECTOR_BYTES = 16
# The arena starts with one vector of each byte value. Pointing an out-of-range load there pads for free.
FILL_BYTES = 256 * VECTOR_BYTES

_NAME = re.compile(r"\b(?:v\d+|sum)\b")

Checks = frozenset[Condition]
NO_CHECKS: Checks = frozenset()


@lru_cache
def _repeated_byte(value: float, dtype: DType) -> int | None:
    with np.errstate(over="ignore"):
        pattern = set(np.array(value, dtype).tobytes())
    return pattern.pop() if len(pattern) == 1 else None


def _index_type(index: Index) -> str:
    """A tensor that is never stored, such as the windows of a large picture, can outgrow 32 bits."""
    return "int" if index.high - index.low < 2**31 else "long"


class Place(NamedTuple):
    """The buffer that holds a node, and the type of its elements there."""

    buffer: str
    dtype: DType


class Line(NamedTuple):
    type: str
    expression: str

    @property
    def is_load(self) -> bool:
        """Each load must be a line of its own, or it could be moved ahead of a chain's wait."""
        return self.expression[0] == "*"


class Store(NamedTuple):
    type: str
    address: str
    value: str

    @property
    def statement(self) -> str:
        return f"*({self.address}) = {self.value};"


class Load(NamedTuple):
    """Where a value was read, unchanged, from memory."""

    address: str
    lane: int
    lanes: int
    dtype: DType


@dataclass
class Function:
    """What the blocks of one C function share. Offsets are parameters, so like layers share their code."""

    places: Mapping[Node, Place]
    items: int
    offsets: dict[tuple[Node, int], str] = field(default_factory=dict)
    names: itertools.count[int] = field(default_factory=itertools.count)
    at_hand: dict[Node, int] = field(default_factory=dict)  # constants in local memory, by their first word

    def offset(self, node: Node, unit_bytes: int) -> str:
        return self.offsets.setdefault((node, unit_bytes), f"offset{len(self.offsets)}")


class Block:
    """Lines in one C scope. Loads are up to `lanes` wide. `given` holds nodes whose value is at hand."""

    def __init__(self, function: Function, lanes: int, computing: Node | None = None) -> None:
        self.function = function
        self.lanes = lanes
        self.computing = computing
        self.given: dict[Node, str] = {}
        self.lines: dict[str, Line] = {}
        self.loads: dict[str, Load] = {}
        self.unsaturated: dict[tuple[str, DType], str] = {}  # what a byte was before it was clamped
        self.reads: dict[object, str] = {}
        self._names: dict[Line, str] = {}
        self._sums: dict[Terms, str] = {}

    def let(self, c_type: str, expression: str) -> str:
        line = Line(c_type, expression)
        if (name := self._names.get(line)) is None:
            name = self._names[line] = f"v{next(self.function.names)}"
            self.lines[name] = line
        return name

    def index(self, index: Index) -> str:
        if not index.terms:
            return str(index.constant)
        if (name := self._sums.get(index.terms)) is None:
            c_type = _index_type(index)
            cast = "(long)" * (c_type == "long")
            terms = (cast + self._atom(atom) + f" * {factor}" * (factor != 1) for atom, factor in index.terms)
            name = self._sums[index.terms] = self.let(c_type, " + ".join(terms))
        return f"{name} + {index.constant}" if index.constant else name

    def _atom(self, atom: Atom) -> str:
        if not (division := atom.division):
            return atom.key
        c_type, operand = _index_type(division.operand), self.index(division.operand)
        return self.let(c_type, f"(u{c_type})({operand}) {division.operator} {division.divisor}u")

    def test(self, checks: Checks) -> str:
        tests = sorted(
            (self.index(check.value - check.start), check.stop - check.start)
            for check in sorted(checks, key=lambda check: (check.value.terms, check.start))
        )
        return self.let("bool", " & ".join(self.let("bool", f"(uint)({at}) < {n}u") for at, n in tests))

    def element(
        self, node: Node, flat: Index, lanes: int, checks: Checks = NO_CHECKS, spare: str = "0"
    ) -> str:
        """The address of the vector at `flat`, or of vector number `spare` where `checks` fail."""
        buffer, dtype = self.place(node)
        vectors = flat // lanes
        c_type = vector_type(STORED_TYPES[dtype], lanes)
        if (word := self.function.at_hand.get(node)) is None:
            base, start = f"(__global {c_type} *){buffer}", self.function.offset(node, dtype.itemsize * lanes)
        else:
            base, start = f"(__local {c_type} *)(scratch + {word})", "0"
        position = f"{start} + {self.index(vectors - vectors.constant)}"
        if checks:
            # Short neighbours share the choice, as the spare vector is long enough for them all.
            near = vectors.constant % (VECTOR_BYTES // (dtype.itemsize * lanes))
            chosen = f"{self.test(checks)} ? {position} + {vectors.constant - near} : {spare}"
            return f"{base} + {self.let('int', chosen)} + {near}"
        # With the constant apart, neighbours share one address and differ by an immediate.
        return f"{base} + ({position}) + {vectors.constant}"

    def place(self, node: Node) -> Place:
        return Place("weights", node.dtype) if isinstance(node, Constant) else self.function.places[node]

    def store(self, node: Node, flat: Index, values: Sequence[str]) -> Store:
        dtype = self.place(node).dtype
        address = self.element(node, flat, len(values))
        if dtype.itemsize * len(values) == VECTOR_BYTES and (source := self.copy_source(values, dtype)):
            return Store(
                "uint4", f"(__global uint4 *)({address})", self.let("uint4", f"*(__global uint4 *)({source})")
            )
        scalar = STORED_TYPES[dtype]
        c_type = vector_type(scalar, len(values))
        if len(values) % 4 == 0 and self._are_saturated(values, dtype):
            return Store(c_type, address, f"as_{c_type}({self.words(values, dtype)})")
        parts = ", ".join(f"to_half({v})" if dtype == FLOAT16 else f"({scalar}){v}" for v in values)
        return Store(c_type, address, f"({c_type})({parts})")

    def words(self, values: Sequence[str], dtype: DType) -> str:
        """The values as `dtype`, packed into a vector of 32-bit words."""
        count = 4 // dtype.itemsize
        pack = {1: "as_uint", 2: "pack_halves", 4: "pack_bytes"}[count]
        if self._are_saturated(values, dtype):
            pack = f"pack_saturated_{STORED_TYPES[dtype]}"
            values = [self.unsaturated[value, dtype] for value in values]
        words = [f"{pack}({', '.join(values[at : at + count])})" for at in range(0, len(values), count)]
        return f"({vector_type('uint', len(words))})({', '.join(words)})"

    def _are_saturated(self, values: Sequence[str], dtype: DType) -> bool:
        return all((value, dtype) in self.unsaturated for value in values)

    def byte_words(self, values: Sequence[str]) -> tuple[Sequence[str], int]:
        """For each byte a word that holds it, and its place in all of those."""
        loads = [load for value in values if (load := self.loads.get(value)) and load.lanes == 4]
        if len(loads) < len(values) or len({load.lane for load in loads}) > 1:
            return values, 0
        vectors = [self.let(f"{STORED_TYPES[load.dtype]}4", f"*({load.address})") for load in loads]
        return [f"as_int({vector})" for vector in vectors], loads[0].lane

    def copy_source(self, values: Sequence[str], dtype: DType) -> str | None:
        """The address of the vector of `dtype` that `values` are, if they are nothing more."""
        first = self.loads.get(values[0])
        whole = first and [Load(first.address, lane, len(values), dtype) for lane in range(len(values))]
        return first.address if first and whole == [self.loads.get(value) for value in values] else None

    def needed(self, texts: Collection[str]) -> list[str]:
        """The names of the lines that `texts` depend on, in order."""
        used = set(_NAME.findall(" ".join(texts)))
        for name, line in reversed(self.lines.items()):
            if name in used:
                used.update(_NAME.findall(line.expression))
        return [name for name in self.lines if name in used]

    def dependent(self, names: Sequence[str], seeds: Collection[str]) -> set[str]:
        """The `seeds`, and those of the lines that depend on one."""
        found = set(seeds)
        for name in names:
            if found.intersection(_NAME.findall(self.lines[name].expression)):
                found.add(name)
        return found

    def loading(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.lines[name].is_load]

    def ahead(self, statements: Sequence[str], is_wanted: bool) -> tuple[list[str], list[str]]:
        """Return the code that needs neither memory nor the anchor's `sum`, and the other lines' names."""
        names = self.needed(statements)
        waiting = self.dependent(names, ["sum", *self.loading(names)]) if is_wanted else set(names)
        first, rest = [n for n in names if n not in waiting], [n for n in names if n in waiting]
        used = set(_NAME.findall(" ".join([*statements, *self.render(rest)])))
        kept = [f"AHEAD({name});" for name in first if name in used and self.lines[name].type == "int"]
        return [*self.render(first), *kept], rest

    def render(self, names: Sequence[str]) -> list[str]:
        return [f"const {self.lines[name].type} {name} = {self.lines[name].expression};" for name in names]

    def code(self, *statements: str) -> list[str]:
        return [*self.render(self.needed(statements)), *statements]


class Cursor:
    """Reads elements of one item of the batch."""

    def __init__(self, block: Block, item: Index = ZERO) -> None:
        self.block = block
        self.item = item

    def let(self, dtype: DType, expression: str) -> str:
        return self.block.let(value_type(dtype), expression)

    def value(self, index: Index) -> str:
        return self.let(INT32, self.block.index(index))

    def index(self, expression: str, start: int, stop: int) -> Index:
        """Make a coordinate of a computed integer, clamped into `range(start, stop)`."""
        name = self.let(INT32, f"clamp((int)({expression}), {start}, {stop - 1}) - ({start})")
        return variable(name, stop - start) + start

    def select(self, checks: Checks, dtype: DType, value: str, otherwise: str) -> str:
        if any(check.never for check in checks):
            return otherwise
        return self.let(dtype, f"{self.block.test(checks)} ? {value} : {otherwise}") if checks else value

    def read(self, node: Node, at: Coordinates, fill: float | None = None, checks: Checks = NO_CHECKS) -> str:
        """One element, or `fill` (anything, if None) outside the node. It never reads outside a buffer."""
        if node in self.block.given:
            return self.block.given[node]
        checks |= outside_checks(at, node.shape)
        key = (node, self.item, at, fill, checks)
        if (value := self.block.reads.get(key)) is None:
            value = self.block.reads[key] = self._evaluate(node, at, fill, checks)
        return value

    def _evaluate(self, node: Node, at: Coordinates, fill: float | None, checks: Checks) -> str:
        if any(check.never for check in checks):
            return literal(fill or 0, node.dtype)
        if isinstance(node, Constant) and node.is_uniform:
            value = literal(node.data.flat[0], node.dtype)
        elif isinstance(node, Constant) or (
            node in self.block.function.places and node is not self.block.computing
        ):
            return self._load(node, at, fill, checks)
        elif isinstance(node, View):
            source, inner = node.inputs[0], node.locate(self, at)
            if fill is None or node.fill in (None, fill):
                wanted = node.fill if fill is None else fill
                return self.read(source, inner, wanted, NO_CHECKS if fill is None else checks)
            value = self.read(source, inner, node.fill)
        else:
            assert isinstance(node, Map)
            value = node.compute(self, at)
        return value if fill is None else self.select(checks, node.dtype, value, literal(fill, node.dtype))

    def _load(self, node: Node, at: Coordinates, fill: float | None, checks: Checks) -> str:
        block = self.block
        buffer, dtype = block.place(node)
        flat = flatten(at, node.shape)
        if not isinstance(node, Constant):
            flat = flatten((self.item, flat), (block.function.items, node.size))
            checks |= outside_checks([self.item], (block.function.items,))
        lanes = math.gcd(flat.stride, block.lanes, VECTOR_BYTES // dtype.itemsize)
        byte = _repeated_byte(fill or 0, dtype) if buffer == "arena" else None
        has_spare, spare = byte is not None, (byte or 0) * VECTOR_BYTES // (dtype.itemsize * lanes)
        lane = flat.constant % lanes
        address = block.element(node, flat - lane, lanes, checks, str(spare))
        vector = block.let(vector_type(STORED_TYPES[dtype], lanes), f"*({address})")
        value = vector if lanes == 1 else f"{vector}.s{lane:x}"
        if dtype == FLOAT16:
            value = self.let(dtype, f"from_half({value})")
        elif dtype.itemsize < 4:
            value = self.let(dtype, value)
        block.loads[value] = Load(address, lane, lanes, dtype)
        return value if fill is None or has_spare else self.select(checks, dtype, value, literal(fill, dtype))
