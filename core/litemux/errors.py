"""Every error that the library raises."""


class LitemuxError(Exception):
    """Base of every error that the library raises."""


class ModelError(LitemuxError, ValueError):
    """The file is not a usable .tflite model."""


class ConfigError(LitemuxError, ValueError):
    """A setting, option or config file is wrong."""


class InputError(LitemuxError, ValueError):
    """The caller's arrays do not fit the model. Never a reason to try another backend."""


class CompileError(LitemuxError, RuntimeError):
    """A working backend cannot serve this model."""


class DeviceError(LitemuxError, RuntimeError):
    """A device or runtime failed while running a model."""


class Unavailable(LitemuxError, RuntimeError):
    """A backend cannot work on this machine."""

    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason, fix)
        self.reason = reason
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.reason} (fix: {self.fix})" if self.fix else self.reason
