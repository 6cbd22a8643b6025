"""The options of the `edgetpu` backend."""

import re
import sys
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, model_validator

from litemux.plugin import Field
from litemux.plugin.delegate import DelegateOptions, Library

_LIBRARIES = {"linux": "libedgetpu.so.1", "darwin": "libedgetpu.1.dylib", "win32": "edgetpu.dll"}
SYSTEM_LIBRARY = _LIBRARIES.get(sys.platform, _LIBRARIES["linux"])
LIBRARY_NAMES = (*_LIBRARIES.values(), "libedgetpu.so", "libedgetpu.so.1.0")

# Our name and libedgetpu's for each setting of a device.
_SETTINGS = {
    "performance": "Performance",
    "usb_always_dfu": "Usb.AlwaysDfu",
    "usb_max_bulk_in_queue_length": "Usb.MaxBulkInQueueLength",
}


def _check_devices(names: str | tuple[str, ...]) -> str | tuple[str, ...]:
    for name in [names] if isinstance(names, str) else names or ["[]"]:
        if not re.fullmatch(r"all|(usb|pci)?(:[0-9]+)?", name):
            raise ValueError(f'{name!r} is none of "usb", "pci", ":N", "usb:N", "pci:N" and "all"')
    return names


class EdgeTpuOptions(DelegateOptions):
    device: Annotated[str | tuple[str, ...], AfterValidator(_check_devices)] = Field(
        default="",
        description='"usb", "pci", ":N", "usb:N", "pci:N", a list of them, or "all". Unset: any free one.',
    )
    performance: Literal["low", "medium", "high", "max"] | None = Field(
        default=None, description="The clock rate. Unset: the highest that the library's build allows."
    )
    usb_always_dfu: bool | None = Field(default=None, description="Load the USB firmware at every opening.")
    usb_max_bulk_in_queue_length: int | None = Field(
        default=None, ge=0, le=255, description="Queued USB reads: 32 unless set, and 0 for no queue."
    )
    library: Library = Field(default=SYSTEM_LIBRARY, description="libedgetpu, by path or name.")

    @model_validator(mode="before")
    @classmethod
    def _unpack_delegate_options(cls, given: Any) -> Any:
        """Accept the `options` of a `load_delegate` call, which are text in libedgetpu's spelling."""
        if not isinstance(given, dict) or not isinstance(given.get("options"), dict):
            return given
        ours = {theirs: name for name, theirs in _SETTINGS.items()}
        unpacked = {ours.get(key, key): str(value).lower() for key, value in given["options"].items()}
        return {key: value for key, value in given.items() if key != "options"} | unpacked

    def settings(self) -> dict[str, str]:
        """The options that libedgetpu applies, in its spelling."""
        given = {theirs: getattr(self, ours) for ours, theirs in _SETTINGS.items()}
        return {key: str(value).capitalize() for key, value in given.items() if value is not None}
