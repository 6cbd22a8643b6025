from dataclasses import asdict

import typer

from litemux.cli import options, terminal
from litemux.cli.progress import progress


def check(
    model: options.Model,
    backend: options.Backends = None,
    input: options.Input = None,
    signature: options.Signature = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Hold backends to the reference kernels. Name the first op that diverges."""
    from litemux.check import check as check_model
    from litemux.loading import open_model

    named = options.parse_backends(backend)
    feed = options.feeds(open_model(model, config=config), signature, input)[0]
    with progress("Checking"):
        verdicts = check_model(model, named, feed, signature=signature, config=config)
    if json:
        terminal.show_json([asdict(verdict) for verdict in verdicts])
    else:
        rows = []
        for verdict in verdicts:
            figures = ("" if value is None else f"{value:.1e}" for value in (verdict.distance, verdict.bound))
            where = verdict.first_divergence and f"first diverges at {verdict.first_divergence}"
            rows.append(
                (verdict.backend, verdict.status, *figures, ": ".join(filter(None, (where, verdict.detail))))
            )
        terminal.show_table(("backend", "result", "distance", "bound", ""), *rows)
    statuses = {verdict.status for verdict in verdicts}
    if "mismatch" in statuses or statuses == {"skipped"} or (named and "skipped" in statuses):
        raise typer.Exit(1)
