"""Inferences per second, from host arrays to host arrays: gpu_cl beside the best peer on all the CPUs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
import peers

import litemux
from litemux.timing import measure

PROCESSES = {"XNNPACK": harness.CPUS, "LiteRT GPU": min(4, harness.CPUS), "OpenVINO": harness.CPUS}
# Far more than the processor's caches hold.
BATCH_BYTES = 1 << 30


def peer_rate(name: str, path: Path, feeds: peers.Feeds, seconds: float) -> int | None:
    with ThreadPoolExecutor(PROCESSES[name]) as threads:
        workers = list(threads.map(lambda _: peers.start(name, path, feeds, [1]), range(PROCESSES[name])))
        if not all(workers):
            return None
        return round(sum(threads.map(lambda worker: worker.call("rate", seconds), workers)))


def our_rate(model: litemux.Model, path: Path, feeds: peers.Feeds, seconds: float) -> int:
    """For a model with one input."""
    items = min(BATCH_BYTES // feeds[0][0].nbytes, 4096)
    batch = np.concatenate([feeds[item % len(feeds)][0] for item in range(items)])
    results = zip(model.run_batch(batch), model.outputs, strict=True)
    harness.require_right(path, [batch[-1:]], (output[-1:].reshape(spec.shape) for output, spec in results))
    return round(items / measure(model.run_batch, [batch], seconds).median)


def main() -> None:
    arguments = harness.parser(__doc__, harness.THROUGHPUT_SUITE).parse_args()
    paths, seconds = [harness.model_path(name) for name in arguments.models], 2 * arguments.seconds
    backend = harness.gpu(arguments.usage)
    harness.in_processes(harness.build, [(path, backend, 8) for path in paths], arguments.jobs)
    titles = [f"{name}, {count} processes" for name, count in PROCESSES.items()]
    harness.print_header("Model", *titles, "`run_batch`", "Ratio")
    ratios = []
    for path in paths:
        with litemux.load(path, backend, strict=True) as model:
            feeds, device = harness.feeds(model), model.report.device
            batched = our_rate(model, path, feeds, seconds)
        theirs = [peer_rate(name, path, feeds, seconds) for name in PROCESSES]
        ratios.append(batched / max(filter(None, theirs)))
        harness.print_row(f"`{path.stem}`", *theirs, batched, ratios[-1])
    print(f"\n{device}, {arguments.usage}: {harness.summary(ratios)}")


if __name__ == "__main__":
    main()
