"""Runs a model through an external delegate library, which only a worker process ever loads."""

import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from litemux.errors import Unavailable
from litemux.graph.ir import Array, Graph, Op
from litemux.plugin.delegate import DelegateOptions
from litemux.plugin.litert import KERNEL_CUSTOM_OPS, LiteRTRunner, import_runtime
from litemux.worker import Worker, WorkerCrash

_ENTRY_POINTS = ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate")
_DISTRIBUTIONS = {"litert": "ai-edge-litert", "tflite_runtime": "tflite-runtime"}


def load_library(library: str, fix: str) -> ctypes.CDLL:
    """Inside a worker: load a delegate library, or say why not. `fix` tells how to get it."""
    try:
        loaded = ctypes.CDLL(library)
    except OSError as error:
        raise Unavailable(f"cannot load the library: {error}", fix) from error
    if missing := [name for name in _ENTRY_POINTS if not hasattr(loaded, name)]:
        raise Unavailable(f"{library} is no external TFLite delegate: it lacks {missing[0]}", fix)
    return loaded


def create_delegate(library: str, options: Mapping[str, object], runtime: str) -> Any:
    """Inside a worker: the runtime's delegate object. Raises `ValueError` if the library refuses."""
    if runtime == "tflite_runtime" and not np.__version__.startswith("1."):
        raise Unavailable(
            f"tflite-runtime needs numpy 1, and this is numpy {np.__version__}",
            fix='pip install "litemux[tflite-runtime]"',
        )
    return import_runtime(runtime).load_delegate(library, options)


class DelegateRunner:
    """`graph` on the delegate that `open_delegate` makes. That function is pickled and called in a worker.

    Runners with the same `share` live in one process. Any thread may call a runner; calls take turns.
    """

    concurrency = 1

    def __init__(
        self,
        graph: Graph,
        open_delegate: Callable[[], Any],
        options: DelegateOptions,
        *,
        device: str,
        share: Hashable,
    ) -> None:
        self.device = device
        self._options = options
        self._has_worked = False
        try:
            self._worker = Worker(
                _build,
                *(graph.to_tflite(), open_delegate, options.runtime, options.num_threads),
                name=device,
                timeout=options.load_timeout,
                share=share,
                stateful=graph.stateful,
            )
        except WorkerCrash as crash:
            raise self._mismatch(crash) from None
        left: Mapping[int, str] = self._worker.get("left_on_cpu")
        self.left_on_cpu = {n: reason for n, reason in left.items() if not _calls_delegate(graph.ops[n])}

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        outputs: Sequence[Array] = self._call("run", inputs)
        return outputs

    def run_signature(self, name: str, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        outputs: Mapping[str, Array] = self._call("run_signature", name, inputs)
        return outputs

    def reset(self) -> None:
        self._worker.rebuild()

    def close(self) -> None:
        self._worker.close()

    def _call(self, method: str, *args: object) -> Any:
        try:
            result = self._worker.call(method, *args, timeout=self._options.timeout)
        except WorkerCrash as crash:
            if self._has_worked:
                raise
            raise WorkerCrash(str(self._mismatch(crash))) from None
        self._has_worked = True
        return result

    def _mismatch(self, crash: WorkerCrash) -> Unavailable:
        """A library does not say which runtime it was built for. A crash at first use is the only sign."""
        runtime = self._options.runtime
        installed = f"{_DISTRIBUTIONS[runtime]} {metadata.version(_DISTRIBUTIONS[runtime])}"
        other = next(name for name in _DISTRIBUTIONS if name != runtime)
        return Unavailable(
            f"{crash}: its library was most likely built for another runtime than {installed}",
            fix=f'use a build of the library for {installed}, or try the option runtime="{other}"',
        )


def _calls_delegate(op: Op) -> bool:
    """Whether `op` is control flow around a custom op that nothing but the delegate can be running."""
    inner = (inner for callee in op.callees for inner in callee.all_ops())
    return any(other.is_custom and other.type not in KERNEL_CUSTOM_OPS for other in inner)


def _build(model: bytes, open_delegate: Callable[[], Any], runtime: str, threads: int) -> LiteRTRunner:
    return LiteRTRunner(model, delegates=[open_delegate()], runtime=runtime, num_threads=threads)
