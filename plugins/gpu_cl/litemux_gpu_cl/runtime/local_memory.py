"""NVIDIA's driver reports 48 kB of local memory, but may grant a kernel most of what the hardware has."""

import logging
from dataclasses import replace

import numpy as np
import pyopencl as cl

from litemux_gpu_cl.compiler.target import Mode, Target
from litemux_gpu_cl.kernels.base import render
from litemux_gpu_cl.runtime.compilers import Compilers, bind, making_kernels
from litemux_gpu_cl.runtime.devices import MOST_LOCAL_BYTES

log = logging.getLogger("litemux.gpu_cl")

# By compute capability. The rest stays a cache, and launches leave room for a second work-group.
CHAIN_BYTES, LAUNCH_BYTES = {90: 192 << 10}, {90: 100 << 10}


def widened(target: Target, mode: Mode, compilers: Compilers) -> Target:
    """The target with more local memory, if a kernel that takes that much is seen to work."""
    nbytes = (CHAIN_BYTES if mode.chained else LAUNCH_BYTES).get(target.ptx)
    if nbytes and target.local_bytes == MOST_LOCAL_BYTES and _is_granted(nbytes // 4, compilers):
        return replace(target, local_bytes=nbytes)
    return target


def _is_granted(words: int, compilers: Compilers) -> bool:
    queue, word = compilers.session.queue(), np.zeros(1, np.int32)
    try:
        [program] = compilers.build([render("local_memory.cl", words=words)])
        buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=word)
        cl.enqueue_nd_range_kernel(
            queue, bind(making_kernels(cl.Kernel, program, "probe"), buffer), (1,), (1,)
        )
        cl.enqueue_copy(queue, word, buffer)
    except cl.Error as error:
        log.info("the driver keeps to the local memory that it reports: %s", error)
    return bool(word[0] == words)
