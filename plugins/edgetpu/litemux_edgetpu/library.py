"""libedgetpu's C interface. Only worker processes load it."""

import ctypes
import re
import weakref
from typing import Any, NamedTuple

from litemux.plugin import Unavailable
from litemux.plugin.delegate.runner import create_delegate, load_library
from litemux.plugin.worker import Worker, WorkerCrash, WorkerTimeout, printed

_INSTALL = "install libedgetpu, or set the option `library` to its path"
_RECONNECT = "reconnect it, with enough power"
_TYPES = {0: "pci", 1: "usb"}
_GROUPS = {"pci": "apex", "usb": "plugdev"}
_QUERY_TIMEOUT = 30
# How libusb and the PCIe driver say it. The driver answers EPERM when another process holds the device.
_DENIED = re.compile(r"USB error -3\b|Permission denied")
_BUSY = re.compile(r"USB error -6\b|Operation not permitted|resource busy")

# The delegates alive in this worker, which serves one device, and what each was opened with.
_settings_in_use: weakref.WeakKeyDictionary[Any, dict[str, str]] = weakref.WeakKeyDictionary()


class Tpu(NamedTuple):
    type: str
    path: str

    def __str__(self) -> str:
        return f"the Edge TPU at {self.path}"


class _Record(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("path", ctypes.c_char_p))


class _Library:
    def __init__(self, name: str) -> None:
        self.c = load_library(name, _INSTALL)
        if not hasattr(self.c, "edgetpu_list_devices"):
            raise Unavailable(f"{name} is not libedgetpu", _INSTALL)
        self.c.edgetpu_list_devices.restype = ctypes.POINTER(_Record)
        self.c.edgetpu_version.restype = ctypes.c_char_p

    def version(self) -> str:
        return str(self.c.edgetpu_version().decode())

    def devices(self) -> list[Tpu]:
        """In the order of this moment: a USB device moves back once it has its firmware."""
        count = ctypes.c_size_t()
        records = self.c.edgetpu_list_devices(ctypes.byref(count))
        found = [Tpu(_TYPES.get(r.type, "other"), r.path.decode()) for r in records[: count.value]]
        self.c.edgetpu_free_devices(records)
        return found


def _query(library: str, method: str) -> Any:
    try:
        with Worker(_Library, library, name=library, timeout=_QUERY_TIMEOUT) as worker:
            return worker.call(method, timeout=_QUERY_TIMEOUT)
    except (WorkerCrash, WorkerTimeout) as error:
        raise Unavailable(str(error), "install a build of libedgetpu for this machine") from None


def version(library: str) -> str:
    return str(_query(library, "version"))


def list_tpus(library: str) -> list[Tpu]:
    """PCIe first, then by path, so that an index names the same device whichever are open."""
    return sorted(_query(library, "devices"), key=lambda tpu: (tpu.type, len(tpu.path), tpu.path))


def open_delegate(name: str, tpu: Tpu, settings: dict[str, str], runtime: str) -> Any:
    """Inside a worker: open `tpu` by its present index, as libedgetpu drops `settings` without one."""
    in_use = next(iter(_settings_in_use.values()), settings)
    if not settings.items() <= in_use.items():
        raise Unavailable(
            f"{tpu} is open with other settings ({in_use or 'the defaults'}), and keeps those",
            fix="give all of its models the same settings, or close the others first",
        )
    library = _Library(name)
    if tpu not in (present := library.devices()):
        raise Unavailable(f"{tpu} is gone", _RECONNECT)
    library.c.edgetpu_verbosity(1)  # It tells why it failed only in its log.
    try:
        delegate = create_delegate(name, {"device": f":{present.index(tpu)}", **settings}, runtime)
    except ValueError as error:
        raise _why_not_open(tpu, printed()) from error
    finally:
        library.c.edgetpu_verbosity(0)
    _settings_in_use[delegate] = in_use
    return delegate


def _why_not_open(tpu: Tpu, log: str) -> Unavailable:
    if _DENIED.search(log):
        group = _GROUPS.get(tpu.type, "that owns it")
        fix = f"install its udev rule, join the group {group} and log in again"
        return Unavailable(f"no permission to open {tpu}", fix)
    if _BUSY.search(log):
        fix = "stop that process, or choose another `device`; an Edge TPU serves one process at a time"
        return Unavailable(f"{tpu} is busy in another process", fix)
    reasons = re.findall(r"Failed to (?:open device|create driver) .*?\]: (.*)", log)
    return Unavailable(f"cannot open {tpu}: {reasons[-1] if reasons else 'no reason given'}", _RECONNECT)
