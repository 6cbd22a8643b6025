"""Inferences per second, from host arrays to host arrays: gpu_cl beside the best peer on all the CPUs."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import harness
import numpy as np
import peers

import litemux
from litemux.plugin import Array

PROCESSES = {"XNNPACK": harness.CPUS, "LiteRT GPU": min(4, harness.CPUS), "OpenVINO": harness.CPUS}
# Far more than the processor's caches hold.
BATCH_BYTES = 1 << 30


def peer_rate(name: str, path: Path, feeds: list[list[Array]], seconds: float) -> int | None:
    with ExitStack() as stack, ThreadPoolExecutor(PROCESSES[name]) as threads:
        try:
            workers = list(
                threads.map(
                    lambda _: stack.enter_context(peers.start(name, path, feeds)), range(PROCESSES[name])
                )
            )
            list(threads.map(lambda worker: worker.call("prepare", timeout=harness.PATIENCE), workers))
            return round(
                sum(
                    threads.map(
                        lambda worker: worker.call("rate", seconds, timeout=harness.PATIENCE), workers
                    )
                )
            )
        except litemux.LitemuxError:
            return None


def our_rate(run_all: Callable[[], object], items: int, seconds: float) -> int:
    run_all()
    start, rounds = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        run_all()
        rounds += 1
    return round(rounds * items / elapsed)


def measure_ours(
    model: litemux.Model, path: Path, feeds: list[list[Array]], seconds: float
) -> tuple[int, int]:
    """Return the rates of `run_batch` and of `map`, for a model with one input."""
    items = min(BATCH_BYTES // feeds[0][0].nbytes, 4096)
    batch = np.concatenate([feeds[item % len(feeds)][0] for item in range(items)])
    last = (
        output[-1:].reshape(spec.shape)
        for output, spec in zip(model.run_batch(batch), model.outputs, strict=True)
    )
    harness.require_right(path, [batch[-1:]], last)
    frames = list(batch[:, None])
    batched = our_rate(lambda: model.run_batch(batch), items, seconds)
    return batched, our_rate(lambda: sum(1 for _ in model.map(frames)), items, seconds)


def main() -> None:
    arguments = harness.parser(__doc__, harness.THROUGHPUT_SUITE).parse_args()
    paths, seconds = [harness.model_path(name) for name in arguments.models], 2 * arguments.seconds
    backend = harness.gpu(arguments.usage)
    harness.in_processes(harness.build, [(path, backend, 8) for path in paths], arguments.jobs)
    titles = [f"{name}, {count} processes" for name, count in PROCESSES.items()]
    harness.print_header("Model", *titles, "`run_batch`", "Ratio", "`map`")
    ratios = []
    for path in paths:
        with litemux.load(path, backend, strict=True) as model:
            feeds, device = harness.feeds(model), model.report.device
            batched, streamed = measure_ours(model, path, feeds, seconds)
        theirs = [peer_rate(name, path, feeds, seconds) for name in PROCESSES]
        ratios.append(batched / max(filter(None, theirs)))
        harness.print_row(f"`{path.stem}`", *theirs, batched, ratios[-1], streamed)
    print(f"\n{device}, {arguments.usage}: {harness.summary(ratios)}")


if __name__ == "__main__":
    main()
