"""What a plan is made for: a device's limits and a way of running."""

from dataclasses import dataclass

from litemux_gpu_cl.options import Precision

# NVIDIA compute capabilities, times ten.
VOLTA, AMPERE = 70, 80


@dataclass(frozen=True)
class Target:
    compute_units: int
    threads: int  # of every work-group
    local_bytes: int
    buffer_bytes: int
    memory_bytes: int
    ptx: int = 0  # the compute capability, where kernels may hold inline PTX
    chain_threads: int = 0  # if not 0, one launch can run a whole model, with work-groups of this size

    @property
    def has_tensor_cores(self) -> bool:
        return self.ptx >= AMPERE


@dataclass(frozen=True)
class Mode:
    precision: Precision = "fp32"
    items: int = 1  # the most that one run takes
    chained: bool = False
