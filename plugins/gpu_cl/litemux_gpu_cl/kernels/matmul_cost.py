"""Ranks the tilings of a matrix product by an estimate of their time, so that few need measuring."""

from collections import Counter
from typing import Any

import numpy as np

from litemux_gpu_cl.kernels.base import BYTES_PER_CYCLE, MEMORY_LATENCY, Scope, Tiling, ceil_div
from litemux_gpu_cl.kernels.matmul_tiling import WARP, MatmulTiling, Problem, legal_tilings

MOST_CANDIDATES, MOST_OF_ONE_SHAPE = 60, 4
# Of a typical compute unit, and of a thread besides its sums.
UNIT_REGISTERS, UNIT_LOCAL_WORDS, OTHER_REGISTERS = 65536, 48 * 1024, 56
# How much each feature counts (in a chain, as a launch): from a fit to measurements on an H200.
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


def ranked_tilings(problem: Problem, scope: Scope) -> list[tuple[float, Tiling]]:
    tilings = legal_tilings(problem, scope)
    column = 0 if scope.mode.chained else 1
    terms = (
        WEIGHTS[name][column] * feature for name, feature in cost_features(problem, tilings, scope).items()
    )
    cycles: Any = scope.step_cycles + sum(terms)
    best = np.argsort(cycles)[: 20 * MOST_CANDIDATES]
    # Near-twins would crowd out real alternatives, so each tile shape keeps only its best few.
    shapes: Counter[Tiling] = Counter()
    ranked: dict[Tiling, float] = {}
    table: Any = np.stack(tilings, axis=1)
    for tiling, estimate in zip(map(tuple, table[best].tolist()), cycles[best].tolist(), strict=True):
        if tiling not in ranked and shapes[tiling[:2]] < MOST_OF_ONE_SHAPE:
            shapes[tiling[:2]] += 1
            ranked[tiling] = estimate
    return [(estimate, tiling) for tiling, estimate in ranked.items()][:MOST_CANDIDATES]


def cost_features(problem: Problem, t: MatmulTiling, scope: Scope) -> dict[str, Any]:
    """Cycles for each thing that can bound a tiling: waits per wave, and work per compute unit."""
    threads = scope.target.threads
    tiles = problem.groups * ceil_div(problem.rows, t.rows) * ceil_div(problem.columns, t.columns)
    per_unit = ceil_div(tiles, scope.compute_units)
    sums = t.thread_sums
    fitting = np.minimum(
        UNIT_LOCAL_WORDS // t.local_words, UNIT_REGISTERS // threads // (OTHER_REGISTERS + sums)
    )
    waves = np.maximum(per_unit / np.clip(fitting, 1, scope.groups_per_unit), 1)
    chunks = ceil_div(problem.depth, t.depth)

    works = np.array([problem.left.get(pixels, (0, 0)) for pixels in range(max(problem.left) + 1)])
    instructions, loads = works[t.pixels].T
    units = t.left_units(problem)
    rounds = ceil_div(units, threads)
    trips = (
        1 if problem.left_is_copied else ceil_div(rounds, t.left_unroll(problem, loads)) * ceil_div(loads, 24)
    )
    trips += 0 if problem.right_is_copied else ceil_div(t.depth * t.columns, 4 * threads)
    exposed_chunks = np.where(t.buffers == 2, (1 + chunks) / 2, chunks)

    warps = ceil_div(t.workers * t.splits, np.where(t.on_tensor_cores, 1, WARP))
    steps = chunks * ceil_div(t.depth // np.where(t.on_tensor_cores, 8, 4), t.splits)
    local_loads = (t.worker_rows + t.worker_columns) // np.where(t.on_tensor_cores, 4, 1)
    step_instructions = np.where(t.on_tensor_cores, sums, 4 * sums) + local_loads + 4

    lanes = t.result_lanes(problem, threads)
    results = t.rows * t.columns // lanes
    result_rounds = t.result_rounds(problem, threads) * np.maximum(t.passes, 1)
    share = (lanes + 1) / (problem.epilogue_lanes + 1)
    result_instructions = share * (problem.epilogue.instructions + 5 * t.splits * (t.passes > 0))
    reloads = (result_rounds > 1) * (problem.epilogue.loads > 0)
    sectors = ceil_div(t.columns, 8) * (t.columns < problem.columns)
    return {
        "tile": waves * 300,
        "stage_latency": waves * exposed_chunks * trips * MEMORY_LATENCY,
        "stage_serial": waves * chunks * rounds * instructions,
        "stage_loads": per_unit * chunks * ceil_div(units, WARP) * loads * 4,
        "left_bytes": per_unit * chunks * t.rows * t.depth * 4 / BYTES_PER_CYCLE,
        "right_bytes": per_unit * chunks * t.depth * t.columns * 4 / BYTES_PER_CYCLE,
        "chunks": waves * (chunks - 1) * 100,
        "multiply_serial": waves * steps * (step_instructions + 30),
        "multiply_issue": per_unit * steps * step_instructions * warps / 4,
        "multiply_loads": per_unit * steps * local_loads * warps * np.where(t.on_tensor_cores, 1, 2),
        "sum_traffic": per_unit * (t.passes > 0) * t.splits * t.rows * t.columns / 16,
        "result_latency": waves * result_rounds * reloads * 100,
        "result_serial": waves * result_rounds * result_instructions,
        "result_issue": per_unit * ceil_div(results, WARP) * result_instructions / 4,
        "narrow_stores": per_unit * t.rows * sectors * 8 / t.columns,
        "code": step_instructions + instructions + sums,
    }
