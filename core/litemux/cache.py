"""The one cache on disk. A bad or unwritable cache costs time, never a result."""

import io
import json
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from litemux.errors import ConfigError
from litemux.saving import replacing

log = logging.getLogger(__name__)

MAX_BYTES = 2 << 30
MAX_ENTRIES = 10_000
_KEPT_SHARE = 0.9  # of a full cache, so that not every write must evict
_CHECKSUM_BYTES = 16
# The folder may hold the user's own files too: nothing is deleted that does not match.
_FILE_NAME = re.compile(r"(?P<kind>\w+)-(?P<id>[0-9a-f]{32})\.entry(?P<unfinished>\.\w+)?")
_TUNING = "tuning"
_TUNING_FILE = {"format": "litemux-tuning", "version": 1}


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def code_version(module: str) -> str:
    """Name the content of the package that holds the imported `module`, for cache keys."""
    return _package_digest(module.partition(".")[0])


@cache
def _package_digest(name: str) -> str:
    package = sys.modules[name]
    files = [file] if (file := getattr(package, "__file__", None)) else []
    for root in getattr(package, "__path__", ()):
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            files += (f"{folder}/{name}" for name in sorted(names))
    hasher = xxhash.xxh3_128()
    for path in files:
        with suppress(OSError), io.FileIO(path) as content:  # every start pays for this, so no Path is made
            hasher.update(content.readall())
    return hasher.hexdigest()


