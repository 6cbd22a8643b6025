"""Read and validate a config file or mapping against the installed backends' options."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic.json_schema import models_json_schema

from litemux.cache import MAX_BYTES
from litemux.config import Settings, Wish, as_list
from litemux.errors import ConfigError, unknown
from litemux.plugin import ConfigPath, Options
from litemux.registry import registry

Table = TypeVar("Table", bound=Options)
_BACKEND_SCHEMA = {"title": "Backend list"}  # a mark for `json_schema` to fill in


def _read_wish(given: Any, info: ValidationInfo) -> Wish:
    if given == "auto" or given == {"name": "auto"}:
        return Wish("auto")
    if isinstance(given, str):
        return Wish(registry().get(given).name)
    if isinstance(given, Options):
        for backend in registry().by_name.values():
            if type(given) is backend.Options:
                return Wish(backend.name, given)
        raise ValueError(f"no installed backend takes {type(given).__name__}")
    if not isinstance(given, Mapping) or "name" not in given:
        raise ValueError(f'expected a backend\'s name, or a table with "name" and options, not {given!r}')
    backend = registry().get(given["name"])
    options = {key: value for key, value in given.items() if key != "name"}
    return Wish(
        backend.name, backend.Options.model_validate(options, context=info.context) if options else None
    )


def _check_list(wishes: list[Wish]) -> list[Wish]:
    if not wishes:
        raise ValueError('the list is empty: name a backend, or "auto"')
    if len(wishes) > 1 and Wish("auto") in wishes:
        raise ValueError('"auto" cannot be one of several backends')
    return wishes


Wishes = Annotated[
    list[Annotated[Wish, PlainValidator(_read_wish)]],
    BeforeValidator(as_list),
    WithJsonSchema(_BACKEND_SCHEMA),
]


class Selection(Options):
    backend: Annotated[Wishes, AfterValidator(_check_list)] = Field(
        default_factory=list, description='"auto", a backend, or a list: the first that can serve.'
    )
    strict: bool = Field(default=False, description="Fail if the backend leaves an op to the CPU.")
    max_concurrency: int | None = Field(default=None, ge=1, description="The most calls to run at once.")


class NamedModel(Selection):
    path: ConfigPath = Field(description="The .tflite file.")
    signature: str | None = Field(default=None, description="The entry point to run.")


class CacheTable(Options):
    dir: ConfigPath | None = Field(default=None, description="The cache's folder.")
    mode: Literal["read_write", "read_only", "off"] = "read_write"
    max_megabytes: int = Field(
        default=MAX_BYTES >> 20, ge=1, description="Past this, the least recently used go."
    )


class AutoTable(Options):
    allow: Wishes = Field(
        default_factory=list, description="Third parties' backends that auto may try, and options for any."
    )


class Config(Selection):
    """A litemux config file."""

    json_schema: str | None = Field(
        default=None, alias="$schema", description="For editors; litemux ignores it."
    )
    auto: AutoTable = AutoTable.model_construct()
    cache: CacheTable = CacheTable.model_construct()
    models: dict[str, NamedModel] = Field(default_factory=dict, description="Models to load by name.")


def read_settings(source: Any, model: str | None) -> Settings:
    if isinstance(source, Mapping):
        origin, config = "config", validate(Config, source, "config")
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        origin, config = str(path), validate(Config, _parse(path), str(path), path.absolute().parent)
    else:
        raise ConfigError(f"config is a TOML or JSON file or a mapping, not {type(source).__name__}")
    named = config.models.get(model) if model else None
    if model and not named and config.models and not (Path(model).suffix or Path(model).exists()):
        raise ConfigError(f"{origin}: {unknown('model', model, config.models)}")
    own = {key: getattr(named, key) for key in named.model_fields_set} if named else {}
    return Settings(
        backends=own.get("backend", config.backend),
        configured=[*own.get("backend", ()), *config.backend],
        auto_allow=config.auto.allow,
        cache=dict(config.cache),
        max_concurrency=own.get("max_concurrency", config.max_concurrency),
        strict=own.get("strict", config.strict),
        signature=own.get("signature"),
        path=own.get("path"),
    )


def validate(table: type[Table], given: Any, origin: str | None, folder: Path | None = None) -> Table:
    try:
        return table.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        problems = (_word(problem, origin) for problem in error.errors())
        raise ConfigError("\n".join(problems)) from None


def _word(problem: Any, origin: str | None) -> str:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "literal_error":
        allowed = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = unknown("value", problem["input"], allowed)
    elif problem["type"] not in ("value_error", "missing"):
        message += f", not {problem['input']!r}"
    return ": ".join(filter(None, (origin, key, message)))


def _parse(path: Path) -> Any:
    kind = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        text = path.read_text(encoding="utf-8-sig")
        return json.loads(text) if kind == "JSON" else tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read the config file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text: save it with that encoding") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid {kind}: {error}") from error


def json_schema() -> dict[str, Any]:
    backends = registry().by_name
    tables: list[Any] = list(dict.fromkeys([Config, *(backend.Options for backend in backends.values())]))
    references, document = models_json_schema([(table, "validation") for table in tables])
    definitions = document["$defs"]
    named = {table: references[table, "validation"]["$ref"].rpartition("/")[2] for table in tables}
    kinds: list[Any] = [{"enum": ["auto", *backends]}]
    for name, backend in backends.items():
        options = definitions[named[backend.Options]]
        properties = {"name": {"const": name}, **options.get("properties", {})}
        required = ["name", *options.get("required", ())]
        kinds.append({**options, "title": name, "properties": properties, "required": required})
    root = definitions[named[Config]]
    one = {"$ref": "#/$defs/Backend"}
    for table in definitions.values():
        for field in table.get("properties", {}).values():
            if field.get("title") == _BACKEND_SCHEMA["title"]:
                field["anyOf"] = [one, {"type": "array", "items": one}]
    rest = {key: table for key, table in definitions.items() if key not in named.values()}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **root, "$defs": {**rest, "Backend": {"anyOf": kinds}}}
