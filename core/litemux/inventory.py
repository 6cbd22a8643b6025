"""`litemux.backends`."""

from dataclasses import dataclass

from litemux.errors import LitemuxError, Unavailable
from litemux.plugin import Backend, Device
from litemux.registry import probe, registry


@dataclass(frozen=True)
class BackendInfo:
    name: str
    available: bool
    devices: tuple[Device, ...] = ()
    reason: str | None = None
    fix: str | None = None


def backends() -> list[BackendInfo]:
    """List every installed backend with its devices, or with why it cannot work here."""
    return [_describe(backend) for backend in registry().listed]


def _describe(backend: Backend) -> BackendInfo:
    required = [name for name, field in backend.Options.model_fields.items() if field.is_required()]
    try:
        if required:
            raise Unavailable("it needs options", f"set {', '.join(required)}")
        return BackendInfo(backend.name, True, tuple(probe(backend, backend.Options.model_construct())))
    except Unavailable as error:
        return BackendInfo(backend.name, False, (), error.reason, error.fix)
    except LitemuxError as error:
        return BackendInfo(backend.name, False, (), str(error))
