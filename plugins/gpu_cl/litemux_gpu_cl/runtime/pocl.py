"""Lets the PoCL wheel build kernels on processors that are newer than its compiler.

Its LLVM 14 calls such a processor (AMD's Zen 5, for one) "generic", and then refuses that name as a target,
so every build fails. The wheel has no setting for the name, so it is changed in the device's own record.
"""

import ctypes

import pyopencl as cl

# The layout below is that of this one build.
_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_LLVM_CPU_OFFSET = 640


def name_unknown_processor(device: cl.Device) -> None:
    if device.platform.version == _WHEEL and device.version.endswith("x86_64-unknown-linux-gnu-generic"):
        name = ctypes.c_void_p.from_address(device.int_ptr + _LLVM_CPU_OFFSET)
        if ctypes.string_at(name) == b"generic":
            ctypes.memmove(name, b"haswell", len(b"generic"))
