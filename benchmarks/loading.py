"""Seconds to load onto the GPU beyond creating its context, the latency that each usage buys, and memory."""

import os
import tempfile
from pathlib import Path

import harness

import litemux
from litemux.graph.reader import read
from litemux.graph.reference import run_reference
from litemux.graph.rewrites import optimize
from litemux.graph.shapes import resolve
from litemux.timing import measure
from litemux_gpu_cl import OpenCLOptions
from litemux_gpu_cl.compiler.assembly import Assembler
from litemux_gpu_cl.compiler.lowering import lower
from litemux_gpu_cl.compiler.target import Mode
from litemux_gpu_cl.runtime.devices import open_session

USAGES = ("fast_single_answer", "balanced", "sustained_speed")


def planned_memory(path: Path) -> float:
    """The arena's size over that of the largest set of live tensors."""
    target = open_session(OpenCLOptions()).target
    graph = optimize(resolve(read(path.read_bytes()).graphs[0]))
    assembler = Assembler(lower(graph, run_reference), target, Mode(chained=target.chain_threads > 0))
    plan = assembler.assemble(assembler.first_choices()).plan
    return plan.arena_bytes / plan.live_bytes


def latencies(paths: list[Path], usage: str, seconds: float) -> list[float]:
    models = (litemux.load(path, harness.gpu(usage)) for path in paths)
    return [measure(lambda feed, m=m: m.run(*feed), harness.feeds(m), seconds).median for m in models]


def main() -> None:
    parser = harness.parser(__doc__, harness.LATENCY_SUITE)
    parser.add_argument("--keep", type=Path, help="leave the caches, one for each usage, in this folder")
    arguments = parser.parse_args()
    paths = [harness.model_path(name) for name in arguments.models]
    cold, speed = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for usage in USAGES:
            # NVIDIA's driver has a cache of its own, which must be cold too.
            folder = (arguments.keep or Path(scratch)) / usage
            os.environ.update(LITEMUX_CACHE_DIR=str(folder), CUDA_CACHE_PATH=str(folder / "driver"))
            builds = [(path, harness.gpu(usage)) for path in paths]
            cold[usage] = harness.in_processes(harness.build, builds, arguments.jobs)
            [speed[usage]] = harness.in_processes(latencies, [(paths, usage, arguments.seconds)], 1)
        warm = harness.in_processes(harness.build, builds, jobs=1)
    memory = harness.in_processes(planned_memory, [(path,) for path in paths], harness.CPUS)
    harness.print_header(
        "Model", "Untuned", "Default", "Fully tuned", "Warm", "Untuned speed", "Default speed", "Memory"
    )
    for row, path in enumerate(paths):
        shares = [f"{speed[USAGES[-1]][row] / speed[usage][row]:.0%}" for usage in USAGES[:-1]]
        harness.print_row(f"`{path.stem}`", *(cold[u][row] for u in USAGES), warm[row], *shares, memory[row])


if __name__ == "__main__":
    main()
