"""How a matrix product may be cut into tiles.

Depth is counted in 32-bit words: one float, two halves or four bytes. Fields and properties of
`MatmulTiling` are integers, or arrays of them when all tilings are ranked at once.
"""

from typing import Any, NamedTuple

import numpy as np

from litemux_gpu_cl.kernels.base import Scope, Work, ceil_div

WARP = 32
ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 28, 32, 48, 56, 64, 96, 112, 128, 192, 256, 512)
FULL_WAVES = (1, 2)
COLUMNS = (4, 8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128)
# (rows, columns) of one worker: a thread, or a warp on tensor cores.
THREAD_SHAPES = ((1, 4), (2, 4), (4, 4), (8, 4), (4, 8), (8, 8))
WARP_SHAPES = ((16, 8), (16, 16), (16, 32), (32, 16), (32, 32), (32, 64), (64, 32))
# (most words of depth at a time, buffers)
PIPELINES = ((1 << 20, 1), (32, 1), (64, 2), (32, 2), (16, 2))
EPILOGUE_CODE, UNROLLED_CODE, OVERLAPPED_LOADS = 240, 1500, 8


class Problem(NamedTuple):
    """`left` gives the work of staging one unit of `unit_words`, for each number of pixels taken together."""

    groups: int
    rows: int
    columns: int
    depth: int
    unit_words: int
    left: dict[int, Work]
    left_is_copied: bool
    ignores_padding: bool  # past the depth, any integer will do, as it meets the weights' zero point
    left_weight_words: int  # that a chain's step can fetch while it waits
    right_is_copied: bool
    epilogue: Work
    epilogue_lanes: int
    widest_lanes: int  # of a store, for narrow types
    on_threads: bool
    on_tensor_cores: bool


