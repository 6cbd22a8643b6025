from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from litemux.cli import options, terminal
from litemux.cli.lineup import lineup
from litemux.cli.progress import progress
from litemux.saving import replacing

if TYPE_CHECKING:
    from litemux import Model
    from litemux.media.samples import Feed
    from litemux.timing import Latency

_BAR_WIDTH = 24


def bench(
    model: options.Model,
    backend: options.Backends = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each backend.")] = 1.0,
    chart: Annotated[Path | None, typer.Option(help="Save a chart as this .png, .svg or .pdf file.")] = None,
    input: options.Input = None,
    signature: options.Signature = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Time backends side by side. By default, each usable one."""
    from litemux.timing import compare

    if chart and chart.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("name a .png, .svg or .pdf file", param_hint="--chart")
    with lineup(model, backend, config, signature=signature) as (models, skipped):
        feeds = options.feeds(next(iter(models.values())).file, signature, input)
        with progress("Timing"):
            latencies = compare(
                {title: partial(_run, each) for title, each in models.items()}, feeds, seconds
            )
        latencies = dict(sorted(latencies.items(), key=lambda item: item[1].median))
        reports = {title: each.report for title, each in models.items()}
    if json:
        results = [
            {"backend": title, "device": reports[title].device, "seconds": asdict(latency)}
            for title, latency in latencies.items()
        ]
        terminal.show_json({"results": results, "skipped": skipped})
    else:
        slowest = max(latency.median for latency in latencies.values())
        rows = []
        for title, latency in latencies.items():
            times = map(terminal.milliseconds, (latency.median, latency.p90, latency.p99, latency.minimum))
            bar = "#" * max(1, round(_BAR_WIDTH * latency.median / slowest))
            rows.append((title, *times, latency.runs, bar, reports[title].device))
        terminal.show_table(("backend", "median ms", "p90", "p99", "min", "runs", "", "device"), *rows)
        terminal.show_skipped(skipped)
    if chart:
        with replacing(chart) as unfinished:
            _draw(unfinished, Path(model).name, latencies)


def _run(model: Model, feed: Feed) -> None:
    model.run(*feed)


def _draw(path: Path, title: str, latencies: dict[str, Latency]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    medians = [latency.median * 1e3 for latency in latencies.values()]
    tails = [(latency.p90 - latency.median) * 1e3 for latency in latencies.values()]
    with matplotlib.rc_context({"text.parse_math": False}):  # a name may hold dollar signs
        figure = Figure(figsize=(7, 1.2 + 0.45 * len(latencies)), layout="constrained")
        axes = figure.subplots()
        names = [f"{name}\n{terminal.milliseconds(latency.median)} ms" for name, latency in latencies.items()]
        axes.barh(names, medians, xerr=[[0] * len(tails), tails], capsize=3)
        axes.set(title=title, xlabel="milliseconds per call: median, and up to the 90th percentile")
        axes.invert_yaxis()
        figure.savefig(path, dpi=150)