def default_dir() -> Path:
    if folder := os.environ.get("LITEMUX_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("litemux", appauthor=False)


class Usage(NamedTuple):
    entries: int
    bytes: int


class DiskCache:
    """One file per entry: a checksum of its name and value, then the value. The least recently used go."""

    def __init__(self, dir: Path | None = None, mode: str = "read_write", max_bytes: int = MAX_BYTES) -> None:
        self.dir = dir or default_dir()
        self.mode = mode
        self.max_bytes = max_bytes
        self.hits: Counter[str] = Counter()
        self.misses: Counter[str] = Counter()
        self._room = (0, 0)  # the bytes and entries that may be added before the folder is looked at again

    def get(self, kind: str, key: Sequence[str]) -> bytes | None:
        value = self._read(_entry_name(kind, digest(*key))) if self.mode != "off" else None
        (self.misses if value is None else self.hits)[kind] += 1
        return value

    def put(self, kind: str, key: Sequence[str], value: bytes) -> None:
        if self.mode != "read_write" or len(value) > self.max_bytes // 2:
            return
        try:
            self._write(_entry_name(kind, digest(*key)), value)
            self._room = self._room[0] - len(value) - _CHECKSUM_BYTES, self._room[1] - 1
            if min(self._room) < 0:
                self._evict()
        except OSError as error:
            log.info("cannot write to the cache in %s: %s", self.dir, error)

    def get_json(self, kind: str, key: Sequence[str]) -> Any:
        value = self.get(kind, key)
        return None if value is None else json.loads(value)

    def put_json(self, kind: str, key: Sequence[str], value: Any) -> None:
        self.put(kind, key, json.dumps(value).encode())

    @contextmanager
    def lock(self, name: str, timeout: float) -> Iterator[None]:
        """Keep other threads and processes out, where the folder allows it and for no more than `timeout`."""
        with ExitStack() as stack:
            if self.mode == "read_write":
                # A time-out is an OSError. Some versions fail to import once the main thread has ended.
                with suppress(OSError, RuntimeError):
                    import filelock

                    self._make_dir()
                    stack.enter_context(filelock.FileLock(self.dir / f"{name}.lock", timeout, mode=0o600))
            yield

    def usage(self) -> dict[str, Usage]:
        """Count the entries of each kind."""
        sizes: dict[str, list[int]] = {}
        for name, stat in self._files():
            sizes.setdefault(name["kind"], []).append(stat.st_size)
        return {kind: Usage(len(found), sum(found)) for kind, found in sorted(sizes.items())}

    def clear(self, kind: str | None = None) -> int:
        """Delete every entry, or those of one kind, and return their number."""
        names = [name.string for name, _ in self._files() if kind in (None, name["kind"])]
        with _reporting(self.dir):
            for name in names:
                (self.dir / name).unlink(missing_ok=True)
        return len(names)

    def export_tuning(self, path: Path) -> int:
        """Write the tuning results to a JSON file and return their number."""
        found = {name["id"]: self._read(name.string) for name, _ in self._files() if name["kind"] == _TUNING}
        entries = {id: json.loads(value) for id, value in sorted(found.items()) if value is not None}
        with _reporting(path), replacing(path) as unfinished:
            unfinished.write_text(
                json.dumps({**_TUNING_FILE, "entries": entries}, indent=1), encoding="utf-8"
            )
        return len(entries)

    def import_tuning(self, path: Path) -> int:
        """Add the results in a file from `export_tuning` and return their number."""
        with _reporting(path):
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or any(content.get(k) != v for k, v in _TUNING_FILE.items()):
                raise ValueError(f"not a litemux tuning file of version {_TUNING_FILE['version']}")
            entries = content.get("entries")
            if not isinstance(entries, dict) or not all(re.fullmatch("[0-9a-f]{32}", id) for id in entries):
                raise ValueError('"entries" must map keys of 32 hex digits to results')
        with _reporting(self.dir):
            for id, value in entries.items():
                self._write(_entry_name(_TUNING, id), json.dumps(value).encode())
            self._evict()
        return len(entries)

    def _read(self, name: str) -> bytes | None:
        try:
            with (self.dir / name).open("rb", buffering=0) as file:
                if not self._trusts(os.fstat(file.fileno())):
                    return None
                checksum, value = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        if checksum != _checksum(name, value):
            return None
        if self.mode == "read_write":
            with suppress(OSError):
                os.utime(self.dir / name)
        return value

    def _trusts(self, stat: os.stat_result) -> bool:
        """An entry can hold device code, so another user's counts only in a cache declared read-only."""
        return self.mode == "read_only" or not hasattr(os, "geteuid") or stat.st_uid in (0, os.geteuid())

    def _make_dir(self) -> None:
        self.dir.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _write(self, name: str, value: bytes) -> None:
        self._make_dir()
        unfinished = self.dir / f"{name}.{os.urandom(8).hex()}"
        try:
            with open(unfinished, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(_checksum(name, value))
                file.write(value)
            unfinished.replace(self.dir / name)
        finally:
            unfinished.unlink(missing_ok=True)

    def _files(self) -> list[tuple[re.Match[str], os.stat_result]]:
        found = []
        with suppress(OSError), os.scandir(self.dir) as entries:
            for entry in entries:
                if name := _FILE_NAME.fullmatch(entry.name):
                    with suppress(OSError):  # another process evicted it
                        found.append((name, entry.stat()))
        return found

    def _evict(self) -> None:
        """What a killed writer left is never read, so it ages out with the rest."""
        files = sorted(self._files(), key=lambda file: -file[1].st_mtime_ns)
        total = sum(stat.st_size for _, stat in files)
        share = _KEPT_SHARE if total > self.max_bytes or len(files) > MAX_ENTRIES else 1
        while total > share * self.max_bytes or len(files) > share * MAX_ENTRIES:
            name, stat = files.pop()
            (self.dir / name.string).unlink(missing_ok=True)
            total -= stat.st_size
        self._room = min(self.max_bytes - total, self.max_bytes // 16), min(MAX_ENTRIES - len(files), 200)


def _entry_name(kind: str, id: str) -> str:
    return f"{re.sub(r'[^0-9A-Za-z]', '_', kind)}-{id}.entry"


def _checksum(name: str, value: bytes) -> bytes:
    hasher = xxhash.xxh3_128(name.encode())
    hasher.update(value)
    return hasher.digest()


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
