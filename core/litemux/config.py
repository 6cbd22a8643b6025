"""What the arguments, the environment and a config file come to."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from litemux.cache import MAX_BYTES, DiskCache
from litemux.plugin import Backend, Options
from litemux.plugin.options import portable
from litemux.registry import registry

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Wish:
    """A backend by name, with its options if any were given."""

    name: str
    options: Options | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Wish, (self.name, self.options and portable(self.options))


@dataclass(frozen=True)
class Settings:
    """No `backends` means auto. `configured` lends its options to any backend that is given none."""

    backends: Sequence[Wish] = ()
    configured: Sequence[Wish] = ()
    auto_allow: Sequence[Wish] = ()
    common: Mapping[str, Any] = field(default_factory=dict)  # options for each backend that has them
    cache: Mapping[str, Any] = field(default_factory=dict)
    max_concurrency: int | None = None
    strict: bool = False
    runs: int = 0  # all that the program will make, if it knows
    signature: str | None = None
    path: Path | None = None  # of a model that the config names

    def open_cache(self) -> DiskCache:
        size = self.cache.get("max_megabytes")
        mode = self.cache.get("mode", "read_write")
        return DiskCache(self.cache.get("dir"), mode, size << 20 if size else MAX_BYTES)

    def options_for(self, backend: Backend, own: Options | None = None) -> Options:
        wishes = (*self.backends, *self.configured, *self.auto_allow)
        options = own or next(
            (wish.options for wish in wishes if wish.name == backend.name and wish.options), None
        )
        fields = backend.Options.model_fields
        common = {key: value for key, value in self.common.items() if key in fields}
        if common or (options is None and any(field.is_required() for field in fields.values())):
            from litemux.config_file import validate

            given = {key: getattr(options, key) for key in options.model_fields_set} if options else {}
            return validate(backend.Options, given | common, f"backend {backend.name!r}")
        return options or backend.Options.model_construct()


def resolve(config: ConfigSource = None, backend: Any = None, model: object = None) -> Settings:
    """Arguments beat the environment's variables, which beat the file that the environment names."""
    source = config if config is not None else os.environ.get("LITEMUX_CONFIG") or None
    settings = Settings()
    if source is not None:
        from litemux.config_file import read_settings

        settings = read_settings(source, model if isinstance(model, str) else None)
    if config is None and os.environ.get("LITEMUX_CACHE_DIR"):
        settings = replace(settings, cache={**settings.cache, "dir": None})
    origin = "backend"
    if backend is None and not (config is not None and settings.backends):
        backend, origin = os.environ.get("LITEMUX_BACKEND", "").strip() or None, "LITEMUX_BACKEND"
    wishes = settings.backends if backend is None else _read_wishes(backend, origin)
    return replace(settings, backends=[wish for wish in wishes if wish.name != "auto"])


def schema() -> dict[str, Any]:
    """The JSON Schema of a config file, with the options of the installed backends."""
    from litemux.config_file import json_schema

    return json_schema()


def _read_wishes(backend: Any, origin: str) -> Sequence[Wish]:
    names = as_list(backend)
    if names == ["auto"]:
        return ()
    if names and all(isinstance(name, str) and name in registry().by_name for name in names):
        return [Wish(name) for name in names]  # the usual case spares pydantic's start-up
    from litemux.config_file import Selection, validate

    return validate(Selection, {"backend": backend}, None if origin == "backend" else origin).backend


def as_list(backend: Any) -> list[Any]:
    if isinstance(backend, str):
        return [name.strip() for name in backend.split(",")]
    return list(backend) if isinstance(backend, list | tuple) else [backend]
