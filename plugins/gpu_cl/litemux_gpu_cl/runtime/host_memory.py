"""Host memory that the device can reach without the driver staging it."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np
import pyopencl as cl

from litemux.plugin import Array, DeviceError
from litemux_gpu_cl.runtime.devices import Session

# cl_nv_create_buffer: CL_MEM_LOCATION_HOST_NV | CL_MEM_PINNED_NV
_ON_HOST_AND_PINNED = 3


class HostBlock:
    """Pinned memory. If `shared`, kernels take its `buffer` and use the very bytes that `memory` shows."""

    def __init__(self, session: Session, queue: cl.CommandQueue, nbytes: int, shared: bool = False) -> None:
        self._is_driver_memory = shared and session.target.ptx > 0
        if self._is_driver_memory:
            self.buffer = _nvidia_host_buffer(session, nbytes)
        else:
            self.buffer = cl.Buffer(
                session.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes
            )
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        self.memory: Array = cl.enqueue_map_buffer(
            queue, self.buffer, access, 0, (nbytes,), np.dtype(np.uint8)
        )[0]
        self.words = self.memory.data.cast("i")  # quicker than an array for one word
        self._loan: weakref.ref[Array] | None = None

    @property
    def is_lent(self) -> bool:
        return self._loan is not None and self._loan() is not None

    def lend(self) -> Array:
        """Return the memory as an array. The block counts as lent while that or any view of it lives."""
        loan = np.frombuffer(self.memory.data, np.uint8)
        self._loan = weakref.ref(loan)
        _loans[id(loan)] = loan
        if self._is_driver_memory:
            _shared_with_children[id(loan)] = loan
        return loan


class Lender:
    """A few blocks of one size, each of which is used again once no array refers to it."""

    def __init__(self, new_block: Callable[[], HostBlock], most: int) -> None:
        self._new_block, self._most = new_block, most
        self._blocks: list[HostBlock] = []

    def free_block(self) -> HostBlock | None:
        for block in self._blocks:
            if not block.is_lent:
                return block
        if len(self._blocks) == self._most:
            return None
        self._blocks.append(self._new_block())
        return self._blocks[-1]


def is_pinned(value: object) -> bool:
    """Whether this is an array that the device can fetch as it lies."""
    return isinstance(value, np.ndarray) and id(value.base) in _loans and value.flags.c_contiguous


_loans: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
# Pinned memory stays shared across a fork, so a child gets private copies in place of the lent pages.
_shared_with_children: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_copies: list[tuple[int, bytes]] = []
_MAP_FIXED = 0x10


def _copy_loans() -> None:
    for loan in list(_shared_with_children.values()):
        before = loan.ctypes.data % mmap.PAGESIZE
        start, nbytes = loan.ctypes.data - before, before + loan.nbytes
        _copies.append((start, ctypes.string_at(start, nbytes + -nbytes % mmap.PAGESIZE)))


def _map_copies() -> None:
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    for start, content in _copies:
        ctypes.CDLL(None).mmap(
            ctypes.c_void_p(start), ctypes.c_size_t(len(content)), access, flags, -1, ctypes.c_long(0)
        )
        ctypes.memmove(start, content, len(content))
    _copies.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_copy_loans, after_in_parent=_copies.clear, after_in_child=_map_copies)


def _nvidia_host_buffer(session: Session, nbytes: int) -> cl.Buffer:
    status = ctypes.c_int()
    create = _extension(session.device.platform.int_ptr)
    handle = create(
        session.context.int_ptr, cl.mem_flags.READ_WRITE, _ON_HOST_AND_PINNED, nbytes, None, status
    )
    if not handle:
        raise DeviceError(f"the driver could not pin {nbytes:,} bytes of host memory (error {status.value})")
    return cast(cl.Buffer, cl.Buffer.from_int_ptr(handle, retain=False))


@cache
def _extension(platform: int) -> Any:
    """pyopencl does not wrap clCreateBufferNV, but the loader that it links can look it up."""
    address, flags = ctypes.c_void_p, ctypes.c_uint64
    look_up = ctypes.CDLL(cl._cl.__file__).clGetExtensionFunctionAddressForPlatform
    look_up.restype, look_up.argtypes = address, (address, ctypes.c_char_p)
    signature = ctypes.CFUNCTYPE(
        address, address, flags, flags, ctypes.c_size_t, address, ctypes.POINTER(ctypes.c_int)
    )
    return signature(look_up(platform, b"clCreateBufferNV"))
