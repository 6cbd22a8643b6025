"""Every error that the library raises."""

from collections.abc import Iterable


class LitemuxError(Exception):
    """Base of every error that the library raises."""


class ModelError(LitemuxError, ValueError):
    """The file is not a usable .tflite model."""


class ConfigError(LitemuxError, ValueError):
    """A setting, option or config file is wrong."""


class InputError(LitemuxError, ValueError):
    """The caller's arrays do not fit the model. Never a reason to try another backend."""


class UnknownName(InputError, KeyError):
    """The model has no input, output or signature of that name."""

    __str__ = Exception.__str__


class CompileError(LitemuxError, RuntimeError):
    """A working backend cannot serve this model."""


class DeviceError(LitemuxError, RuntimeError):
    """A device or runtime failed while running a model."""


class CustomOpError(DeviceError):
    """A custom op's function failed. Never a reason to try another backend."""


class ClosedError(LitemuxError, RuntimeError):
    """The model was closed."""


class Unavailable(LitemuxError, RuntimeError):
    """A backend cannot work on this machine."""

    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason, fix)
        self.reason = reason
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.reason} (fix: {self.fix})" if self.fix else self.reason


def unknown(what: str, given: object, allowed: Iterable[str]) -> str:
    """Word the complaint about a wrong name, with the nearest right one."""
    import difflib

    names = list(allowed)
    lowered = {name.lower(): name for name in names}
    near = difflib.get_close_matches(str(given).lower(), lowered, 1)
    guess = f" (did you mean {lowered[near[0]]!r}?)" if near else ""
    return f"unknown {what} {given!r}{guess}; allowed: {', '.join(map(repr, names)) or 'none'}"
