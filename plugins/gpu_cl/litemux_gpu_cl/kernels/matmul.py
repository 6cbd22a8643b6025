"""Kernels anchored on a matrix product, which is what every dense convolution is lowered to.

Whatever feeds the product is computed while a tile is staged, and whatever follows it at the store.
"""

from functools import cached_property
from typing import Any

from litemux_gpu_cl.compiler.c_types import vector_type
from litemux_gpu_cl.compiler.emitter import NO_CHECKS, VECTOR_BYTES, Block, Cursor, Function, Store
from litemux_gpu_cl.compiler.index import ZERO, Index, outside_checks, unflatten, variable
from litemux_gpu_cl.compiler.nodes import FLOAT16, FLOAT32, Constant, Matmul, Node, View
from litemux_gpu_cl.compiler.plan import Grid
from litemux_gpu_cl.compiler.tensors import UNROLLED_TAPS
from litemux_gpu_cl.kernels.base import (
    WINDOW_LOADS,
    Scope,
    Step,
    Tiling,
    Work,
    ceil_div,
    finish,
    render,
    work_by_pixels,
)
from litemux_gpu_cl.kernels.matmul_cost import ranked_tilings
from litemux_gpu_cl.kernels.matmul_tiling import MatmulTiling, Problem
from litemux_gpu_cl.kernels.matmul_weights import pack

EARLY_LOADS = 12
# With less to stage on each compute unit, threads would idle if each took several pixels.
WORDS_TO_SHARE_LOADS = 2048
_PTX_TYPES = {"int8": "s8", "uint8": "u8"}


