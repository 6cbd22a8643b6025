"""The options of backends built on an external TFLite delegate library. See `runner` for the rest."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from litemux.plugin.options import Options, config_relative


def _locate(library: Any, info: ValidationInfo) -> Any:
    """A bare name is the system loader's to find, unless that file lies beside the config file."""
    if not isinstance(library, str | os.PathLike):
        return library
    path = config_relative(Path(library), info)
    beside_config = (info.context or {}).get("folder") and path.is_file()
    return library if library in ("", path.name) and not beside_config else str(path)


Library = Annotated[str, Field(min_length=1), BeforeValidator(_locate)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class DelegateOptions(Options):
    runtime: Literal["litert", "tflite_runtime"] = Field(
        default="litert", description="The interpreter package that the library was built for."
    )
    num_threads: int = Field(
        default=1, ge=1, le=1024, description="Threads for the ops that stay on the CPU."
    )
    timeout: Seconds = Field(
        default=30, description="Seconds after which a call fails and the device is reopened."
    )
    load_timeout: Seconds = Field(default=120, description="Seconds for loading a model.")
