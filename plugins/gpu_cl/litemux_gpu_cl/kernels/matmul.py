"""Kernels anchored on a matrix product, which is what every dense convolution is lowered to.

Whatever feeds the product is computed while a tile is staged, and whatever follows it at the store.
"""

from functools import cache, cached_property
from typing import Any

import numpy as np

from litemux_gpu_cl.compiler.emitter import VECTOR_BYTES, Block, Cursor, Function, Store, vector_type
from litemux_gpu_cl.compiler.index import ZERO, Index, unflatten, variable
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
        self._left_weights: list[Node] = []  # found with the problem

    @property
    def signature(self) -> tuple[Any, ...]:
        return ("matmul", self.element.name, *self.problem)

    def candidates(self) -> list[tuple[float, Tiling]]:
        return ranked_tilings(self.problem, self.scope)

    @cached_property
    def problem(self) -> Problem:
        @cache
        def staging(unit_words: int, pixels: int) -> tuple[Block, list[str]]:
            return self._stage_left(self.scope.function(), unit_words, self.depth, pixels)

        narrowest = 4 // self.per_word
        loads = Work.of(*staging(narrowest, 1)).loads
        if self.scope.mode.chained and loads >= WINDOW_LOADS:
            self._left_weights = self._weights_of(staging(narrowest, 1)[0])
        widths = [4, 2, 1][: self.per_word.bit_length()] if loads == 1 else []
        copied_words = next((words for words in widths if staging(words, 1)[1][0].startswith("copy")), 0)
        unit_words = copied_words or narrowest
        is_large = self.rows * self.depth > WORDS_TO_SHARE_LOADS * self.scope.compute_units
        epilogue, store = self._epilogue(self.scope.function(), self.result_lanes)
        return Problem(
            groups=self.groups,
            rows=self.rows,
            columns=self.columns,
            depth=self.depth,
            unit_words=unit_words,
            left=work_by_pixels(lambda n: Work.of(*staging(unit_words, n)), self._width if is_large else 1),
            left_is_copied=bool(copied_words),
            left_weight_words=4 * sum(map(_vectors, self._left_weights)),
            right_is_copied=self.is_packed,
            epilogue=Work.of(epilogue, [store.statement]),
            epilogue_lanes=self.result_lanes,
            on_threads=not self.is_half,
            on_tensor_cores=self.per_word > 1 and self.scope.target.has_tensor_cores,
        )

    def render(self, tiling: Tiling) -> Step:
        t, problem, threads = MatmulTiling(*tiling), self.problem, self.scope.target.threads
        function = self.scope.function()
        chunks = ceil_div(self.depth, t.depth)
        local_words, left_weights = ceil_div(int(t.local_words), 4) * 4, []
        for node in self._left_weights if t.holds_left_weights(problem, self.scope) else ():
            function.at_hand[node] = local_words
            left_weights.append((function.offset(node, VECTOR_BYTES), local_words, _vectors(node)))
            local_words += 4 * _vectors(node)
        left, left_stores = self._stage_left(function, problem.unit_words, chunks * t.depth, t.pixels)
        lanes = int(t.result_lanes(problem, threads))
        epilogue, store = self._epilogue(function, lanes)
        late = epilogue.needed([store.statement])
        early = epilogue.independent_loads(late)
        # A thread that finishes one vector can fetch its bias and residual before the product is done.
        is_single = t.rows * t.columns <= threads * lanes and t.passes == 1
        early = epilogue.needed(early) if is_single and len(early) <= EARLY_LOADS else []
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
            weights=function.offset(self._pack(t, chunks), 16) if self.is_packed else None,
            left_weights=left_weights,
            left=left.code(*left_stores),
            left_unroll=t.left_unroll(problem, problem.left[t.pixels].loads),
            right=None if self.is_packed else self._stage_right(function, t, chunks),
            early=epilogue.render(early),
            late=epilogue.render([name for name in late if name not in early]),
            store=store,
            lanes=lanes,
            together=t.results_together(problem, threads),
        )
        if self.merges_items:
            grid = Grid(self.anchor.shape[1], t.rows, column_tiles)
        else:
            grid = Grid(self.anchor.shape[0], 1, row_tiles * column_tiles)
        return Step("matmul", self.root, body, list(function.offsets), grid, local_words)

    def _weights_of(self, staging: Block) -> list[Node]:
        """Those of a fused depthwise convolution, all of which each tile reads."""
        read = dict.fromkeys(node for node, _ in staging.function.offsets if isinstance(node, Constant))
        return [node for node in read if node.size <= UNROLLED_TAPS * self.left.shape[2]]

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
        first = variable("unit", ceil_div(depth, unit_words)) * lanes
        stores = []
        for pixel in range(pixels):
            item, group, row = self._locate(variable("row", self.rows // pixels) * pixels + pixel)
            # Past the depth, integers meet weights that equal their zero point; a float could be NaN.
            fill = 0 if self.is_float else None
            values = [
                Cursor(block, item).read(self.left, (group, row, first + lane), fill) for lane in range(lanes)
            ]
            target = f"staged + {pixel} * left_stride"
            if source := block.copy_source(values, self.element):
                stores.append(f"copy{4 * unit_words}({target}, {source});")
            else:
                pack = {1: "as_uint({})", 2: "pack_halves({})", 4: "pack_bytes({})"}[self.per_word]
                words = [
                    pack.format(", ".join(values[i : i + self.per_word]))
                    for i in range(0, lanes, self.per_word)
                ]
                c_type = vector_type("uint", unit_words)
                stores.append(f"*(__local {c_type} *)({target}) = ({c_type})({', '.join(words)});")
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

    def _pack(self, t: MatmulTiling, chunks: int) -> Constant:
        """Lay the weights out as local memory will hold them, so that staging is one straight copy."""
        assert isinstance(self.right, Constant)
        weights = self.right.data.astype(self.element if self.is_float else self.right.dtype, copy=False)
        groups, columns, depth = weights.shape
        widths = [(0, 0), (0, -columns % t.columns), (0, chunks * t.depth * self.per_word - depth)]
        words = np.ascontiguousarray(np.pad(weights, widths, constant_values=self.anchor.right_zero)).view(
            np.int32
        )
        tiles = words.reshape(groups, -1, t.columns, chunks, t.depth // 4, 4).transpose(0, 1, 3, 5, 4, 2)
        planes = tiles.reshape(-1, t.depth // 4 * t.columns)
        return Constant(np.pad(planes, [(0, 0), (0, t.right_plane - planes.shape[1])]))


def _vectors(node: Node) -> int:
    return int(ceil_div(node.size * node.dtype.itemsize, VECTOR_BYTES))
