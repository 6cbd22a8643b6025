from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from litemux.cli import options, terminal
from litemux.errors import ConfigError, unknown

if TYPE_CHECKING:
    from litemux.cache import DiskCache

app = typer.Typer(help="Show or clear the cache, or move its tuning between machines.", rich_markup_mode=None)


def _open(config: Path | None) -> DiskCache:
    from litemux.config import resolve

    return resolve(config).open_cache()


@app.callback(invoke_without_command=True)
def choose(context: typer.Context, config: options.Config = None, json: options.Json = False) -> None:
    context.obj = config
    if context.invoked_subcommand is None:
        show(context, config, json)


@app.command()
def show(context: typer.Context, config: options.Config = None, json: options.Json = False) -> None:
    """Show where the cache is and what it holds. This is the default."""
    cache = _open(config or context.obj)
    usage = cache.usage()
    if json:
        kinds = {kind: used._asdict() for kind, used in usage.items()}
        terminal.show_json(
            {"dir": cache.dir, "mode": cache.mode, "max_bytes": cache.max_bytes, "kinds": kinds}
        )
        return
    terminal.show(f"{cache.dir} ({cache.mode}, at most {cache.max_bytes >> 20:,} MB)")
    rows = ((kind, used.entries, f"{used.bytes:,}") for kind, used in usage.items())
    terminal.show_table(("kind", "entries", "bytes"), *rows)


@app.command()
def clear(
    context: typer.Context,
    kind: Annotated[str | None, typer.Argument(help="Only the entries of this kind.")] = None,
    config: options.Config = None,
) -> None:
    """Delete the cache's entries. Other files in its folder stay."""
    cache = _open(config or context.obj)
    if kind is not None and kind not in cache.usage():
        raise ConfigError(unknown("kind of entry", kind, cache.usage()))
    terminal.show(f"deleted {cache.clear(kind)} entries from {cache.dir}")


@app.command("export")
def export_tuning(context: typer.Context, file: Path, config: options.Config = None) -> None:
    """Write the tuning results to a JSON file."""
    terminal.show(f"wrote {_open(config or context.obj).export_tuning(file)} tuning results to {file}")


@app.command("import")
def import_tuning(context: typer.Context, file: Path, config: options.Config = None) -> None:
    """Add the tuning results that a like machine exported."""
    terminal.show(f"added {_open(config or context.obj).import_tuning(file)} tuning results")