class MatmulKernel:
    def __init__(self, root: Node, anchor: Matmul, scope: Scope) -> None:
        self.root, self.anchor, self.scope = root, anchor, scope
        self.left, self.right = anchor.inputs
        groups, rows, self.columns = anchor.shape
        self.is_float = anchor.dtype.kind == "f"
        self.is_packed = isinstance(self.right, Constant)
        self.is_half = (
            self.is_float
            and self.is_packed
            and scope.mode.precision == "half"
            and scope.target.has_tensor_cores
        )
        self.element = FLOAT16 if self.is_half else FLOAT32 if self.is_float else self.left.dtype
        self.per_word = 4 // self.element.itemsize
        self.depth = ceil_div(self.left.shape[2], self.per_word)
        # With one matrix of weights for all, the items of a batch are just more rows.
        self.merges_items = groups == 1 and self.is_packed
        self.groups = 1 if self.merges_items else groups * scope.mode.items
        self.rows = rows * scope.mode.items if self.merges_items else rows
        self.result_lanes = 1 if self.columns % 4 else 4
        self._trials: dict[tuple[int, int], tuple[Block, list[str]]] = {}

    @property
    def signature(self) -> tuple[Any, ...]:
        return ("matmul", self.element.name, *self.problem)

    def candidates(self) -> list[tuple[float, Tiling]]:
        return ranked_tilings(self.problem, self.scope)

    @cached_property
    def problem(self) -> Problem:
        staging, narrowest = self._trial_staging, 4 // self.per_word
        widths = [4, 2, 1][: self.per_word.bit_length()] if Work.of(*staging(narrowest, 1)).loads <= 1 else []
        copied_words = next((words for words in widths if staging(words, 1)[1][0].startswith("copy")), 0)
        unit_words = copied_words or narrowest
        is_large = self.rows * self.depth > WORDS_TO_SHARE_LOADS * self.scope.compute_units
        epilogue, store = self._epilogue(self.scope.function(), self.result_lanes)
        is_narrow = self.scope.places[self.root].dtype.itemsize < 4
        return Problem(
            groups=self.groups,
            rows=self.rows,
            columns=self.columns,
            depth=self.depth,
            unit_words=unit_words,
            left=work_by_pixels(lambda n: Work.of(*staging(unit_words, n)), self._width if is_large else 1),
            left_is_copied=bool(copied_words),
            ignores_padding=self.per_word == 4 and self.scope.target.has_tensor_cores,
            left_weight_words=4 * sum(map(_vectors, self._left_weights)),
            right_is_copied=self.is_packed,
            epilogue=Work.of(epilogue, [store.statement]),
            epilogue_lanes=self.result_lanes,
            widest_lanes=8 if is_narrow and self.columns % 8 == 0 else self.result_lanes,
            on_threads=not self.is_half,
            on_tensor_cores=self.per_word > 1 and self.scope.target.has_tensor_cores,
        )

    def render(self, tiling: Tiling) -> Step:
        t, problem, threads = MatmulTiling(*tiling), self.problem, self.scope.target.threads
        function = self.scope.function()
        chunks = ceil_div(self.depth, t.depth)
        left_weights, sums_word, local_words = self._share_out_local_memory(function, t)
        left, left_stores = self._stage_left(function, problem.unit_words, chunks * t.depth, t.pixels)
        is_one_turn = chunks == 1 and t.left_units(problem) <= threads
        works_ahead = is_one_turn and self.scope.works_ahead(problem.left[t.pixels])
        left_ahead, staging = left.ahead(left_stores, works_ahead)
        lanes = int(t.result_lanes(problem, threads))
        epilogue, store = self._epilogue(function, lanes)
        is_single = t.rows * t.columns <= threads * lanes and t.passes == 1
        result_ahead, early, late = _in_three_parts(epilogue, store, is_single)
        packed = pack(self.anchor, self.element, t, lanes) if self.is_packed else None
        kinds = [_PTX_TYPES.get(node.dtype.name, "") for node in self.anchor.inputs]
        row_tiles, column_tiles = ceil_div(self.rows, t.rows), ceil_div(self.columns, t.columns)
        body = render(
            "matmul.cl",
            t=t,
            p=problem,
            threads=threads,
            chunks=chunks,
            row_tiles=row_tiles,
            column_tiles=column_tiles,
            scalar="float" if self.is_float else "int",
            product="half" if self.is_half else "_".join(kinds) if self.per_word == 4 else "plain",
            right_zero=self.anchor.right_zero,
            weight_groups=self.anchor.shape[0],
            weights=packed and function.offset(packed, VECTOR_BYTES),
            left_weights=left_weights,
            depth_units=ceil_div(self.depth, problem.unit_words),
            works_ahead=works_ahead,
            left_ahead=left_ahead,
            left=[*left.render(staging), *left_stores],
            is_single=is_single,
            result_ahead=result_ahead,
            sums_word=sums_word,
            left_unroll=t.left_unroll(problem, problem.left[t.pixels].loads),
            right=None if self.is_packed else self._stage_right(function, t, chunks),
            early=early,
            late=late,
            store=store,
            lanes=lanes,
            together=t.results_together(problem, threads),
        )
        if self.merges_items:
            grid = Grid(self.anchor.shape[1], t.rows, column_tiles)
        else:
            grid = Grid(self.anchor.shape[0], 1, row_tiles * column_tiles)
        return Step("matmul", self.root, body, list(function.offsets), grid, local_words)

    def _trial_staging(self, unit_words: int, pixels: int) -> tuple[Block, list[str]]:
        if (key := (unit_words, pixels)) not in self._trials:
            self._trials[key] = self._stage_left(self.scope.function(), unit_words, self.depth, pixels)
        return self._trials[key]

    @cached_property
    def _left_weights(self) -> list[Node]:
        """Those of a fused depthwise convolution, which a chain's step can fetch while it waits."""
        staging, stores = self._trial_staging(4 // self.per_word, 1)
        if not self.scope.mode.chained or Work.of(staging, stores).loads < WINDOW_LOADS:
            return []
        read = dict.fromkeys(node for node, _ in staging.function.offsets if isinstance(node, Constant))
        return [node for node in read if node.size <= UNROLLED_TAPS * self.left.shape[2]]

    def _share_out_local_memory(
        self, function: Function, t: MatmulTiling
    ) -> tuple[list[tuple[str, int, int]], int, int]:
        """Return where the left side's weights go, the first word of the sums, and the words in all."""
        words, fetches = ceil_div(int(t.local_words), 4) * 4, []
        for node in self._left_weights if t.holds_left_weights(self.problem, self.scope) else ():
            function.at_hand[node] = words
            fetches.append((function.offset(node, VECTOR_BYTES), words, _vectors(node)))
            words += 4 * _vectors(node)
        # Sums that overwrite nothing need no barrier before them.
        more = words + int(t.sum_words)
        has_room = self.scope.mode.chained and more + 4 <= self.scope.target.local_bytes // 4
        return (
            (fetches, words, more)
            if has_room and t.passes == 1 and t.depth >= self.depth
            else (fetches, 0, words)
        )

    @property
    def _width(self) -> int:
        """The number of neighbouring rows that are pixels of one line of a picture."""
        node = self.left
        while isinstance(node, View) and len(node.shape) != 4:
            node = node.inputs[0]
        return node.shape[2] if len(node.shape) == 4 and self.anchor.shape[1] % node.shape[2] == 0 else 1

    def _locate(self, row: Index) -> tuple[Index, ...]:
        """The item, group and row that a row of this kernel stands for."""
        items = self.scope.mode.items
        if self.merges_items:
            item, row = unflatten(row, (items, self.anchor.shape[1]))
            return item, ZERO, row
        return (*unflatten(variable("group", self.groups), (items, self.anchor.shape[0])), row)

    def _stage_left(
        self, function: Function, unit_words: int, depth: int, pixels: int
    ) -> tuple[Block, list[str]]:
        lanes = unit_words * self.per_word
        block = Block(function, lanes)
        units = ceil_div(self.depth, unit_words)
        first = variable("unit", units) * lanes
        # Past the depth, integers meet weights that equal their zero point; a float could be NaN.
        fill = 0 if self.is_float else None
        wanted = [variable("wanted_depth", ceil_div(depth, unit_words))]
        checks = outside_checks(wanted, (units,)) if self.is_float else NO_CHECKS
        stores = []
        for pixel in range(pixels):
            item, group, row = self._locate(variable("row", self.rows // pixels) * pixels + pixel)
            cursor = Cursor(block, item)
            values = [
                cursor.read(self.left, (group, row, first + lane), fill, checks) for lane in range(lanes)
            ]
            target = f"scratch + staged + {pixel} * left_stride"
            if source := block.copy_source(values, self.element):
                stores.append(f"copy{4 * unit_words}({target}, {source});")
            else:
                c_type = vector_type("uint", unit_words)
                stores.append(f"*(__local {c_type} *)({target}) = {block.words(values, self.element)};")
        return block, stores

    def _stage_right(self, function: Function, t: MatmulTiling, chunks: int) -> list[str]:
        block = Block(function, 4)
        item, group, _ = self._locate(ZERO)
        word = variable("word", chunks * t.depth)
        first = variable("quad", ceil_div(self.columns, t.columns) * t.columns // 4) * 4
        values = [Cursor(block, item).read(self.right, (group, first + lane, word), 0) for lane in range(4)]
        return block.code(f"*staged = (uint4)({', '.join(f'as_uint({value})' for value in values)});")

    def _epilogue(self, function: Function, lanes: int) -> tuple[Block, Store]:
        block = Block(function, lanes, self.root)
        row = variable("group", self.groups) * self.rows + variable("result_row", self.rows)
        flat = row * self.columns + variable("result_unit", self.columns // lanes) * lanes
        return block, finish(block, self.root, self.anchor, flat)


def _in_three_parts(epilogue: Block, store: Store, is_single: bool) -> tuple[list[str], list[str], list[str]]:
    """A thread that finishes one vector finds its addresses at once, and loads before the product is done."""
    ahead, rest = epilogue.ahead([store.statement], is_single)
    waiting = epilogue.dependent(rest, ["sum"])
    loads = epilogue.loading([name for name in rest if name not in waiting])
    early = epilogue.needed(loads) if is_single and len(loads) <= EARLY_LOADS else []
    return (
        ahead,
        epilogue.render([n for n in rest if n in early]),
        epilogue.render([n for n in rest if n not in early]),
    )


def _vectors(node: Node) -> int:
    return int(ceil_div(node.size * node.dtype.itemsize, VECTOR_BYTES))
