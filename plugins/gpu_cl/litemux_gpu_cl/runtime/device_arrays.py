"""Moves items between a caller's pyopencl arrays and a plan's buffers, without leaving the device."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from litemux_gpu_cl.compiler.plan import Slot
from litemux_gpu_cl.runtime.compilers import Compilers, bind, making_kernels
from litemux_gpu_cl.runtime.devices import Session

_LAYOUTS_KEPT = 16


def is_device_array(value: object) -> bool:
    return hasattr(value, "base_data")


def is_readable(array: Any) -> bool:
    """OpenCL C has neither the other byte order nor long doubles."""
    return bool(array.dtype.isnative and array.dtype != np.longdouble)


class Mover:
    def __init__(self, session: Session, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._converter = lru_cache(_LAYOUTS_KEPT)(lambda **layout: _build(session, layout))

    def move(
        self, array: Any, items: range, slot: Slot, buffer: cl.Buffer, offset: int, inward: bool
    ) -> None:
        """Queue the copy after what was queued for `array`, and before what is queued for it later."""
        if array.dtype == slot.dtype and array.flags.c_contiguous:
            theirs, ours = (array.base_data, array.offset + items.start * slot.item_bytes), (buffer, offset)
            (source, start), (target, to) = (theirs, ours) if inward else (ours, theirs)
            places = {"dst_offset": to, "src_offset": start, "byte_count": len(items) * slot.item_bytes}
            event = cl.enqueue_copy(self._queue, target, source, wait_for=array.events, **places)
        else:
            size, dtype = math.prod(slot.shape), np.dtype(slot.dtype)
            source, target = (array.dtype, dtype) if inward else (dtype, array.dtype)
            axes = tuple(zip(array.shape, array.strides, strict=True))
            kernel = self._converter(source=source, target=target, axes=axes, inward=inward)
            start, first = np.int64(array.offset), np.int64(items.start * size)
            bind(kernel, array.base_data, start, first, buffer, np.int64(offset))
            event = cl.enqueue_nd_range_kernel(
                self._queue, kernel, (len(items) * size,), None, wait_for=array.events
            )
        array.add_event(event)


def _build(session: Session, layout: dict[str, Any]) -> cl.Kernel:
    from litemux_gpu_cl.kernels.base import render

    [program] = Compilers(session).build([render("convert.cl", **layout)])
    return making_kernels(cl.Kernel, program, "convert")
