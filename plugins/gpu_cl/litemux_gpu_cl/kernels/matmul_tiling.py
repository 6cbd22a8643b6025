"""How a matrix product may be cut into tiles, and which cuts look fast.

Depth is counted in 32-bit words: one float, two halves or four bytes. Fields and properties of
`MatmulTiling` are integers, or arrays of them when all tilings are ranked at once.
"""

from typing import Any, NamedTuple

import numpy as np

from litemux_gpu_cl.kernels.base import BYTES_PER_CYCLE, MEMORY_LATENCY, Scope, Tiling, Work, ceil_div

WARP = 32
ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 28, 32, 48, 56, 64, 96, 112, 128, 192, 256, 512)
COLUMNS = (4, 8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128)
# (rows, columns) of one worker: a thread, or a warp on tensor cores.
THREAD_SHAPES = ((1, 4), (2, 4), (4, 4), (8, 4), (4, 8), (8, 8))
WARP_SHAPES = ((16, 8), (16, 16), (16, 32), (32, 16), (32, 32), (32, 64), (64, 32))
# (most words of depth at a time, buffers)
PIPELINES = ((1 << 20, 1), (32, 1), (64, 2), (32, 2), (16, 2))
MOST_CANDIDATES = 60
EPILOGUE_CODE = 240


