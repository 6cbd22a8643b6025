"""Custom ops written in numpy."""

from collections.abc import Callable, Mapping
from typing import Any

from litemux.custom_ops.mediapipe import MEDIAPIPE_OPS
from litemux.custom_ops.runner import CustomOp, NumpyRunner
from litemux.errors import ConfigError

__all__ = ["CustomOp", "NumpyRunner", "resolve_custom_ops"]


def resolve_custom_ops(
    given: Mapping[str, CustomOp | Callable[..., Any]] | None = None,
) -> dict[str, CustomOp]:
    """Return the built-in ops and the given ones, which win."""
    ops = dict(MEDIAPIPE_OPS)
    for name, op in (given or {}).items():
        if not (isinstance(op, CustomOp) or callable(op)):
            raise ConfigError(
                f"custom_ops[{name!r}] must be a function or a CustomOp, not {type(op).__name__}"
            )
        ops[name] = op if isinstance(op, CustomOp) else CustomOp(op)
    return ops
