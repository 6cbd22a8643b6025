from pathlib import Path
from typing import Annotated

import typer

from litemux.cli import options, terminal
from litemux.cli.progress import progress
from litemux.saving import replacing


def profile(
    model: options.Model,
    backend: options.Backends = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs each median is taken over.")] = 20,
    trace: Annotated[Path | None, typer.Option(help="Save a trace for Perfetto as this JSON file.")] = None,
    input: options.Input = None,
    signature: options.Signature = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Time each launch or op, with its bandwidth and FLOP rate."""
    with options.load(model, options.parse_backends(backend), config, signature=signature) as loaded:
        feed = options.feeds(loaded.file, signature, input)[0]
        with progress("Profiling"):
            measured = loaded.profile(*feed, runs=runs)
    if json:
        terminal.show_json(measured.to_dict())
    else:
        terminal.show(f"{measured.backend} on {measured.device}", *str(measured).split("\n"))
    if trace:
        with replacing(trace) as unfinished:
            unfinished.write_text(terminal.to_json(measured.chrome_trace()), encoding="utf-8")
