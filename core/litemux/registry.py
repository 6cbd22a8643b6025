"""The installed plugins. Each loads alone, so a broken one is listed with its error and stops nothing."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NoReturn

import pluggy
from pydantic import ConfigDict

from litemux.errors import ConfigError, LitemuxError, Unavailable, unknown
from litemux.plugin import API_VERSION, Backend, Device, Options
from litemux.startup import importing

hookspec = pluggy.HookspecMarker("litemux")

_started: set[str] = set()  # the backends that cannot survive a fork and have started their driver
_lost_to_fork: set[str] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _lost_to_fork.update(_started))


class Hooks:
    @hookspec
    def litemux_backends(self) -> Sequence[Backend] | None:
        """Return the plugin's backends."""

    @hookspec
    def litemux_custom_ops(self) -> Mapping[str, Callable[..., Any]] | None:
        """Return the plugin's custom ops by name, as `load` takes them."""


class AnyOptions(Options):
    model_config = ConfigDict(extra="allow")


class Broken(Backend):
    """Stands in for a backend that did not load."""

    Options = AnyOptions

    def __init__(self, name: str, reason: str, fix: str) -> None:
        vars(self)["name"] = name
        self._problem = reason, fix

    def probe(self, options: Any) -> NoReturn:
        raise Unavailable(*self._problem)

    def compile(self, graph: Any, options: Any, context: Any) -> NoReturn:
        self.probe(options)


class Registry:
    def __init__(self) -> None:
        self.listed: list[Backend] = []
        self.by_name: dict[str, Backend] = {}
        self.built_in: set[str] = set()
        self.custom_ops: dict[str, Callable[..., Any]] = {}
        self._manager = pluggy.PluginManager("litemux")
        self._manager.add_hookspecs(Hooks)
        points = entry_points(group="litemux")
        # Reading a distribution's name parses its whole description.
        packages = {dist: dist.name for dist in {point.dist for point in points} if dist}
        found = [(packages[point.dist] if point.dist else point.module, point) for point in points]
        for package, point in sorted(found, key=lambda item: (item[0] != "litemux", item[0], item[1].name)):
            self._add(package, point)
        ranked = [backend for backend in self.by_name.values() if backend.fallback_rank is not None]
        self.fallbacks = sorted(ranked, key=lambda backend: backend.fallback_rank or 0)

    def get(self, name: object) -> Backend:
        if not isinstance(name, str) or name not in self.by_name:
            raise ConfigError(unknown("backend", name, self.by_name))
        return self.by_name[name]

    def _add(self, package: str, point: EntryPoint) -> None:
        fix = f"upgrade or uninstall {package}"
        try:
            backends = self._load(point)
        except (Exception, SystemExit) as error:
            backends = [Broken(point.name, f"the plugin {package} failed to load: {error!r}", fix)]
        for backend in backends:
            name = backend.name
            if backend.api_version != API_VERSION:
                reason = f"{package} is written for plugin API {backend.api_version}, not {API_VERSION}"
                backend = Broken(name, reason, fix)
            elif name in self.by_name or name == "auto":
                backend = Broken(name, f"{package} repeats the name {name!r}, which is taken", fix)
            self.listed.append(backend)
            self.by_name.setdefault(name, backend)
            if package == "litemux":
                self.built_in.add(name)

    def _load(self, point: EntryPoint) -> list[Backend]:
        plugin = point.load()
        try:
            self._manager.register(plugin)
            self._manager.check_pending()
            backends = [backend for found in self._manager.hook.litemux_backends() for backend in found]
            ops = {
                name: op for found in self._manager.hook.litemux_custom_ops() for name, op in found.items()
            }
        finally:
            self._manager.unregister(plugin)
        for backend in backends:
            if not isinstance(backend, Backend) or not isinstance(getattr(backend, "name", None), str):
                raise TypeError(f"litemux_backends returned {backend!r}, not an instance of a named Backend")
        if ops:
            from litemux.custom_ops import resolve_custom_ops

            resolve_custom_ops(ops)
        elif not backends:
            raise TypeError("it offers no backend and no custom op: is @hookimpl missing?")
        self.custom_ops.update(ops)
        return backends


@cache
def registry() -> Registry:
    with importing():
        return Registry()


def probe(backend: Backend, options: Options) -> Sequence[Device]:
    """Return at least one device, or raise a `LitemuxError`."""
    if backend.name in _lost_to_fork:
        raise Unavailable(
            f"{backend.name} was started before this process was forked, and its driver cannot survive that",
            'start processes with multiprocessing.get_context("spawn"), or first use it after the fork',
        )
    try:
        devices = backend.probe(options)
    except LitemuxError:
        raise
    except Exception as error:
        raise Unavailable(f"{backend.name} failed to look for devices: {error!r}") from error
    if not devices:
        raise Unavailable(f"{backend.name} found no device")
    if not backend.survives_fork:
        _started.add(backend.name)
    return devices