class MatmulTiling(NamedTuple):
    rows: Any
    columns: Any
    depth: Any  # words staged at a time
    worker_rows: Any
    worker_columns: Any
    splits: Any  # workers that share one result, each summing a part of the depth
    buffers: Any  # 2 stages the next chunk while this one is multiplied
    passes: Any  # the sums go through local memory in this many parts; with 0, each thread finishes its own
    pixels: Any  # rows that one thread stages together, so that their windows share loads

    @property
    def on_tensor_cores(self) -> Any:
        return self.worker_rows >= 16

    @property
    def workers(self) -> Any:
        return (self.rows // self.worker_rows) * (self.columns // self.worker_columns)

    @property
    def thread_sums(self) -> Any:
        return self.worker_rows * self.worker_columns // np.where(self.on_tensor_cores, WARP, 1)

    # The paddings below keep the threads of a warp in different banks of local memory.
    @property
    def left_stride(self) -> Any:
        return self.depth + 4 * (self.depth % 8 == 0)

    @property
    def right_plane(self) -> Any:
        """Word k of column n is at `k % 4 * right_plane + k // 4 * columns + n`."""
        words = self.depth // 4 * self.columns
        return words + self.on_tensor_cores * ((8 - words) % 32)

    @property
    def sum_stride(self) -> Any:
        return self.columns + 8 * (self.on_tensor_cores & (self.columns % 16 == 0))

    @property
    def buffer_words(self) -> Any:
        return self.rows * self.left_stride + 4 * self.right_plane

    @property
    def sum_words(self) -> Any:
        return (self.passes > 0) * self.splits * self.rows // np.maximum(self.passes, 1) * self.sum_stride

    @property
    def local_words(self) -> Any:
        return np.maximum(self.buffers * self.buffer_words, self.sum_words)

    def holds_left_weights(self, problem: Problem, scope: Scope) -> Any:
        """With room to align them, and for the vector that a kernel's scratch has to spare."""
        return self.local_words + problem.left_weight_words + 8 <= scope.target.local_bytes // 4

    def row_units(self, problem: Problem) -> Any:
        """How many units of a row are staged at a time."""
        words = np.minimum(self.depth, problem.depth) if problem.ignores_padding else self.depth
        return ceil_div(words, problem.unit_words)

    def left_units(self, problem: Problem) -> Any:
        return self.rows // self.pixels * self.row_units(problem)

    def result_lanes(self, problem: Problem, threads: int) -> Any:
        """Results are finished four at a time, unless there is a thread for each, or a warp has many."""
        own = np.where(self.worker_columns >= 4 * problem.widest_lanes, problem.widest_lanes, 4)
        shared = np.where(self.rows * self.columns <= threads, 1, problem.epilogue_lanes)
        return np.where(self.passes, shared, own)

    def result_rounds(self, problem: Problem, threads: int) -> Any:
        """How many vectors a thread finishes in a pass."""
        shared = ceil_div(self.rows // np.maximum(self.passes, 1) * self.columns, threads)
        return ceil_div(np.where(self.passes, shared, self.thread_sums), self.result_lanes(problem, threads))

    def results_together(self, problem: Problem, threads: int) -> Any:
        """How many vectors a thread finishes at a time, so that their loads overlap."""
        rounds = self.result_rounds(problem, threads)
        most = np.clip(EPILOGUE_CODE // problem.epilogue.instructions, 1, 4) if problem.epilogue.loads else 1
        return ceil_div(rounds, ceil_div(rounds, most))

    def left_unroll(self, problem: Problem, loads: Any) -> Any:
        """How many units a thread stages at a time. Plain copies overlap without that."""
        return 1 if problem.left_is_copied else np.clip(OVERLAPPED_LOADS // np.maximum(loads, 1), 1, 4)


def legal_tilings(problem: Problem, scope: Scope) -> MatmulTiling:
    shapes = THREAD_SHAPES * problem.on_threads + WARP_SHAPES * problem.on_tensor_cores
    whole = {ceil_div(problem.columns, step) * step for step in (4, 8)}
    axes = (
        [size for size in ROWS if size < 2 * problem.rows or size == 16] + [-waves for waves in FULL_WAVES],
        sorted({size for size in COLUMNS if size < max(whole)} | {size for size in whole if size <= 512}),
        range(len(shapes)),
        range(len(PIPELINES)),
        (1, 2, 4),
        list(problem.left),
    )
    rows, columns, shape, pipeline, idle, pixels = (axis.ravel() for axis in np.meshgrid(*axes))
    worker_rows, worker_columns = np.array(shapes)[shape].T
    # A negative entry stands for the fewest rows with which the tiles fill the device only that often.
    row_tiles = np.maximum(
        -rows * scope.compute_units // (problem.groups * ceil_div(problem.columns, columns)), 1
    )
    multiple = np.lcm(worker_rows, pixels)
    rows = np.where(rows > 0, rows, ceil_div(ceil_div(problem.rows, row_tiles), multiple) * multiple)
    most_depth, buffers = np.array(PIPELINES)[pipeline].T
    budget = scope.target.local_bytes // 4 - 4
    on_tensor_cores = worker_rows >= 16
    grain = np.where(on_tensor_cores, 8, 4)
    room = (budget // buffers - 4 * rows - 128 * on_tensor_cores) // (rows + columns)
    chunks = ceil_div(problem.depth, np.maximum(np.minimum(most_depth, room) // grain, 1) * grain)
    depth = ceil_div(ceil_div(problem.depth, chunks), grain) * grain
    threads = np.maximum(rows // worker_rows * (columns // worker_columns), 1) * np.where(
        on_tensor_cores, WARP, 1
    )
    most_splits = np.clip(scope.target.threads // idle // threads, 1, depth // grain)
    splits = ceil_div(depth // grain, ceil_div(depth // grain, most_splits))
    tilings = MatmulTiling(rows, columns, depth, worker_rows, worker_columns, splits, buffers, 1, pixels)
    passes = 2 ** np.ceil(np.log2(np.maximum(tilings.sum_words / budget, 1))).astype(int)
    has_vectors = (problem.epilogue_lanes == 4) & (worker_columns >= np.where(on_tensor_cores, 16, 4))
    is_short = tilings.thread_sums // 4 * problem.epilogue.instructions <= UNROLLED_CODE
    passes = np.where((splits == 1) & has_vectors & is_short, 0, passes)
    tilings = tilings._replace(passes=passes)
    legal = (
        (rows % worker_rows == 0)
        & (columns % worker_columns == 0)
        & (rows % pixels == 0)
        & (threads <= scope.target.threads)
        & (tilings.local_words <= budget)
        & (np.where(on_tensor_cores, worker_rows // 16, worker_rows) % np.maximum(passes, 1) == 0)
        & ((buffers == 1) | (chunks > 1))
    )
    return MatmulTiling(*(field[legal] for field in tilings))
