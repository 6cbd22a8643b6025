"""Items per second through each way of keeping a backend busy, and through one process per CPU."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import harness
import numpy as np

import litemux
from litemux.plugin import Array

THREADS, GATHERED = 8, 256
BATCH_BYTES = 2 << 30


def runs_per_second(model: litemux.Model, seconds: float) -> float:
    return harness.calls_per_second(lambda feed: model.run(*feed), harness.feeds(model, 1), seconds)


def in_one_process(path: Path, start: Any, seconds: float) -> float:
    with litemux.load(path, {"name": "xnnpack", "num_threads": 1}) as model:
        start.wait()
        return runs_per_second(model, seconds)


def with_processes(path: Path, seconds: float) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(harness.CPUS, context) as processes:
        start = manager.Barrier(harness.CPUS)
        rates = [processes.submit(in_one_process, path, start, seconds) for _ in range(harness.CPUS)]
        return sum(rate.result() for rate in rates)


def ways(model: litemux.Model, batch: Array, few: int) -> dict[str, tuple[int, Callable[[], object]]]:
    """Each way with its count of items, for a model with one input. The slower ways take only a `few`."""
    listed = list(batch)
    items, buffer = listed[:few], np.empty_like(batch[0])

    gathered_rows = np.empty_like(batch[:GATHERED])

    def gather_and_run() -> None:
        """`run_batch` takes no generator, so its caller has to copy each item into a batch."""
        source = (item for item in items)
        while count := len(list(map(np.copyto, gathered_rows, source))):
            model.run_batch(gathered_rows[:count])

    def with_threads() -> None:
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(lambda first: run_all(items[first::THREADS]), range(THREADS)))

    def run_all(share: Sequence[Any]) -> None:
        for item in share:
            model.run(item)

    async def gathered() -> None:
        async def caller(first: int) -> None:
            for item in items[first::256]:
                await model.run_async(item)

        await asyncio.gather(*map(caller, range(256)))

    return {
        "`run_batch`, array": (len(batch), lambda: model.run_batch(batch)),
        "`map`, array": (len(batch), lambda: sum(1 for _ in model.map(batch))),
        "`run_batch`, list": (len(batch), lambda: model.run_batch(listed)),
        "`map`, list": (len(batch), lambda: sum(1 for _ in model.map(listed))),
        "`run_batch`, generator": (few, gather_and_run),
        "`map`, generator": (few, lambda: sum(1 for _ in model.map(item for item in items))),
        "`submit`": (few, lambda: [future.result() for future in list(map(model.submit, items))]),
        "`run_async`": (few, lambda: asyncio.run(gathered())),
        "8 threads": (few, with_threads),
        "Only copying": (few, lambda: [np.copyto(buffer, item) for item in items]),
    }


def rates(model: litemux.Model, count: int, few: int) -> dict[str, float]:
    [array] = harness.feeds(model, 1)[0]
    count = max(16, min(count, BATCH_BYTES // array.nbytes))
    found = {}
    for name, (items, call) in ways(model, np.stack([array] * count), min(count, few)).items():
        times = []
        for _ in range(3):
            began = time.perf_counter()
            call()
            times.append(time.perf_counter() - began)
        found[name] = items / min(times)
    return found


def main() -> None:
    parser = harness.parser(__doc__, harness.THROUGHPUT_SUITE)
    parser.add_argument("--backend", default="xnnpack", choices=["xnnpack", "gpu_cl"])
    arguments = parser.parse_args()
    on_gpu = arguments.backend == "gpu_cl"
    for number, path in enumerate(map(harness.model_path, arguments.models)):
        processes = None if on_gpu else with_processes(path, arguments.seconds)
        with litemux.load(path, harness.gpu(arguments.usage) if on_gpu else "xnnpack") as model:
            few = max(16, int((processes or runs_per_second(model, 0.05)) * arguments.seconds))
            found = rates(model, 8192 if on_gpu else few, few)
        if number == 0:
            harness.print_header("Model", "Processes", *found)
        harness.print_row(f"`{path.stem}`", processes and round(processes), *map(round, found.values()))


if __name__ == "__main__":
    main()
