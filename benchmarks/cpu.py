"""`litemux.load(path)` against stock LiteRT on the CPU: latency, the cost of `run`, and start-up."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import peers

import litemux
from litemux.testing import Builder
from litemux.timing import compare

START_UP = """
import sys, time
start = time.perf_counter()
import litemux
litemux.load(sys.argv[1])
print(time.perf_counter() - start)
"""


def start_up(path: Path) -> float:
    # An installed package has its byte code, which an editable one gets from the first of these runs.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    runs = (subprocess.check_output([sys.executable, "-c", START_UP, path], env=variables) for _ in range(5))
    return statistics.median(map(float, runs))


def row(path: Path, seconds: float) -> tuple[float, float]:
    began = time.perf_counter()
    with litemux.load(path) as model:
        first_load = time.perf_counter() - began
        feeds = harness.feeds(model)
        harness.require_right(path, feeds[0], model.run(*feeds[0]))
        calls = {str(count): peers.xnnpack(path, count) for count in (1, *peers.THREAD_COUNTS)}
        times = compare({**calls, "ours": lambda feed: model.run(*feed)}, feeds, seconds)
        report = model.report
    ours, default, best = times["ours"].median, times["1"].median, min(times[c].median for c in calls)
    choice = f"{report.backend}, {report.options.get('num_threads')}{', rewritten' * report.rewritten}"
    cells = default * 1e3, best * 1e3, ours * 1e3, default / ours, best / ours, first_load, start_up(path)
    harness.print_row(f"`{path.stem}`", choice, *cells)
    return default / ours, best / ours


def overhead(path: Path, seconds: float) -> float:
    builder = Builder()
    path.write_bytes(builder.tflite(builder.op("ABS", builder.input((1, 4)))))
    with litemux.load(path, "xnnpack") as model:
        calls = {"stock": peers.xnnpack(path, 1), "ours": lambda feed: model.run(*feed)}
        times = compare(calls, harness.feeds(model), seconds)
    return times["ours"].median - times["stock"].median


def main(scratch: Path) -> None:
    parser = harness.parser(__doc__, harness.LATENCY_SUITE)
    parser.set_defaults(seconds=1.5)  # each turn must outlast the spinning of the last one's idle threads
    arguments = parser.parse_args()
    harness.print_header(
        *("Model", "Chosen, threads", "Stock default, ms", "Stock at its best, ms", "litemux, ms"),
        *("Against default", "Against best", "First load, s", "Import and cached load, s"),
    )
    ratios = [row(harness.model_path(name), arguments.seconds) for name in arguments.models]
    for title, column in zip(("default", "best"), zip(*ratios, strict=True), strict=True):
        mean = statistics.geometric_mean(column)
        print(f"\nAgainst stock LiteRT's {title}: geometric mean {mean:.2f}x, worst {min(column):.2f}x")
    added = overhead(scratch / "one_op.tflite", arguments.seconds)
    print(f"\n`run` adds {added * 1e6:.1f} us to LiteRT's own calls")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LITEMUX_CACHE_DIR"] = cache
        main(Path(cache))
