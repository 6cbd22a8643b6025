"""How each op is lowered. A module registers its rules when it is imported."""

from litemux_gpu_cl.ops import (
    convolution,
    dense,
    elementwise,
    gather,
    landmarks,
    movement,
    pooling,
    reduction,
    resize,
    spectral,
)

__all__ = [
    "convolution",
    "dense",
    "elementwise",
    "gather",
    "landmarks",
    "movement",
    "pooling",
    "reduction",
    "resize",
    "spectral",
]
