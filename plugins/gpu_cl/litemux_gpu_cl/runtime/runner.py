"""The runner: picks, for each kind of call, the way of running that suits it, and builds it when needed."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyopencl as cl

from litemux.plugin import Array, CompileError, Context, DeviceError, Graph, InputError, Timing
from litemux_gpu_cl.options import OpenCLOptions
from litemux_gpu_cl.runtime.batches import BatchMemory, Lanes, chunk_capacity
from litemux_gpu_cl.runtime.building import Builder
from litemux_gpu_cl.runtime.chain import Chain, QueuedChain, Stalled
from litemux_gpu_cl.runtime.device_arrays import is_device_array, is_readable
from litemux_gpu_cl.runtime.devices import describe, open_session, raising, translate
from litemux_gpu_cl.runtime.executable import Executable
from litemux_gpu_cl.runtime.launches import Launches
from litemux_gpu_cl.runtime.spare_memory import SpareMemory

log = logging.getLogger("litemux.gpu_cl")

SMALLEST_BATCH = 4
MOST_STALLS = 3


class OpenCLRunner:
    def __init__(self, graph: Graph, options: OpenCLOptions, context: Context) -> None:
        self._options = options
        self._results = [SpareMemory(tensor.shape, tensor.dtype) for tensor in graph.outputs]
        self._stalls = 0
        self._batch_memory: BatchMemory | None = None
        self._on_device: dict[bool, Launches] = {}
        with raising(CompileError, "preparing the model"):
            self._session = session = open_session(options)
            self._builder = Builder(graph, options, context, session)
            first = self._builder.executable(
                chained=options.single_launch and session.target.chain_threads > 0
            )
            self._single = Chain(first) if first.plan.chain_groups else self._launches(first)
        self.device = describe(session.device).name
        self.plan = first.plan

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            try:
                return self._single.run(inputs)
            except Stalled:
                log.warning(
                    "the GPU did not run a whole launch at once, so the run is repeated launch by launch"
                )
                self._stalls += 1
                if self._stalls == MOST_STALLS:
                    self._single = self._unchained
                return self._unchained.run(inputs)
        except cl.Error as error:
            raise translate(error, DeviceError, "running the model") from error

    def run_batch(self, inputs: Sequence[Array | Sequence[Array]]) -> Sequence[Array]:
        items = len(inputs[0])
        outputs = [memory.empty(items) for memory in self._results]
        self._fill_on_host(inputs, outputs, items)
        return outputs

    @property
    def batches_are_ready(self) -> bool:
        return "_batched" in vars(self)

    def staged_inputs(self) -> Sequence[Array] | None:
        with suppress(cl.Error, DeviceError):  # ordinary memory will do
            return self._single.staged_inputs() if isinstance(self._single, Chain) else None
        return None

    def staged_batch(self, items: int) -> Sequence[Array] | None:
        with suppress(cl.Error):
            if not (self._batch_memory and self._batch_memory.items == items):
                self._batch_memory = BatchMemory(self._session, self.plan.inputs, items)
            return self._batch_memory.lend()
        return None

    def begin(self, staged: Sequence[Array], inputs: Sequence[Array]) -> bool:
        try:
            return isinstance(self._single, Chain) and self._single.begin(staged, inputs)
        except cl.Error as error:
            raise translate(error, DeviceError, "running the model") from error

    def is_device_array(self, value: object) -> bool:
        return is_device_array(value) and is_readable(value)

    def run_on_device(self, inputs: Sequence[Any], out: Sequence[Any], items: int | None) -> None:
        on_device = [array for array in (*inputs, *out) if is_device_array(array)]
        if items is None:
            inputs, out = ([a if is_device_array(a) else a[None] for a in arrays] for arrays in (inputs, out))
        count = 1 if items is None else items
        if not on_device:
            self._fill_on_host(inputs, out, count)
            return
        for array in on_device:
            if self._options.queue is None or array.context != self._session.context:
                raise InputError(
                    "a device array must belong to the context of the queue given as gpu_cl's option 'queue'"
                )
        with raising(DeviceError, "running the model"):
            if (is_batch := count > 1) not in self._on_device:
                executable = self._batched if is_batch else self._single.executable
                self._on_device[is_batch] = self._launches(executable, self._options.queue)
            launches = self._on_device[is_batch]
            for start in range(0, count, launches.plan.items):
                launches.run_items(inputs, out, range(start, min(start + launches.plan.items, count)))

    def profile(self, inputs: Sequence[Array], runs: int) -> Sequence[Timing]:
        from litemux_gpu_cl.runtime.tuning import measure

        with raising(DeviceError, "profiling the model"):
            executable = self._single.executable
            try:
                _, seconds = measure(executable, inputs, runs)
            except Stalled:
                executable = self._unchained.executable
                _, seconds = measure(executable, inputs, runs)
        calls = zip(executable.plan.calls, seconds.tolist(), strict=True)
        return [Timing(call.name, call.ops, time, call.bytes_moved, call.flops) for call, time in calls]

    def close(self) -> None:
        vars(self).clear()

    def _fill_on_host(self, inputs: Sequence[Any], out: Sequence[Array], items: int) -> None:
        if items < SMALLEST_BATCH:
            for item in range(items):
                for target, result in zip(out, self.run([source[item] for source in inputs]), strict=True):
                    target[item] = result
            return
        with raising(DeviceError, "running a batch"):
            self._lanes.run(inputs, out, items)

    def _launches(self, executable: Executable, queue: cl.CommandQueue | None = None) -> Launches:
        queue = queue or self._session.queue()
        if executable.plan.chain_groups:
            return QueuedChain(executable, queue)
        return Launches(executable, queue, self._options.flush_every)

    @cached_property
    def _unchained(self) -> Launches:
        return (
            self._single if isinstance(self._single, Launches) else self._launches(self._builder.executable())
        )

    @cached_property
    def _batched(self) -> Executable:
        return self._builder.executable(chunk_capacity(self.plan, self._session.target))

    @cached_property
    def _lanes(self) -> Lanes:
        return Lanes(self._batched, self._options.flush_every)