class Problem(NamedTuple):
    """`left` gives the work of staging one unit of `unit_words`, for each number of pixels taken together."""

    groups: int
    rows: int
    columns: int
    depth: int
    unit_words: int
    left: dict[int, Work]
    left_is_copied: bool
    right_is_copied: bool
    epilogue: Work
    epilogue_lanes: int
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
    passes: Any  # the sums go through local memory in this many parts
    pixels: Any  # rows that one thread stages together, so that their windows share loads

    @property
    def on_tensor_cores(self) -> Any:
        return self.worker_rows >= 16

    @property
    def workers(self) -> Any:
        return (self.rows // self.worker_rows) * (self.columns // self.worker_columns)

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
        return self.splits * self.rows // self.passes * self.sum_stride

    @property
    def local_words(self) -> Any:
        return np.maximum(self.buffers * self.buffer_words, self.sum_words)

    def results_together(self, problem: Problem, threads: int) -> Any:
        """How many vectors a thread finishes at a time, so that their loads overlap."""
        rounds = ceil_div(self.rows // self.passes * self.columns // problem.epilogue_lanes, threads)
        most = np.clip(EPILOGUE_CODE // problem.epilogue.instructions, 1, 4) if problem.epilogue.loads else 1
        return ceil_div(rounds, ceil_div(rounds, most))


def ranked_tilings(problem: Problem, scope: Scope) -> list[tuple[float, Tiling]]:
    tilings = _legal_tilings(problem, scope)
    features = cost_features(problem, tilings, scope)
    column = 0 if scope.mode.chained else 1
    cycles: Any = scope.step_cycles + sum(
        WEIGHTS[name][column] * feature for name, feature in features.items()
    )
    table: Any = np.stack(tilings, axis=1)
    # Near-twins would crowd out real alternatives, so each tile shape keeps only its best few.
    seen: dict[Tiling, int] = {}
    ranked: dict[Tiling, float] = {}
    for choice in np.argsort(cycles)[: 20 * MOST_CANDIDATES]:
        tiling = tuple(table[choice].tolist())
        if tiling not in ranked and seen.get(tiling[:2], 0) < 4:
            seen[tiling[:2]] = seen.get(tiling[:2], 0) + 1
            ranked[tiling] = float(cycles[choice])
    return [(estimate, tiling) for tiling, estimate in ranked.items()][:MOST_CANDIDATES]


def _legal_tilings(problem: Problem, scope: Scope) -> MatmulTiling:
    shapes = THREAD_SHAPES * problem.on_threads + WARP_SHAPES * problem.on_tensor_cores
    whole = {ceil_div(problem.columns, step) * step for step in (4, 8)}
    axes = (
        [size for size in ROWS if size < 2 * problem.rows or size == 16],
        sorted({size for size in COLUMNS if size < max(whole)} | {size for size in whole if size <= 512}),
        range(len(shapes)),
        range(len(PIPELINES)),
        (1, 2, 4),
        list(problem.left),
    )
    rows, columns, shape, pipeline, idle, pixels = (axis.ravel() for axis in np.meshgrid(*axes))
    worker_rows, worker_columns = np.array(shapes)[shape].T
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
    tilings = tilings._replace(passes=passes)
    legal = (
        (rows % worker_rows == 0)
        & (columns % worker_columns == 0)
        & (rows % pixels == 0)
        & (threads <= scope.target.threads)
        & (tilings.local_words <= budget)
        & (np.where(on_tensor_cores, worker_rows // 16, worker_rows) % passes == 0)
        & ((buffers == 1) | (chunks > 1))
    )
    return MatmulTiling(*(field[legal] for field in tilings))


def cost_features(problem: Problem, t: MatmulTiling, scope: Scope) -> dict[str, Any]:
    """Estimates, in cycles, of each thing that can bound a tiling."""
    threads = scope.target.threads
    tiles = problem.groups * ceil_div(problem.rows, t.rows) * ceil_div(problem.columns, t.columns)
    per_unit = ceil_div(tiles, scope.compute_units)
    sums = t.worker_rows * t.worker_columns // np.where(t.on_tensor_cores, WARP, 1)
    fit = np.minimum(2 * scope.target.local_bytes * 2 // (4 * t.local_words), 65536 // threads // (56 + sums))
    resident = np.clip(fit, 1, scope.groups_per_unit)
    waves = ceil_div(per_unit, resident) if scope.mode.chained else np.maximum(per_unit / resident, 1)
    chunks = ceil_div(problem.depth, t.depth)

    works = np.array([problem.left.get(pixels, (0, 0)) for pixels in range(max(problem.left) + 1)])
    instructions, loads = works[t.pixels].T
    units = t.rows // t.pixels * t.depth // problem.unit_words
    rounds = ceil_div(units, threads)
    trips = 1 if problem.left_is_copied else ceil_div(rounds, np.clip(8 // np.maximum(loads, 1), 1, 4))
    trips = trips * ceil_div(np.maximum(loads, 1), 24) + (not problem.right_is_copied) * ceil_div(
        t.depth * t.columns, 4 * threads
    )
    copies = t.depth * t.columns // 4

    warps = np.where(t.on_tensor_cores, t.workers * t.splits, ceil_div(t.workers * t.splits, WARP))
    steps = chunks * ceil_div(t.depth // np.where(t.on_tensor_cores, 8, 4), t.splits)
    local_loads = np.where(
        t.on_tensor_cores, (t.worker_rows + t.worker_columns) // 4, t.worker_rows + t.worker_columns
    )
    step_instructions = np.where(t.on_tensor_cores, sums, 4 * sums) + local_loads + 4

    results = t.rows * t.columns // problem.epilogue_lanes
    result_rounds = ceil_div(results, threads)
    result_instructions = problem.epilogue.instructions + 5 * t.splits
    exposed = np.where(t.buffers == 2, (1 + chunks) / 2, chunks)
    return {
        "tile": waves * 300,
        "stage_latency": waves * exposed * trips * MEMORY_LATENCY,
        "stage_serial": waves * chunks * rounds * instructions,
        "stage_loads": per_unit * chunks * ceil_div(units, WARP) * loads * 4,
        "left_bytes": per_unit * chunks * t.rows * t.depth * 4 / BYTES_PER_CYCLE,
        "right_bytes": per_unit * chunks * copies * 16 / BYTES_PER_CYCLE,
        "chunks": waves * (chunks - 1) * 100,
        "multiply_serial": waves * steps * (step_instructions + 30),
        "multiply_issue": per_unit * steps * step_instructions * warps / 4,
        "multiply_loads": per_unit * steps * local_loads * warps * np.where(t.on_tensor_cores, 1, 2),
        "sum_traffic": per_unit * t.splits * t.rows * t.columns / 16,
        "result_latency": waves
        * np.where(result_rounds > 1, result_rounds, 0)
        * (problem.epilogue.loads > 0)
        * 100,
        "result_serial": waves * result_rounds * result_instructions,
        "result_issue": per_unit * ceil_div(results, WARP) * result_instructions / 4,
        "narrow_stores": per_unit
        * t.rows
        * ceil_div(t.columns, 8)
        * (t.columns < problem.columns)
        * 8
        / t.columns,
        "code": step_instructions + instructions + sums,
    }


# How much each feature counts (in a chain, as a launch): a least-squares fit to measurements on an H200.
WEIGHTS = {
    "tile": (2.9, 1.0),
    "stage_latency": (0.5, 0.33),
    "stage_serial": (1.8, 1.1),
    "stage_loads": (0.87, 1.1),
    "left_bytes": (0.67, 0.82),
    "right_bytes": (0.12, 0.66),
    "chunks": (7.8, 4.0),
    "multiply_serial": (1.3, 1.2),
    "multiply_issue": (0.39, 1.45),
    "multiply_loads": (1.0, 0.0),
    "sum_traffic": (1.5, 0.67),
    "result_latency": (2.3, 0.0),
    "result_serial": (2.4, 1.3),
    "result_issue": (0.24, 1.5),
    "narrow_stores": (0.76, 0.11),
    "code": (0.72, 9.2),
}
