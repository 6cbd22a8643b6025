"""The arguments that several commands share, and loading a model from them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import litemux
from litemux.cli import terminal
from litemux.cli.progress import progress

if TYPE_CHECKING:
    from litemux.media.samples import Feed
    from litemux.source import Source

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A .tflite file, or a model's name in the config.")
]
Backends = Annotated[
    list[str] | None,
    typer.Option(
        "--backend", "-b", metavar="NAME[:KEY=VALUE,...]", help="A backend, with options. May repeat."
    ),
]
Config = Annotated[Path | None, typer.Option("--config", "-c", help="A TOML or JSON config file.")]
Signature = Annotated[str | None, typer.Option(help="The entry point, if the model has several.")]
Input = Annotated[Path | None, typer.Option("--input", "-i", help="A file to feed, in place of noise.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_NOISE_FEEDS = 4


def parse_backends(texts: list[str] | None) -> list[Any] | None:
    """Read "a,b", "a:key=value,key=value" and JSON objects, as `load` takes them."""
    backends: list[Any] = []
    for text in texts or ():
        name, _, settings = text.partition(":")
        try:
            if text.lstrip().startswith("{"):
                backends.append(json.loads(text))
            elif settings:
                pairs = (setting.split("=", 1) for setting in settings.split(","))
                backends.append({"name": name, **{key.strip(): value.strip() for key, value in pairs}})
            else:
                backends += (part.strip() for part in name.split(","))
        except ValueError:
            raise litemux.ConfigError(
                f"--backend {text!r} is neither NAME:KEY=VALUE,... nor valid JSON"
            ) from None
    return backends or None


def backend_title(backend: Any) -> str:
    if isinstance(backend, str):
        return backend
    return " ".join(str(value) if key == "name" else f"{key}={value}" for key, value in backend.items())


def load(
    model: str | Path, backend: Any, config: Path | None = None, to_run: bool = True, **settings: Any
) -> litemux.Model:
    from litemux.loading import load_with

    with progress("Loading"):
        loaded = load_with(model, backend, config=config, **settings)
    if to_run and loaded._ambiguous:
        loaded.close()
        raise litemux.InputError(
            f"choose one of the model's signatures with --signature: {', '.join(loaded.signatures)}"
        )
    return loaded


def feeds(source: Source, signature: str | None, path: Path | None) -> list[Feed]:
    """The inputs in a file, or else a few sets of noise."""
    import numpy as np

    from litemux.media.samples import SampleReader

    entry = source.entry(signature)
    if path:
        return SampleReader(source, entry, terminal.note).read(path).feeds
    rng = np.random.default_rng(0)
    return [[spec.sample(rng) for spec in entry.inputs] for _ in range(_NOISE_FEEDS)]
