"""What `auto` picks on this machine, and how long its trials take with cold caches, the driver's too."""

import os
import tempfile
import time
from pathlib import Path

import harness

import litemux


def first_load(path: Path) -> tuple[object, ...]:
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(LITEMUX_CACHE_DIR=cache, CUDA_CACHE_PATH=cache)
        start = time.perf_counter()
        with litemux.load(path) as model:
            seconds, report = time.perf_counter() - start, model.report
    best: dict[str, float] = {}
    for trial in sorted(report.trials, key=lambda trial: trial.seconds):
        best.setdefault(trial.backend, 1e3 * trial.seconds)
    return report.backend, seconds, best.get("xnnpack"), best.get("gpu_cl")


def main() -> None:
    arguments = harness.parser(__doc__, harness.LATENCY_SUITE).parse_args()
    harness.print_header(
        "Model", "Chosen", "First load, s", "Trial of `xnnpack`, ms", "Trial of `gpu_cl`, ms"
    )
    for path in map(harness.model_path, arguments.models):
        harness.print_row(f"`{path.stem}`", *harness.in_processes(first_load, [(path,)], jobs=1)[0])


if __name__ == "__main__":
    main()
