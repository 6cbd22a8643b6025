"""`litemux.load`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from litemux.config import ConfigSource, Settings, resolve
from litemux.engine.session import Session
from litemux.graph.files import read_source
from litemux.model import Model
from litemux.source import Source


def load(
    model: Any,
    backend: Any = None,
    *,
    config: ConfigSource = None,
    signature: str | None = None,
    strict: bool = False,
    custom_ops: Mapping[str, Any] | None = None,
) -> Model:
    """Load a .tflite model from a path, a bytes-like object, or its name in `config`.

    `backend` is "auto", a name, a mapping with "name" and options, a backend's options object, or a list of
    those, of which the first that can serve does. With `strict`, an op that it refuses is an error.
    """
    return load_with(model, backend, config=config, signature=signature, strict=strict, custom_ops=custom_ops)


def load_with(
    model: Any,
    backend: Any = None,
    *,
    config: ConfigSource = None,
    custom_ops: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> Model:
    """`load`, with any field of `Settings`: `common={"num_threads": 2}` reaches each backend that has it."""
    settings = resolve(config, backend, model)
    settings = replace(settings, **{key: value for key, value in overrides.items() if value})
    return start(*read_source(settings.path or model), settings, {} if custom_ops is None else custom_ops)


def start(data: bytes, name: str, settings: Settings, custom_ops: Mapping[str, Any]) -> Model:
    return Model(Session(data, name, settings, custom_ops), settings.signature)


def open_model(model: Any, config: ConfigSource = None) -> Source:
    """Read and validate a model without starting any backend."""
    settings = resolve(config, None, model)
    return Source(*read_source(settings.path or model), settings.open_cache())
