"""Runs a plan as a list of launches whose arguments are bound once. This works on any OpenCL device."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
from litemux.plugin import Array

from litemux_gpu_cl.runtime.executable import Executable
from litemux_gpu_cl.runtime.host_memory import HostBlock


def is_device_array(value: object) -> bool:
    return hasattr(value, "base_data")


class Launches:
    def __init__(
        self, executable: Executable, queue: cl.CommandQueue, flush_every: int | None = None
    ) -> None:
        self.executable = executable
        self.plan = plan = executable.plan
        self._queue = queue
        self._flush_every = flush_every
        self._arena = executable.new_arena(queue)
        self._outbox = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, plan.outbox_bytes)
        self._kernels = [cl.Kernel(executable.program, f"kernel{call.function}") for call in plan.calls]
        for kernel, call in zip(self._kernels, plan.calls, strict=True):
            for position, argument in enumerate(
                (self._arena, executable.weights, self._outbox, *map(np.int32, call.offsets))
            ):
                kernel.set_arg(position, argument)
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
        plan, queue, count = self.plan, self._queue, len(items)
        self._finish_transfers()
        for slot, offset, source in zip(plan.inputs, plan.arena_inputs, inputs, strict=True):
            if is_device_array(source):
                start, nbytes = source.offset + items.start * slot.item_bytes, count * slot.item_bytes
                cl.enqueue_copy(
                    queue,
                    self._arena,
                    source.base_data,
                    byte_count=nbytes,
                    src_offset=start,
                    dst_offset=offset,
                    wait_for=source.events,
                )
                continue
            staged, part = slot.view(self._host_inbox.memory, count), source[items.start : items.stop]
            if isinstance(part, np.ndarray):
                staged[...] = part
            else:
                np.concatenate(part, axis=None, out=staged.reshape(-1))
            self._transfers.append(
                cl.enqueue_copy(queue, self._arena, staged, dst_offset=offset, is_blocking=False)
            )
        self._launch(count)
        results = []
        for slot, target in zip(plan.outputs, [*out, *[None] * len(plan.faults)], strict=True):
            if is_device_array(target):
                start, nbytes = target.offset + items.start * slot.item_bytes, count * slot.item_bytes
                target.add_event(
                    cl.enqueue_copy(
                        queue,
                        target.base_data,
                        self._outbox,
                        byte_count=nbytes,
                        src_offset=slot.offset,
                        dst_offset=start,
                        wait_for=target.events,
                    )
                )
                continue
            staged = slot.view(self._host_outbox.memory, count)
            self._transfers.append(
                cl.enqueue_copy(queue, staged, self._outbox, src_offset=slot.offset, is_blocking=False)
            )
            results.append((staged, target))
        if results:
            self._finish_transfers()
        self.executable.raise_faults([staged for staged, target in results if target is None])
        for staged, target in results:
            if target is not None:
                target[items.start : items.stop] = staged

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
    def _host_inbox(self) -> HostBlock:
        return HostBlock(self.executable.session, self._queue, self.plan.inbox_bytes)

    @cached_property
    def _host_outbox(self) -> HostBlock:
        return HostBlock(self.executable.session, self._queue, self.plan.outbox_bytes)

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
