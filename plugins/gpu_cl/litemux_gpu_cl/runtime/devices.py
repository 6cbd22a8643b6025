"""Finds OpenCL devices, and keeps one context for each."""

import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pyopencl as cl

from litemux.plugin import ConfigError, Device, LitemuxError, Unavailable
from litemux_gpu_cl.compiler.target import VOLTA, Target
from litemux_gpu_cl.options import OpenCLOptions
from litemux_gpu_cl.runtime.pocl import name_unknown_processor

MOST_THREADS, CHAIN_THREADS, MOST_LOCAL_BYTES = 256, 512, 48 * 1024
_DRIVER_FIX = "install your GPU vendor's OpenCL driver, or pocl-binary-distribution to run OpenCL on the CPU"


class Turnstile:
    """Chains take turns, as two at once could each hold half of the device."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # held to launch one
        self.unfinished: cl.CommandQueue | None = None  # of the last one, until someone has waited for it


class Session:
    """A device in a context."""

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.context, self.device = context, device
        name_unknown_processor(device)
        self.target = target_of(device)
        self.turnstile = _turnstile(device)
        self.model_name = f"{device.platform.name}: {device.name}"
        self.driver = f"{device.platform.version} {device.driver_version}"

    def queue(self, profiling: bool = False) -> cl.CommandQueue:
        if profiling:
            return cl.CommandQueue(self.context, self.device, cl.command_queue_properties.PROFILING_ENABLE)
        return cl.CommandQueue(self.context, self.device)


def describe(device: cl.Device) -> Device:
    kind = (
        "gpu"
        if device.type & cl.device_type.GPU
        else "cpu"
        if device.type & cl.device_type.CPU
        else "accelerator"
    )
    return Device(device.name.strip(), kind)


def usable_devices(options: OpenCLOptions) -> list[cl.Device]:
    """The devices that the options allow, best first."""
    if options.queue is not None:
        if not isinstance(options.queue, cl.CommandQueue):
            raise ConfigError(
                f"gpu_cl's queue must be a pyopencl.CommandQueue, not {type(options.queue).__name__}"
            )
        if options.queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ConfigError("gpu_cl's queue must run its commands in order")
        return [options.queue.device]
    devices, wanted = _all_devices(), options.device
    if not devices:
        raise Unavailable("no OpenCL device was found", fix=_DRIVER_FIX)
    if isinstance(wanted, int):
        chosen = devices[wanted : wanted + 1]
    else:
        chosen = [d for d in devices if (wanted or "").lower() in f"{d.platform.name} {d.name}".lower()]
    if not chosen:
        listing = ", ".join(f"{number} ({device.name.strip()})" for number, device in enumerate(devices))
        raise Unavailable(f"no OpenCL device matches {wanted!r}", fix=f"set device to one of {listing}")
    return chosen


def open_session(options: OpenCLOptions) -> Session:
    device = usable_devices(options)[0]
    return Session(_own_context(device) if options.queue is None else options.queue.context, device)


def target_of(device: cl.Device) -> Target:
    extensions = device.extensions.split()
    capability = 0
    if "cl_nv_device_attribute_query" in extensions:
        capability = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    threads = min(MOST_THREADS, device.max_work_group_size, device.max_work_item_sizes[0])
    # A chain relies on the host's stores reaching the GPU in their order, which x86 ensures.
    can_chain = capability >= VOLTA and "cl_nv_create_buffer" in extensions and platform.machine() == "x86_64"
    return Target(
        compute_units=device.max_compute_units,
        threads=1 << (threads.bit_length() - 1),
        local_bytes=min(device.local_mem_size, MOST_LOCAL_BYTES),
        buffer_bytes=device.max_mem_alloc_size,
        memory_bytes=device.global_mem_size,
        ptx=capability if capability >= VOLTA else 0,
        chain_threads=CHAIN_THREADS * can_chain,
    )


@contextmanager
def raising(kind: type[LitemuxError], doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise translate(error, kind, doing) from error


def translate(error: cl.Error, kind: type[LitemuxError], doing: str) -> LitemuxError:
    cause = "the device is out of memory: " if isinstance(error, cl.MemoryError) else ""
    return kind(f"OpenCL failed while {doing}: {cause}{error}")


@cache
def _all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise Unavailable("no OpenCL driver was found", fix=_DRIVER_FIX) from error
    devices = [device for driver in platforms for device in driver.get_devices()]

    def merit(device: cl.Device) -> tuple[bool, bool, int]:
        is_gpu = bool(device.type & cl.device_type.GPU)
        return is_gpu, not device.host_unified_memory, device.max_compute_units * device.max_clock_frequency

    return sorted((d for d in devices if d.available and d.compiler_available), key=merit, reverse=True)


@cache
def _own_context(device: cl.Device) -> cl.Context:
    return cl.Context([device])


@cache
def _turnstile(device: cl.Device) -> Turnstile:
    return Turnstile()
