"""Seconds to load onto the GPU beyond creating its context, the default's speed, and memory."""

import os
import tempfile
from pathlib import Path

import harness

import litemux
from litemux.graph.reader import read
from litemux.graph.reference import run_reference
from litemux.graph.rewrites import optimize
from litemux.graph.shapes import resolve
from litemux.timing import compare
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


def default_speeds(paths: list[Path], caches: Path, seconds: float) -> list[float]:
    """The default's speed as a share of the fully tuned one. They take turns in one process."""
    shares = []
    for path in paths:
        calls = {}
        for usage in USAGES[1:]:
            model = litemux.load(path, harness.gpu(usage), config={"cache": {"dir": caches / usage}})
            calls[usage] = lambda feed, run=model.run: run(*feed)
        default, tuned = compare(calls, harness.feeds(model), seconds).values()
        shares.append(tuned.median / default.median)
    return shares


def main() -> None:
    parser = harness.parser(__doc__, harness.LATENCY_SUITE)
    parser.add_argument("--keep", type=Path, help="leave the caches, one for each usage, in this folder")
    arguments = parser.parse_args()
    paths = [harness.model_path(name) for name in arguments.models]
    columns = []
    with tempfile.TemporaryDirectory() as scratch:
        caches = arguments.keep or Path(scratch)
        for usage in USAGES:
            # NVIDIA's driver has a cache of its own, which must be cold too.
            os.environ["LITEMUX_CACHE_DIR"] = str(caches / usage)
            os.environ["CUDA_CACHE_PATH"] = str(caches / usage / "driver")
            builds = [(path, harness.gpu(usage)) for path in paths]
            columns.append(harness.in_processes(harness.build, builds, arguments.jobs))
        columns.append(harness.in_processes(harness.build, builds, jobs=1))
        [shares] = harness.in_processes(default_speeds, [(paths, caches, arguments.seconds)], jobs=1)
    columns.append([f"{share:.0%}" for share in shares])
    columns.append(harness.in_processes(planned_memory, [(path,) for path in paths], harness.CPUS))
    harness.print_header("Model", "Untuned", "Default", "Fully tuned", "Warm", "Default's speed", "Memory")
    for path, *cells in zip(paths, *columns, strict=True):
        harness.print_row(f"`{path.stem}`", *cells)


if __name__ == "__main__":
    main()
