"""The bases of backends' options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from litemux.errors import unknown


def config_relative(path: Path, info: ValidationInfo) -> Path:
    """Make a path absolute: from the config file's folder if it was written there."""
    folder: Path = (info.context or {}).get("folder") or Path.cwd()
    return folder / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(config_relative)]


class Options(BaseModel):
    """Base of a backend's options: frozen, and unknown keys are errors.

    A field with `exclude=True` holds a live object. It stays out of cache keys, reports and pickles.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config.get("extra") == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key, value in given.items():
                if key not in known and key not in cls.model_fields:
                    raise ValueError(unknown("key", key, known))
                # pydantic would read `num_threads = true` as 1
                field = cls.model_fields.get(key)
                if isinstance(value, bool) and field and field.annotation in (int, int | None):
                    raise ValueError(f"{key} takes a number, not {value}")
        return given


class PartitionOptions(Options):
    """The options that the core applies for any backend that shares a model with the CPU."""

    max_partitions: int | None = Field(
        default=None,
        ge=1,
        description="The most pieces of the model to run on the device; the largest are kept.",
    )
    min_partition_flops: int = Field(
        default=5_000_000,
        ge=0,
        description="A piece of a split model with less work than this stays on the CPU.",
    )
    cpu_ops: tuple[int | str, ...] = Field(
        default=(), description='Ops to keep off the device, by type ("SOFTMAX") or by index in the report.'
    )


def stored_values(options: Options) -> dict[str, Any]:
    """The options without live objects. Unlike `model_dump`, this builds no serializer."""
    fields = type(options).model_fields
    return {name: getattr(options, name) for name, field in fields.items() if not field.exclude}


def portable(options: Options) -> Options:
    """A copy for another process, without live objects."""
    values = stored_values(options)
    return type(options).model_construct(options.model_fields_set & values.keys(), **values)
