"""Latency of `Model.run` on gpu_cl beside the best peer, in milliseconds."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import peers

import litemux
from litemux.plugin.worker import Worker
from litemux.timing import measure


def prepare(path: Path, backend: object) -> tuple[litemux.Model, peers.Feeds, list[Worker | None]]:
    model = litemux.load(path, backend, strict=True)
    feeds = harness.feeds(model)
    harness.require_right(path, feeds[0], model.run(*feeds[0]))
    return model, feeds, [peers.start(name, path, feeds) for name in peers.PEERS]


def chart(ratios: dict[str, float], device: str, target: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(ratios) + 1), layout="constrained")
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.1fx", padding=3)
    axes.set(xlabel=f"times faster than the best peer, {device}", ylim=(len(ratios) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(target, metadata={"Date": None})


def main() -> None:
    parser = harness.parser(__doc__, harness.LATENCY_SUITE)
    parser.add_argument("--held-out", action="store_true", help="time MediaPipe's other eight models")
    parser.add_argument("--chart", type=Path, help="draw the ratios to this file")
    arguments = parser.parse_args()
    paths = [
        harness.model_path(name) for name in (harness.HELD_OUT if arguments.held_out else arguments.models)
    ]
    backend = harness.gpu(arguments.usage)
    harness.in_processes(harness.build, [(path, backend) for path in paths], arguments.jobs)
    with ThreadPoolExecutor(harness.CPUS) as threads:
        prepared = list(threads.map(lambda path: prepare(path, backend), paths))
    harness.print_header("Model", *peers.PEERS, "litemux", "Ratio")
    ratios, device = {}, prepared[0][0].report.device
    for path, (model, feeds, workers) in zip(paths, prepared, strict=True):
        ours = 1e3 * measure(lambda feed, run=model.run: run(*feed), feeds, arguments.seconds).median
        theirs = [worker and 1e3 * worker.call("latency", arguments.seconds) for worker in workers]
        if best := min(filter(None, theirs), default=None):
            ratios[path.stem] = best / ours
        harness.print_row(f"`{path.stem}`", *theirs, ours, ratios.get(path.stem))
    print(
        f"\n{device}, {harness.CPUS} CPU cores, {arguments.usage}: {harness.summary(list(ratios.values()))}"
    )
    if arguments.chart:
        chart(ratios, device, arguments.chart)


if __name__ == "__main__":
    main()
