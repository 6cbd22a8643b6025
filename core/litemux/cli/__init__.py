"""The `litemux` command. Each subcommand is a module, which imports what is heavy only when it runs."""

import sys
from collections.abc import Sequence

import typer

from litemux.cli import backends, bench, cache, check, demo, inspect, profile, run, schema, terminal
from litemux.errors import LitemuxError

_MEDIA_MODULES = {"PIL", "matplotlib", "soundfile", "soxr"}

app = typer.Typer(
    help="Run a .tflite model on the fastest hardware that gives the right answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    run.run,
    inspect.inspect,
    check.check,
    bench.bench,
    profile.profile,
    backends.backends,
    schema.schema,
):
    app.command()(command)
app.add_typer(cache.app, name="cache")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="litemux")
    except (LitemuxError, OSError) as error:
        terminal.fail(error)
    except ModuleNotFoundError as error:
        if error.name not in _MEDIA_MODULES:
            raise
        terminal.fail(f'pictures, sound and charts need {error.name}: pip install "litemux[media]"')
    sys.exit(1)
