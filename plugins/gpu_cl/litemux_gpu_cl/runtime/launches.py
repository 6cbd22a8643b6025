"""Runs a plan as a list of launches whose arguments are bound once. This works on any OpenCL device."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import pyopencl as cl

from litemux.plugin import Array, errands
from litemux_gpu_cl.runtime.device_arrays import Mover, is_device_array
from litemux_gpu_cl.runtime.executable import Executable
from litemux_gpu_cl.runtime.host_memory import HostBlock

Copy = tuple[Array, Array | Sequence[Array]]


def copy_items(target: Array, items: Array | Sequence[Array], copy: Callable[..., None] = np.copyto) -> None:
    if isinstance(items, np.ndarray):
        copy(target, items)
    else:
        np.concatenate(items, axis=None, out=target.reshape(-1))


class Launches:
    def __init__(
        self, executable: Executable, queue: cl.CommandQueue, flush_every: int | None = None
    ) -> None:
        self.executable = executable
        self.plan = plan = executable.plan
        self._queue = queue
        self._flush_every = flush_every
        self._mover = Mover(executable.session, queue)
        self._inbox = self._arena = executable.new_arena(queue)
        self._outbox = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, plan.outbox_bytes)
        self._sizes: dict[int, list[tuple[int]]] = {}
        self._transfers: list[cl.Event] = []
        self._events: list[cl.Event] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        slots = self.plan.outputs[: len(self.plan.outputs) - len(self.plan.faults)]
        outputs = [np.empty((1, *slot.shape), slot.dtype) for slot in slots]
        self.run_items([array[None] for array in inputs], outputs, range(1))
        return [output[0, ...] for output in outputs]

    def run_items(self, inputs: Sequence[Any], out: Sequence[Any], items: range) -> None:
        """Run some items of a batch. It waits only if a result is wanted on the host."""
        for copy in self.stage(inputs, items):
            copy_items(*copy, errands.copy)
        self.submit(inputs, out, items)
        for copy in self.collect(out, items):
            copy_items(*copy, errands.copy)

    def stage(self, inputs: Sequence[Any], items: range, in_place: bool = False) -> list[Copy]:
        """Return the copies that the host must make before `submit`, or none if it reads `in_place`."""
        self._finish_transfers()
        return [
            (slot.view(self._host_inbox.memory, len(items)), source[items.start : items.stop])
            for slot, source in zip(self.plan.inputs, inputs, strict=True)
            if not (in_place or is_device_array(source))
        ]

    def submit(self, inputs: Sequence[Any], out: Sequence[Any], items: range, in_place: bool = False) -> None:
        plan, count = self.plan, len(items)
        for slot, offset, source in zip(plan.inputs, plan.input_offsets, inputs, strict=True):
            if is_device_array(source):
                self._mover.move(source, items, slot, self._inbox, offset, inward=True)
            elif in_place:
                self._transfer(self._inbox, source[items.start : items.stop], dst_offset=offset)
            else:
                self._transfer(self._inbox, slot.view(self._host_inbox.memory, count), dst_offset=offset)
        self._launch(count)
        for slot, target in zip_longest(plan.outputs, out):
            if is_device_array(target):
                self._mover.move(target, items, slot, self._outbox, slot.offset, inward=False)
            else:
                self._transfer(
                    slot.view(self._host_outbox.memory, count), self._outbox, src_offset=slot.offset
                )
        self._queue.flush()

    def collect(self, out: Sequence[Any], items: range) -> list[Copy]:
        """Wait for the results that the host wants, and return the copies that deliver them."""
        arrived = [
            (target, slot.view(self._host_outbox.memory, len(items)))
            for slot, target in zip_longest(self.plan.outputs, out)
            if not is_device_array(target)
        ]
        if arrived:
            self._finish_transfers()
        self.executable.raise_faults([staged for target, staged in arrived if target is None])
        return [
            (target[items.start : items.stop], staged) for target, staged in arrived if target is not None
        ]

    def measure(self, inputs: Sequence[Array], runs: int) -> tuple[list[Array], Array]:
        """Return the last item's outputs and each launch's median seconds. The queue must be profiling."""
        count = self.plan.items
        slots = self.plan.outputs[: len(self.plan.outputs) - len(self.plan.faults)]
        outputs = [np.empty((count, *slot.shape), slot.dtype) for slot in slots]
        self.run_items([[array] * count for array in inputs], outputs, range(count))
        nanoseconds = []
        for _ in range(runs):
            self._launch(count)
            self._queue.finish()
            nanoseconds.append([event.profile.end - event.profile.start for event in self._events])
        return [output[-1, ...] for output in outputs], np.median(nanoseconds, 0) * 1e-9

    @cached_property
    def _kernels(self) -> list[cl.Kernel]:
        buffers = self._arena, self.executable.weights, self._outbox
        return [
            self.executable.kernel(
                call.program, f"kernel{call.function}", *buffers, *map(np.int32, call.offsets)
            )
            for call in self.plan.calls
        ]

    @cached_property
    def _host_inbox(self) -> HostBlock:
        return HostBlock(self.executable.session, self._queue, self.plan.inbox_bytes)

    @cached_property
    def _host_outbox(self) -> HostBlock:
        return HostBlock(self.executable.session, self._queue, self.plan.outbox_bytes)

    def _transfer(self, target: Any, source: Any, **offset: Any) -> None:
        self._transfers.append(cl.enqueue_copy(self._queue, target, source, is_blocking=False, **offset))

    def _launch(self, count: int) -> None:
        queue, group = self._queue, (self.plan.threads,)
        if count not in self._sizes:
            self._sizes[count] = [(call.grid.tiles(count) * group[0],) for call in self.plan.calls]
        self._events = events = []
        for kernel, size in zip(self._kernels, self._sizes[count], strict=True):
            events.append(cl.enqueue_nd_range_kernel(queue, kernel, size, group))
            if self._flush_every and len(events) % self._flush_every == 0:
                queue.flush()

    def _finish_transfers(self) -> None:
        """The staging memory is free again after this."""
        if self._transfers:
            cl.wait_for_events(self._transfers)
            self._transfers.clear()
