"""One loaded file: the engines of its entry points, built as they are asked for."""

import weakref
from collections.abc import Mapping
from typing import Any

from litemux.config import Settings
from litemux.engine import auto
from litemux.engine.engine import Engine
from litemux.engine.executor import Executor
from litemux.engine.job import Job
from litemux.errors import ClosedError, ConfigError
from litemux.registry import registry
from litemux.source import Entry, Source


class Session:
    def __init__(self, data: bytes, name: str, settings: Settings, custom_ops: Mapping[str, Any]) -> None:
        if not isinstance(custom_ops, Mapping) or not all(isinstance(name, str) for name in custom_ops):
            raise ConfigError("custom_ops must map the ops' names to functions")
        if custom_ops:
            from litemux.custom_ops import resolve_custom_ops

            resolve_custom_ops(custom_ops)  # refuses what is no function, even if the model never needs it
        self.settings, self.custom_ops = settings, dict(custom_ops)
        self.cache = settings.open_cache()
        self.source = Source(data, name, self.cache)
        self.engines: dict[int, Engine] = {}
        self.executors: weakref.WeakSet[Executor] = weakref.WeakSet()
        self.closed = False

    def engine(self, entry: Entry) -> Engine:
        self.require_open()
        job = self._job(entry)
        if job.shares_state:
            job = self._job(self.source.entries[0])
        if (subgraph := job.entry.subgraph) not in self.engines:
            engine = _start(job)
            if self.engines.setdefault(subgraph, engine) is not engine:  # another thread was quicker
                engine.close()
        return self.engines[subgraph]

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError("the model is closed")

    def close(self) -> None:
        self.closed = True
        for executor in list(self.executors):
            executor.close()
        for engine in list(self.engines.values()):
            engine.close()

    def _job(self, entry: Entry) -> Job:
        return Job(self.source, entry, self.settings, self.cache, self.custom_ops)


def _start(job: Job) -> Engine:
    if wishes := job.settings.backends:
        return Engine(job, [job.choose(registry().get(wish.name), wish.options) for wish in wishes])
    return Engine(job, *auto.decide(job))
