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
from litemux.timing import compare, measure

ROUNDS = 9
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
        calls["ours"] = lambda feed: model.run(*feed)
        rounds = [
            {name: measure(call, feeds, seconds / ROUNDS).median for name, call in calls.items()}
            for _ in range(ROUNDS)
        ]
        report = model.report
    # A virtual machine's speed can change in mid-run, so only neighbouring turns are compared.
    gains = {name: statistics.median(turns[name] / turns["ours"] for turns in rounds) for name in calls}
    best = min((name for name in calls if name != "ours"), key=gains.__getitem__)
    times = [1e3 * statistics.median(turns[name] for turns in rounds) for name in ("1", best, "ours")]
    choice = f"{report.backend}, {report.options.get('num_threads')}{', rewritten' * report.rewritten}"
    harness.print_row(f"`{path.stem}`", choice, *times, gains["1"], gains[best], first_load, start_up(path))
    return gains["1"], gains[best]


def overhead(path: Path, seconds: float) -> float:
    builder = Builder()
    path.write_bytes(builder.tflite(builder.op("ABS", builder.input((1, 4)))))
    with litemux.load(path, "xnnpack") as model:
        calls = {"stock": peers.xnnpack(path, 1), "ours": lambda feed: model.run(*feed)}
        times = compare(calls, harness.feeds(model), seconds)
    return times["ours"].median - times["stock"].median


def main(scratch: Path) -> None:
    parser = harness.parser(__doc__, harness.LATENCY_SUITE)
    parser.set_defaults(seconds=2.7)  # each turn must outlast the spinning of the last one's idle threads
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
